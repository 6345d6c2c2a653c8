# HybridPrompt on BLIP with all five templates, on the built-in sample. It takes minutes on a laptop.
extends: ../configs/sample.yaml

model:
  arch: hybrid_prompt
  negative_templates: 4

run:
  output_dir: output/hybridprompt
  max_epoch: 1
  batch_size_train: 8
