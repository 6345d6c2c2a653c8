# Row 3 of the HybridPrompt paper's Table 4.
extends: hybridprompt_regions.yaml

model:
  soft_prompts: false

run:
  output_dir: output/vqav2/ablation_no_soft_prompts
