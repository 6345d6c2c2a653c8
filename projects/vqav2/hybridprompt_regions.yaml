# HybridPrompt as the paper draws it: one transformer over the template and the image's regions.
# The paper's model has vision-language pretraining and Faster R-CNN features. To match it, add
#   model.weights=uniter-base.pt datasets.coco_vqa.regions.storage=FEATURES
# Without them, this starts from plain BERT and DETR's regions.
extends: hybridprompt.yaml

model:
  arch: hybrid_prompt
  model_type: base
  backbone: regions
  weights: bert-base-uncased
  prior: none

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/vqav2/hybridprompt_regions
