"""Llama: a causal decoder with RMS norms, rotary positions, grouped queries and a gated MLP.

Shape letters are explained in `attention.py`.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.kv_cache import Pass, TreeAttention
from lavis_hybridprompt.nn.linear import Linear, unloaded


@dataclass(frozen=True, kw_only=True)
class LlamaShape:
    words: int
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    rope_theta: float
    eps: float


class RMSNorm(nn.Module):
    def __init__(self, shape: LlamaShape) -> None:
        super().__init__()
        self.weight, self.eps = unloaded(shape.width), shape.eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.weight.shape, self.weight, self.eps)


class Rotation:
    """Rotary positions: each head's two halves are turned by angles that grow with the position."""

    def __init__(self, positions: Tensor, shape: LlamaShape) -> None:
        steps = torch.arange(0, shape.head_width, 2, device=positions.device) / shape.head_width
        angles = positions[:, None, None] / shape.rope_theta**steps  # [T, 1, d / 2]
        self.cos = torch.cat([angles.cos(), angles.cos()], -1)
        self.sin = torch.cat([-angles.sin(), angles.sin()], -1)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addcmul(x * self.cos, x.roll(x.shape[-1] // 2, -1), self.sin).to(x.dtype)


class LlamaBlock(nn.Module):
    """The residual stream stays in float32."""

    def __init__(self, shape: LlamaShape) -> None:
        super().__init__()
        self.shape = shape
        queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
        self.attention_norm, self.mlp_norm = RMSNorm(shape), RMSNorm(shape)
        self.qkv = Linear(shape.width, (queries, keys, keys), bias=False)
        self.output = Linear(queries, shape.width, bias=False)
        self.gate_up = Linear(shape.width, (shape.hidden, shape.hidden), bias=False)
        self.contract = Linear(shape.hidden, shape.width, bias=False)

    def forward(
        self, x: Tensor, rotate: Rotation, tree: TreeAttention, kept: Tensor | None, adapted: bool
    ) -> Tensor:
        """If only some rows are `kept`, the others give their keys and values and go no further."""
        heads, kv_heads = self.shape.heads, self.shape.kv_heads
        projected = self.qkv(self.attention_norm(x), adapted=adapted).unflatten(
            1, (-1, self.shape.head_width)
        )
        turning, values = projected.split([heads + kv_heads, kv_heads], 1)
        queries, keys = rotate(turning).split([heads, kv_heads], 1)
        if kept is not None:
            x, queries = x[kept], queries[kept]
        read = tree.attend(queries, keys, values)
        if not len(x):
            return x
        x = x + self.output(read.flatten(1), adapted=adapted)
        gate, up = self.gate_up(self.mlp_norm(x), adapted=adapted).chunk(2, 1)
        return x + self.contract(F.silu(gate) * up, adapted=adapted)


class Llama(nn.Module):
    def __init__(self, shape: LlamaShape) -> None:
        super().__init__()
        self.shape = shape
        self.words = unloaded(shape.words, shape.width)
        self.layers = nn.ModuleList(LlamaBlock(shape) for _ in range(shape.layers))
        self.final_norm = RMSNorm(shape)
        self.head = Linear(shape.width, shape.words, bias=False)
        self.recompute = False
        """Activation checkpointing: keep only each block's input for the backward pass."""

    def forward(self, x: Tensor, nodes: Pass, *, adapted: bool = True) -> Tensor:
        """The vectors of a pass's nodes [T, D] give the final states of its outputs."""
        rotate = Rotation(to_device(nodes.positions, x.device), self.shape)
        outputs = to_device(list(nodes.outputs.values()), x.device, torch.long)
        recompute = self.recompute and self.training and torch.is_grad_enabled()
        for layer, block in enumerate(self.layers):
            last = layer == len(self.layers) - 1
            inputs = x, rotate, nodes.at(layer, outputs_only=last), outputs if last else None, adapted
            x = checkpoint(block, *inputs, use_reentrant=False) if recompute else block(*inputs)
        return self.final_norm(x)
