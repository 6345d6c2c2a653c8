# TCF from plain BERT, on the detector's regions of the built-in sample: plain epochs, then adversarial ones.
extends: ../configs/sample.yaml

model:
  arch: tcf
  model_type: base

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/tcf
  max_epoch: 7
  init_lr: 1e-4
  adversarial:
    epochs: 1
  keep_snapshots: 3
  validate_every: 7
