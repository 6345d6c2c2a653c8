# LAVIS's blip_vqa on the same weights, data and frozen features.
# BLIP-VQA was trained on VQA v2's validation set, so scores there are labelled as seen.
extends: ../../configs/vqav2.yaml

model:
  arch: blip_vqa
  model_type: vqav2

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/vqav2/blip_vqa
  max_steps: 20000
  batch_size_train: 32
  init_lr: 2e-5
  weight_decay: 0.05
  num_workers: 4
