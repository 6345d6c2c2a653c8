# What `hybridprompt train` does by default, on the built-in sample: tuned BLIP, tuned SmolVLM and the probe.
extends: ../configs/sample.yaml

model:
  arch: ensemble
  model_type: base
  experts: [blip, smolvlm, probe]

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/ensemble
