# The full VQA v2, as `hybridprompt download vqav2 data/vqav2` lays it out. Set VQAV2_DIR for another place.
datasets:
  coco_vqa:
    if_missing: >-
      This recipe needs the full VQA v2. Run `hybridprompt download vqav2 data/vqav2`,
      or set VQAV2_DIR to the folder that holds it.
    max_answers: 3129
    build_info:
      annotations:
        train:
          storage: ${oc.env:VQAV2_DIR,data/vqav2}/v2_OpenEnded_mscoco_train2014_questions.json
        val:
          storage: ${oc.env:VQAV2_DIR,data/vqav2}/v2_OpenEnded_mscoco_val2014_questions.json
        test:  # EvalAI scores test-dev from the answers to the whole test set
          storage: ${oc.env:VQAV2_DIR,data/vqav2}/v2_OpenEnded_mscoco_test2015_questions.json
          optional: true
