# Untrained SmolVLM, which sees the whole image as one tile.
model:
  arch: hybrid_prompt
  model_type: smolvlm

preprocess:
  vis_processor:
    train: &image {name: hybrid_tiled_image, image_size: 512}
    eval: *image
  text_processor:
    train: &question {name: hybrid_question}
    eval: *question
