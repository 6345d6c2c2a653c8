# Row 4 of the HybridPrompt paper's Table 4.
extends: hybridprompt_regions.yaml

model:
  contrastive_samples: false

run:
  output_dir: output/vqav2/ablation_no_contrastive_samples
