# What `hybridprompt train` does by default, on the built-in sample: tuned BLIP, tuned SmolVLM and the probe.
extends: ../configs/sample.yaml

model:
  arch: ensemble
  experts: [blip, smolvlm, probe]

run:
  output_dir: output/ensemble
