"""The one transformer behind every backbone. Shape letters are explained in `attention.py`."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lavis_hybridprompt.nn.attention import Attending, AttentionLayout
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.linear import Gelu, Linear, unloaded


@dataclass(frozen=True, kw_only=True)
class BlockShape:
    width: int
    hidden: int
    heads: int
    context_width: int | None = None
    """The width of what the block cross-attends to, if it does."""
    pre_norm: bool = False
    eps: float = 1e-12
    gelu: Gelu = True


class KeysValues(NamedTuple):
    """Keys and values that are computed once and read by many queries."""

    keys: Tensor
    values: Tensor
    layout: Attending
    gate: Tensor | None = None
    """[H, 1], scaling what is read."""


KVCache = dict[nn.Parameter, KeysValues]
"""One batch of images' keys and values, kept from pass to pass under the weight that made them."""


class Attention(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int) -> None:
        super().__init__()
        self.query, self.output = Linear(width, width), Linear(width, width)
        self.key, self.value = Linear(context_width, width), Linear(context_width, width)
        self.heads = heads

    def keys_values(self, states: Tensor, layout: Attending) -> KeysValues:
        return KeysValues(self._split(self.key(states)), self._split(self.value(states)), layout)

    def forward(self, x: Tensor, contexts: Iterable[KeysValues]) -> Tensor:
        queries = self._split(self.query(x))
        total = None
        for keys, values, layout, gate in contexts:
            read = layout.attend(queries, keys, values)
            read = read if gate is None else read * gate.to(read.dtype)
            total = read if total is None else total + read
        assert total is not None
        return self.output(total.flatten(1))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.heads, -1))  # [T, H, d]


class Block(nn.Module):
    """Post-norm for text, pre-norm for the ViT. The residual stream stays in float32."""

    def __init__(self, shape: BlockShape) -> None:
        super().__init__()
        self.shape = shape
        self.dropout = 0.0
        self.attention = Attention(shape.width, shape.width, shape.heads)
        self.attention_norm = nn.LayerNorm(shape.width, shape.eps)
        self.cross: Attention | None = None
        if shape.context_width:
            self.cross = Attention(shape.width, shape.context_width, shape.heads)
            self.cross_norm = nn.LayerNorm(shape.width, shape.eps)
        self.expand = Linear(shape.width, shape.hidden, gelu=shape.gelu)
        self.contract = Linear(shape.hidden, shape.width)
        self.mlp_norm = nn.LayerNorm(shape.width, shape.eps)
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reads_images = shape.pre_norm

    def forward(self, x: Tensor, layout: Attending, contexts: Sequence[KeysValues] = ()) -> Tensor:
        h = self._enter(x, self.attention_norm)
        x = self._leave(x, self.attention(h, [self.attention.keys_values(h, layout)]), self.attention_norm)
        if self.cross is not None:
            x = self._leave(x, self.cross(self._enter(x, self.cross_norm), contexts), self.cross_norm)
        return self._leave(x, self.contract(self.expand(self._enter(x, self.mlp_norm))), self.mlp_norm)

    def _enter(self, x: Tensor, norm: nn.LayerNorm) -> Tensor:
        return (norm(x) if self.shape.pre_norm else x).to(self.expand.dtype)

    def _leave(self, x: Tensor, update: Tensor, norm: nn.LayerNorm) -> Tensor:
        x = x + F.dropout(update, self.dropout, self.training)
        return x if self.shape.pre_norm else norm(x)


class Stack(nn.Module):
    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(blocks)
        self.recompute = False
        """Activation checkpointing: keep only each block's input for the backward pass."""

    @classmethod
    def shaped_like(
        cls, tensors: Mapping[str, Tensor], prefix: str, heads: int | None, *, vision: bool = False
    ) -> "Stack":
        """Unloaded blocks that fit the tensors under `prefix`. Heads are 64 wide unless counted."""
        blocks: list[Block] = []
        while not blocks or f"{prefix}.layers.{len(blocks)}.expand.weight" in tensors:
            layer = f"{prefix}.layers.{len(blocks)}"
            hidden, width = tensors[f"{layer}.expand.weight"].shape
            cross = tensors.get(f"{layer}.cross.key.weight")
            shape = BlockShape(
                width=width,
                hidden=hidden,
                heads=heads or max(1, width // 64),
                context_width=None if cross is None else cross.shape[1],
                pre_norm=vision,
                eps=1e-6 if vision else 1e-12,
            )
            blocks.append(Block(shape))
        return cls(blocks)

    @property
    def blocks(self) -> list[Block]:
        return [layer for layer in self.layers if isinstance(layer, Block)]

    def forward(
        self,
        x: Tensor,
        layout: AttentionLayout,
        context: tuple[Tensor, AttentionLayout] | None = None,
        kv_cache: KVCache | None = None,
    ) -> Tensor:
        return deque(self.after_each_block(x, layout, context, kv_cache), 1)[0]

    def after_each_block(
        self,
        x: Tensor,
        layout: AttentionLayout,
        context: tuple[Tensor, AttentionLayout] | None = None,
        kv_cache: KVCache | None = None,
    ) -> Iterator[Tensor]:
        def run(block: Block, x: Tensor) -> Tensor:
            if not (block.cross and context):
                return block(x, layout)
            known, weight = {} if kv_cache is None else kv_cache, block.cross.key.weight
            if weight not in known:
                known[weight] = block.cross.keys_values(*context)
            return block(x, layout, [known[weight]._replace(layout=context[1])])

        recompute = self.recompute and self.training and torch.is_grad_enabled()
        for block in self.blocks:
            x = checkpoint(run, block, x, use_reentrant=False) if recompute else run(block, x)
            yield x


class TextEmbeddings(nn.Module):
    def __init__(self, tensors: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__()
        words, width = tensors[f"{prefix}.words"].shape
        self.words = unloaded(words, width)
        self.positions = unloaded(len(tensors[f"{prefix}.positions"]), width)
        segments = tensors.get(f"{prefix}.segments")
        self.segments = None if segments is None else unloaded(len(segments), width)
        self.norm = nn.LayerNorm(width, 1e-12)
        self.dropout = 0.0

    def look_up(self, ids: Sequence[int], prompts: Tensor | None = None) -> Tensor:
        """Word vectors [T, D]. Ids past the vocabulary are rows of `prompts`."""
        return look_up(ids, self.words, prompts)

    def forward(self, words: Tensor, places: Sequence[int], segments: Sequence[int] | None = None) -> Tensor:
        x = words + F.embedding(self._index(places), self.positions)
        if self.segments is not None:
            x = x + F.embedding(self._index(segments or [0]), self.segments)
        return F.dropout(self.norm(x), self.dropout, self.training)

    def _index(self, values: Sequence[int]) -> Tensor:
        return to_device(values, self.words.device, torch.long)


def look_up(ids: Sequence[int], words: Tensor, extra: Tensor | None) -> Tensor:
    """Vectors [T, D] in float32. Ids past the rows of `words` are rows of `extra`."""
    index, size = to_device(ids, words.device, torch.long), len(words)
    vectors = F.embedding(index.clamp(max=size - 1), words).float()
    if extra is None:
        return vectors
    return torch.where(index[:, None] < size, vectors, F.embedding((index - size).clamp(min=0), extra))


def places_in(lengths: Iterable[int]) -> list[int]:
    """Positions that count from 0 in each run."""
    return [place for length in lengths for place in range(length)]


class WordHead(nn.Module):
    """BERT's prediction head: over the vocabulary in a decoder, over answers in HybridPrompt."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.dense = Linear(width, width, gelu=True)
        self.norm = nn.LayerNorm(width, 1e-12)
        self.output = Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.norm(self.dense(x).float())).float()
