# The built-in sample: generated scenes, drawn into the cache folder on first use.
datasets:
  coco_vqa:
    build_info:
      annotations:
        train:
          storage: ${hybridprompt_sample:}/train.json
        val:
          storage: ${hybridprompt_sample:}/val.json
