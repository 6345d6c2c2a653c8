# Nothing but the probe learns, so training is one pass over the questions and a few seconds of fitting.
# hybridprompt train DATA -o RUN --recipe projects/quick.yaml
extends: ../configs/sample.yaml

model:
  arch: ensemble
  model_type: base
  experts: [probe]

datasets:
  coco_vqa: {}  # its files come from `extends`

run:
  task: hybrid_vqa
  runner: hybrid_runner
  dist_url: env://
  seed: 42
  output_dir: output/quick
