"""Rename tables for the parts that foreign checkpoints share. Each takes their prefix and ours."""

import re

from torch import Tensor

Table = list[tuple[str, str | None]]

_BERT_EMBEDDINGS = {
    "word_embeddings.weight": "words",
    "position_embeddings.weight": "positions",
    "token_type_embeddings.weight": "segments",
    "LayerNorm": "norm",
}
_BERT_LAYER = {
    "attention.self": "attention",
    "attention.output.dense": "attention.output",
    "attention.output.LayerNorm": "attention_norm",
    "crossattention.self": "cross",
    "crossattention.output.dense": "cross.output",
    "crossattention.output.LayerNorm": "cross_norm",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "output.LayerNorm": "mlp_norm",
}
_MLM_HEAD = {
    "transform.dense": "dense",
    "transform.LayerNorm": "norm",
    "decoder.weight": "output.weight",
    "decoder.bias": "output.bias",
    "bias": "output.bias",
}
_TIMM_VIT = {
    "cls_token": "class_token",
    "pos_embed": "positions",
    "patch_embed.proj": "patches",
    "norm": "norm",
}
_TIMM_VIT_LAYER = {
    "attn.qkv": "attention.qkv",
    "attn.proj": "attention.output",
    "norm1": "attention_norm",
    "mlp.fc1": "expand",
    "mlp.fc2": "contract",
    "norm2": "mlp_norm",
}


def table(theirs: str, ours: str, names: dict[str, str]) -> Table:
    return [(theirs + re.escape(old), ours + new) for old, new in names.items()]


def bert(theirs: str, ours: str = "") -> Table:
    return [
        (rf"{theirs}embeddings\.position_ids", None),
        (rf"{theirs}pooler\.dense", "pooler"),
        *table(rf"{theirs}embeddings\.", f"{ours}embeddings.", _BERT_EMBEDDINGS),
        *table(rf"{theirs}encoder\.layer\.(\d+)\.", rf"{ours}stack.layers.\1.", _BERT_LAYER),
    ]


def mlm_head(theirs: str, ours: str = "mlm.") -> Table:
    return table(rf"{theirs}cls\.predictions\.", ours, _MLM_HEAD)


def lavis_vision() -> Table:
    """The ViT of LAVIS's checkpoints. Momentum copies, queues and pretraining heads are dropped."""
    return [
        (r"\w+_m\.|\w*queue\w*$|temp$|(vision|text)_proj\.|itm_head\.", None),
        *table(r"visual_encoder\.", "vision.", _TIMM_VIT),
        *table(r"visual_encoder\.blocks\.(\d+)\.", r"vision.stack.layers.\1.", _TIMM_VIT_LAYER),
    ]


def split_vit_tensors(tensors: dict[str, Tensor]) -> None:
    """ViTs store queries, keys and values as one matrix, and the patch projection as a convolution."""
    for name in [name for name in tensors if ".qkv." in name]:
        for part, tensor in zip(("query", "key", "value"), tensors.pop(name).chunk(3), strict=True):
            tensors[name.replace("qkv", part)] = tensor
    tensors["vision.patches.weight"] = tensors["vision.patches.weight"].flatten(1)
