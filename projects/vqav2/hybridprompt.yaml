# The settings of the HybridPrompt paper, on the blip backbone. The paper's batch of 128 is 4 processes of 32;
# on one process, add run.accum_grad_iters=4.
# BLIP-VQA was trained on VQA v2's validation set, so scores there are labelled as seen.
extends: ../../configs/vqav2.yaml

model:
  arch: hybrid_prompt
  model_type: base
  tune: all
  dropout: 0.1
  soft_prompt_length: 4
  negative_templates: 4

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/vqav2/hybridprompt
  max_steps: 20000
  batch_size_train: 32
  init_lr: 8e-5
  head_lr: 8e-5
  weight_decay: 0.01
  num_workers: 4
