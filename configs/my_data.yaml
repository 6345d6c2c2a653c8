# Copy this for your own data, and name the copy under `extends:` in a recipe.
# Paths are absolute, or relative to the folder that you run from.
datasets:
  coco_vqa:
    build_info:
      annotations:
        train:
          storage: data/train.csv
        val:  # leave it out to hold out images from train
          storage: data/val.csv
      images:
        storage: data/images  # leave it out if image paths start beside the files above
    # columns: {image: image_name, question_id: qid}
    # topics: configs/topics_radiology.yaml
    # answers: data/answers.txt
