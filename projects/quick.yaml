# Nothing but the probe learns, so training is one pass over the questions and a few seconds of fitting.
# hybridprompt train DATA -o RUN --recipe projects/quick.yaml
extends: ../configs/sample.yaml

model:
  arch: ensemble
  experts: [probe]

run:
  output_dir: output/quick
