# Row 2 of the HybridPrompt paper's Table 4.
extends: hybridprompt_regions.yaml

model:
  answer_verification: false

run:
  output_dir: output/vqav2/ablation_no_answer_verification
