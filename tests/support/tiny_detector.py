"""A DETR small enough for any test, with seeded random weights under transformers' names."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

WIDTH = 32
LABELS = ("cat", "dog", "ball", "traffic light")
_STEM, _STAGES, _HIDDEN = 8, [16, WIDTH], 16


def write_tiny_detector(folder: Path, queries: int = 12) -> Path:
    """Write a folder that `Detector` opens. Its features are `WIDTH` wide and depend on the image."""
    resnet = {
        "model_type": "resnet",
        "layer_type": "basic",
        "embedding_size": _STEM,
        "hidden_sizes": _STAGES,
        "depths": [1, 1],
        "downsample_in_first_stage": True,
        "out_features": ["stage2"],
    }
    config = {
        "model_type": "detr",
        "use_timm_backbone": False,
        "backbone_config": resnet,
        "num_queries": queries,
        "d_model": _HIDDEN,
        "id2label": dict(enumerate(LABELS)),
    }
    for part in ("encoder", "decoder"):
        config |= {f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": _HIDDEN}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(random_detr_weights(_shapes(queries)), folder / "model.safetensors")
    return folder


def random_detr_weights(shapes):
    """DETR's own initialisation is so small that every image and query would give the same output."""
    generator, weights = torch.Generator().manual_seed(0), {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            weights[name] = torch.nn.init.kaiming_normal_(torch.empty(shape), generator=generator)
        else:
            scales = name.endswith(("weight", "var"))
            low, high = (0.5, 1.5) if scales else (-0.1, 0.1)
            weights[name] = torch.empty(shape).uniform_(low, high, generator=generator)
    weights["model.query_position_embeddings.weight"] *= 30
    weights["model.decoder.layers.0.encoder_attn.v_proj.weight"] *= 3
    weights["class_labels_classifier.weight"] *= 2
    return weights


def _shapes(queries):
    shapes = {"model.query_position_embeddings.weight": (queries, _HIDDEN)}

    def add(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def add_conv(name, inputs, outputs, side):
        name = f"model.backbone.conv_encoder.model.{name}"
        shapes[f"{name}.convolution.weight"] = (outputs, inputs, side, side)
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{name}.normalization.{part}"] = (outputs,)

    add_conv("embedder.embedder", 3, _STEM, 7)
    for stage, (inputs, outputs) in enumerate(zip([_STEM, *_STAGES], _STAGES, strict=False)):
        block = f"encoder.stages.{stage}.layers.0"
        add_conv(f"{block}.shortcut", inputs, outputs, 1)
        add_conv(f"{block}.layer.0", inputs, outputs, 3)
        add_conv(f"{block}.layer.1", outputs, outputs, 3)
    add("model.input_projection", _HIDDEN, WIDTH, 1, 1)
    for part, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        for name in ("fc1", "fc2", *(f"{a}.{p}_proj" for a in attentions for p in ("q", "k", "v", "out"))):
            add(f"model.{part}.layers.0.{name}", _HIDDEN, _HIDDEN)
        for name in ("final", *attentions):
            add(f"model.{part}.layers.0.{name}_layer_norm", _HIDDEN)
    add("model.decoder.layernorm", _HIDDEN)
    add("class_labels_classifier", len(LABELS) + 1, _HIDDEN)
    for layer, outputs in enumerate([_HIDDEN, _HIDDEN, 4]):
        add(f"bbox_predictor.layers.{layer}", outputs, _HIDDEN)
    return shapes
