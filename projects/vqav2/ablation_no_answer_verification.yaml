# Row 2 of the HybridPrompt paper's Table 4.
extends: hybridprompt_regions.yaml

model:
  arch: hybrid_prompt
  model_type: base
  answer_verification: false

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/vqav2/ablation_no_answer_verification
