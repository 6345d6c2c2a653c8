# TCF from plain BERT, on the detector's regions of the built-in sample: plain epochs, then adversarial ones.
extends: ../configs/sample.yaml

model:
  arch: tcf

run:
  output_dir: output/tcf
  max_epoch: 7
  init_lr: 1e-4
  adversarial:
    epochs: 1
  keep_snapshots: 3
  validate_every: 7
