# Topics for radiology questions: an example to copy and edit. The lists are model-labelled, and have had no
# clinical review. docs/prompts.md describes the format.
#
# A topic's name goes into the prompt ("which is a modality such as ..."), so use a plain word.
# Values are text as typed: yes, no, 007 and None need no quotes. Case does not matter.
# Answers that fit no topic go to "others", which is added for you.

# The short form: a topic and its answers.
judge: [yes, no, maybe, not sure]
plane: [axial, coronal, sagittal, transverse, oblique, pa, ap, posterior-anterior, anterior-posterior]

# The long form. Every key is optional.
modality:
  # Shown in the prompt when the training data has too few answers of this topic.
  samples: [ct, mri, x-ray]
  answers: [xray, radiograph, plain film, ultrasound, pet, angiogram, mr, flair, dwi, contrast]
  # Regular expressions, each for a whole answer. Single quotes keep the backslashes.
  patterns: ['(mri? )?t[12]([ -]weighted)?( mri?)?']

# Plurals and phrases need no entry: "kidneys" and "upper pole of the left kidney" follow "kidney" and "pole".
organ:
  samples: [lung, liver, brain]
  answers: [heart, aorta, artery, vein, ventricle, trachea, diaphragm, lobe, chest, abdomen, pelvis, head,
    kidney, pole, spleen, pancreas, gallbladder, stomach, bowel, colon, appendix, bladder, cerebellum, pons,
    thalamus, basal ganglia, sinus, skull, spine, vertebra, rib, bone, muscle, fat]
  # "fat" is an organ's tissue here and a finding below: a phrase in the question decides.
  cues: [organ, structure, where, which part]

finding:
  samples: [mass, effusion, fracture]
  answers: [lesion, nodule, tumor, cancer, metastasis, metastases, cyst, abscess, edema, hemorrhage, infarct,
    pneumonia, pneumothorax, consolidation, cardiomegaly, calcification, stone, ascites, fluid, air, blood, fat]
  cues: [abnormal, abnormality, pathology, diagnosis, lesion, mass]

side:
  samples: [left, right, bilateral]
  answers: [both, midline, anterior, posterior, superior, inferior, medial, lateral, side]

appearance:
  samples: [hypodense, enlarged, normal]
  answers: [hyperdense, isodense, hyperintense, hypointense, enhancing, ring-enhancing, cystic, solid, round,
    irregular, smooth, diffuse, focal, large, small, abnormal]

size:
  samples: [5 mm, 2 cm, 10 cm]
  patterns: ['[\d.]+( ?x ?[\d.]+)* ?(mm|cm)']

number:
  samples: [1, 2, 3]
  answers: [none, one, two, three, four, five, multiple]
  patterns: ['\d+']
