# Row 5 of the HybridPrompt paper's Table 4.
extends: hybridprompt_regions.yaml

model:
  topic_classification: false

run:
  output_dir: output/vqav2/ablation_no_topic_classification
