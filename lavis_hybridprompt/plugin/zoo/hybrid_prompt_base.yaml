# Untrained, so it answers exactly as BLIP-VQA does.
model:
  arch: hybrid_prompt
  model_type: base

preprocess:
  vis_processor:
    train: &image {name: hybrid_image, image_size: 384}
    eval: *image
  text_processor:
    train: &question {name: hybrid_question}
    eval: *question
