# It has no trained head: load it to train, or with a checkpoint.
model:
  arch: tcf
  model_type: base

preprocess:
  vis_processor:
    train: &image {name: hybrid_detector_image}
    eval: *image
  text_processor:
    train: &question {name: hybrid_question}
    eval: *question
