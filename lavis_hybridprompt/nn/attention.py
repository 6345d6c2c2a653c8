"""Attention over packed sequences.

Shapes, here and in the other modules of this package:
    B questions, A answers, T packed query tokens, S packed key tokens,
    D model width, H heads, d width of a head, R regions or patches of one image.

A batch is one [T, D] matrix of runs laid end to end, so no layer works on padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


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
        outputs = []
        for index, run in enumerate(self.key_runs):
            mask = self.masks[index].to(queries.device) if self.masks else None
            outputs.append(self._attend_one(query_runs[index].transpose(0, 1), *by_head[run], mask))
        return torch.cat([output.transpose(0, 1) for output in outputs])

    def _attend_one(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        if query.dtype == torch.float32 and self.recorded is None:
            return F.scaled_dot_product_attention(
                query[None], key[None], value[None], mask, enable_gqa=len(key) < len(query)
            )[0]
        # The fused CPU kernel does not use bfloat16 instructions; two plain products are 2 to 4x faster.
        grouped = (query * query.shape[-1] ** -0.5).reshape(len(key), -1, query.shape[-1])
        scores = torch.bmm(grouped.contiguous(), key.transpose(1, 2)).view(*query.shape[:2], -1)
        if mask is not None:
            scores = scores.masked_fill_(~mask, -torch.inf)
        weights = scores.softmax(-1)
        if self.recorded is not None:
            read = (weights.float() * value.float().norm(dim=-1)[:, None]).mean(0)
            self.recorded.append(read / read.sum(1, keepdim=True))
        return torch.bmm(weights.view(*grouped.shape[:2], -1), value).view(query.shape)

    def attend_padded(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """One kernel for the whole batch, as accelerators want it."""
        query_rows, key_rows, allowed, real = self._on(queries.device)
        padded = F.scaled_dot_product_attention(
            queries[query_rows].transpose(1, 2),  # [runs, H, longest, d]
            keys[key_rows].transpose(1, 2),
            values[key_rows].transpose(1, 2),
            None if self.masks is None and len(set(self.key_lengths)) == 1 else allowed,
            enable_gqa=keys.shape[1] < queries.shape[1],
        )
        return padded.transpose(1, 2).flatten(0, 1)[real]

    def _on(self, device: torch.device) -> list[Tensor]:
        self._padding[:] = [part.to(device) for part in self._padding]
        return self._padding

    @cached_property
    def _padding(self) -> list[Tensor]:
        query_rows, real_queries = _padded_rows(self.query_lengths)
        key_rows, real_keys = (part[list(self.key_runs)] for part in _padded_rows(self.key_lengths))
        allowed = real_keys[:, None, :]
        if self.masks:
            allowed = allowed.repeat(1, query_rows.shape[1], 1)
            for run, mask in zip(allowed, self.masks, strict=True):
                run[: mask.shape[0], : mask.shape[1]] = mask
        return [query_rows, key_rows, allowed[:, None], real_queries.flatten().nonzero()[:, 0]]


def _padded_rows(lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Each run's row numbers in the packed matrix, and which of them are not padding."""
    rows = pad_sequence(list(torch.arange(sum(lengths)).split(list(lengths))), True, -1)
    return rows.clamp(min=0), rows >= 0
