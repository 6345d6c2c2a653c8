"""A DETR small enough for any test, with seeded random weights."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import DetrConfig, DetrForObjectDetection

WIDTH = 32
LABELS = ("cat", "dog", "ball", "traffic light")


def write_tiny_detector(folder: Path) -> Path:
    """Write a folder that `Detector` opens. Its features are `WIDTH` wide and depend on the image."""
    resnet = {
        "model_type": "resnet",
        "layer_type": "basic",
        "embedding_size": 8,
        "hidden_sizes": [16, WIDTH],
        "depths": [1, 1],
        "downsample_in_first_stage": True,
        "out_features": ["stage2"],
    }
    settings = {
        "use_timm_backbone": False,
        "backbone_config": resnet,
        "num_queries": 12,
        "d_model": 16,
        "id2label": dict(enumerate(LABELS)),
    }
    for part in ("encoder", "decoder"):
        settings |= {f"{part}_layers": 1, f"{part}_attention_heads": 1, f"{part}_ffn_dim": 16}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        weights = DetrForObjectDetection(DetrConfig(**settings)).state_dict()
        # DETR's own initialisation is so small that every image and query would give the same output.
        for name, tensor in weights.items():
            if tensor.ndim > 1:
                torch.nn.init.kaiming_normal_(tensor)
            elif "normalization" in name:
                tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.1, 0.1)))
        weights["model.query_position_embeddings.weight"] *= 30
        weights["model.decoder.layers.0.encoder_attn.v_proj.weight"] *= 3
        weights["class_labels_classifier.weight"] *= 2
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "detr", **settings}))
    save_file(weights, folder / "model.safetensors")
    return folder
