"""The shortest LAVIS program that answers one question from a local checkpoint: IMAGE QUESTION CHECKPOINT."""

import sys

import torch
from lavis.models import BlipVQA
from lavis.processors import BlipImageEvalProcessor
from omegaconf import OmegaConf
from PIL import Image

image, question, checkpoint = sys.argv[1:]
config = OmegaConf.load(BlipVQA.default_config_path("vqav2")).model
model = BlipVQA.from_config(OmegaConf.merge(config, {"image_size": 384, "finetuned": checkpoint})).eval()
pixels = BlipImageEvalProcessor(image_size=384)(Image.open(image).convert("RGB"))[None]
with torch.no_grad():
    print(model.predict_answers({"image": pixels, "text_input": [question]}, inference_method="generate")[0])
