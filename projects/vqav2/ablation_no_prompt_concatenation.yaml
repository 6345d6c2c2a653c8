# Row 6 of the HybridPrompt paper's Table 4.
extends: hybridprompt_regions.yaml

model:
  prompt_concatenation: false

run:
  output_dir: output/vqav2/ablation_no_prompt_concatenation
