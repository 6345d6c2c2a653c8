# HybridPrompt on BLIP with all five templates, on the built-in sample. It takes minutes on a laptop.
extends: ../configs/sample.yaml

model:
  arch: hybrid_prompt
  model_type: base
  negative_templates: 4

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/hybridprompt
  max_epoch: 1
  batch_size_train: 8
