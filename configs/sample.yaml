# The built-in sample: generated scenes, drawn into the cache folder on first use.
datasets:
  coco_vqa:
    build_info:
      annotations:
        train:
          storage: ${sample}/train.json
        val:
          storage: ${sample}/val.json
