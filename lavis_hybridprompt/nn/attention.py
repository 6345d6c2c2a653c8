"""Attention over packed sequences.

Shapes, here and in the other modules of this package:
    B questions, A answers, T packed query tokens, S packed key tokens,
    D model width, H heads, d width of a head, R regions or patches of one image.

A batch is one [T, D] matrix of runs laid end to end, so no layer works on padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lavis_hybridprompt.nn.device import to_device

_SCORES_IN_CACHE = 1 << 19
_QUERY_BUCKET, _KEY_BUCKET = 8, 32
_SHORTEST_UNPADDED = 128
"""Long runs of one length are images, which are always of that length and so need no mask."""


def attend_heads(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """One run on a CPU: [H, T, d] queries, and [H / G, S, d] keys and values, each shared by G heads.

    The bias is [G * T, S].
    """
    width = query.shape[-1]
    if query.dtype == torch.float32:
        grouped = query.reshape(1, len(key), -1, width)
        return F.scaled_dot_product_attention(grouped, key[None], value[None], bias).reshape(query.shape)
    # The fused kernel does not use bfloat16 instructions; two plain products are 2 to 4x faster.
    grouped = (query.contiguous() * width**-0.5).view(len(key), -1, width)
    step = max(1, _SCORES_IN_CACHE // (grouped.shape[1] * key.shape[1]))
    if step >= len(key):
        return _two_products(grouped, key, value, bias).view(query.shape)
    heads = zip(grouped.split(step), key.split(step), value.split(step), strict=True)
    return torch.cat([_two_products(*parts, bias) for parts in heads]).view(query.shape)


def _two_products(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    scores = torch.bmm(query, key.mT)
    return torch.bmm((scores if bias is None else scores.add_(bias)).softmax(-1), value)


def as_biases(masks: Sequence[Tensor], queries: Tensor, key_heads: int) -> list[Tensor]:
    """For `attend_heads`, given the packed queries."""
    group = queries.shape[1] // key_heads
    return [torch.where(mask, 0.0, -torch.inf).to(queries).repeat(group, 1) for mask in masks]


def bucketed(length: int, bucket: int = _KEY_BUCKET) -> int:
    """A length rounded up, so that kernels are compiled for few shapes."""
    return length + -length % bucket


class Attending(Protocol):
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor: ...


@dataclass
class AttentionLayout:
    """Which run of keys each run of queries attends to."""

    query_lengths: Sequence[int]
    key_lengths: Sequence[int]
    key_runs: Sequence[int]
    masks: Sequence[Tensor] | None = None
    """For each query run, True where it may attend."""
    recorded: list[Tensor] | None = None
    """If a list, it receives each run's attention weights times the length of their values, over all heads.

    The plain weights mostly fall on background patches and [SEP], whose values are nearly zero.
    """
    _biases: list[Tensor] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def within(cls, lengths: Sequence[int], masks: Sequence[Tensor] | None = None) -> "AttentionLayout":
        """Self-attention: each run attends to itself."""
        return cls(lengths, lengths, range(len(lengths)), masks)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[T, H, d] queries and [S, H, d] keys and values give [T, H, d]. Query heads may share keys."""
        if queries.device.type == "cpu" or self.recorded is not None:
            return self.attend_run_by_run(queries, keys, values)
        return self.attend_padded(queries, keys, values)

    def attend_run_by_run(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """No run's arithmetic depends on another, so neither does its rounding."""
        query_runs = queries.split(list(self.query_lengths))
        key_runs, value_runs = keys.split(list(self.key_lengths)), values.split(list(self.key_lengths))
        by_head = {
            run: (key_runs[run].transpose(0, 1).contiguous(), value_runs[run].transpose(0, 1).contiguous())
            for run in set(self.key_runs)
        }
        if self.masks and not (self._biases and self._biases[0].dtype == queries.dtype):
            self._biases = as_biases(self.masks, queries, keys.shape[1])
        outputs = []
        for index, run in enumerate(self.key_runs):
            inputs = (
                query_runs[index].transpose(0, 1),
                *by_head[run],
                self._biases[index] if self.masks else None,
            )
            outputs.append(attend_heads(*inputs).transpose(0, 1))
            if self.recorded is not None:
                self.recorded.append(_weighted_reading(*inputs))
        return torch.cat(outputs)

    def attend_padded(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """One kernel for the whole batch, as accelerators want it."""
        if self._is_square and queries.shape == keys.shape:
            runs = (x.unflatten(0, (len(self.key_runs), -1)).transpose(1, 2) for x in (queries, keys, values))
            return F.scaled_dot_product_attention(*runs).transpose(1, 2).flatten(0, 1)
        query_rows, key_rows, allowed, real = self._on(queries.device)
        unmasked = self.masks is None and set(self.key_lengths) == {key_rows.shape[1]}
        # Heads that share keys go end to end, since the fused kernels that take a mask cannot share them.
        group = queries.shape[1] // keys.shape[1]
        padded = queries[query_rows].transpose(1, 2)  # [runs, H, longest, d]
        read = F.scaled_dot_product_attention(
            padded.unflatten(1, (-1, group)).flatten(2, 3),
            keys[key_rows].transpose(1, 2),
            values[key_rows].transpose(1, 2),
            None if unmasked else allowed.repeat(1, 1, group, 1) if self.masks and group > 1 else allowed,
        )
        return read.reshape(padded.shape).transpose(1, 2).flatten(0, 1)[real]

    @cached_property
    def _is_square(self) -> bool:
        """As an image encoder's is, whose packed rows are a batch already and need not be copied."""
        lengths = {*self.query_lengths, *self.key_lengths}
        own_keys = list(self.key_runs) == list(range(len(self.key_lengths)))
        return self.masks is None and own_keys and len(lengths) == 1 and max(lengths) >= _SHORTEST_UNPADDED

    def _on(self, device: torch.device) -> list[Tensor]:
        self._padding[:] = [to_device(part, device) for part in self._padding]
        return self._padding

    @cached_property
    def _padding(self) -> list[Tensor]:
        query_rows, real_queries = _padded_rows(self.query_lengths, _QUERY_BUCKET)
        key_rows, real_keys = (
            part[list(self.key_runs)] for part in _padded_rows(self.key_lengths, _KEY_BUCKET)
        )
        allowed = real_keys[:, None, :]
        if self.masks:
            allowed = allowed.repeat(1, query_rows.shape[1], 1)
            for run, mask in zip(allowed, self.masks, strict=True):
                run[: mask.shape[0], : mask.shape[1]] = mask
        return [query_rows, key_rows, allowed[:, None], real_queries.flatten().nonzero()[:, 0]]


def _weighted_reading(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    scores = query.float() @ key.float().mT * query.shape[-1] ** -0.5
    weights = (scores if bias is None else scores + bias).softmax(-1)
    read = (weights * value.float().norm(dim=-1)[:, None]).mean(0)
    return read / read.sum(1, keepdim=True)


def _padded_rows(lengths: Sequence[int], bucket: int) -> tuple[Tensor, Tensor]:
    """Each run's row numbers in the packed matrix, and which of them are not padding."""
    rows = pad_sequence(list(torch.arange(sum(lengths)).split(list(lengths))), True, -1)
    if len(set(lengths)) > 1 or max(lengths) < _SHORTEST_UNPADDED:
        rows = F.pad(rows, (0, bucketed(max(lengths), bucket) - max(lengths)), value=-1)
    return rows.clamp(min=0), rows >= 0
