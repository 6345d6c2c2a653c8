# The TCF paper's 20 plain and 20 adversarial epochs. It gives no rates, so these are Oscar's for VQA.
# The paper starts from Oscar+ with VinVL features. To match it, add
#   model.weights=OSCAR_PLUS_FOLDER datasets.coco_vqa.regions.storage=FEATURES
# Without them, this starts from plain BERT and DETR's regions, and is not VinVL.
extends: ../../configs/vqav2.yaml

model:
  arch: tcf
  model_type: base
  tune: all
  dropout: 0.3

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/vqav2/tcf
  max_epoch: 20
  adversarial:
    epochs: 20
  keep_snapshots: 20
  batch_size_train: 32
  init_lr: 5e-5
  head_lr: 5e-5
  warmup_steps: 0
  weight_decay: 0.05
  num_workers: 4
