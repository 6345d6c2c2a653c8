"""The tokens that a decoder reads, as a tree in which each shared beginning is read once.

Shape letters are explained in `attention.py`.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lavis_hybridprompt.nn.attention import AttentionLayout, as_biases, attend_heads, bucketed
from lavis_hybridprompt.nn.device import to_device

ROOT = -1
_LONGEST_RUN = 512
_TOKENS_PER_PASS = 1024


class TokenTree:
    """Each node is a token that attends to itself and its ancestors.

    The nodes of one owner, such as an image or a question, attend as one run. So what a question
    computes, down to the rounding, does not depend on the questions beside it.
    """

    def __init__(self, prefixes: Sequence[Tensor] = (), *, cached: bool) -> None:
        """`prefixes` have been read already, each into keys and values as `KVCache.rows` gives them."""
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self.rows: dict[int, int] = {}
        """Where each node that has been read lies among the keys and values."""
        self.cache = KVCache(prefixes, keeps=cached)
        self._children: dict[tuple[Hashable, int, int], int] = {}
        self._unread: dict[Hashable, list[int]] = {}
        self.prefix_ends = [
            self.extend(ROOT, range(prefix.shape[3]), ("prefix", place))[-1]
            for place, prefix in enumerate(prefixes)
        ]
        self.rows.update((node, node) for node in range(len(self.tokens)))
        self._unread.clear()

    def extend(self, node: int, tokens: Iterable[int], owner: Hashable) -> list[int]:
        """The nodes of `tokens` below `node`, of which the missing ones are added."""
        path = []
        for token in tokens:
            parent, node = node, self._children.setdefault((owner, node, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
                self._unread.setdefault(owner, []).append(node)
            path.append(node)
        return path

    def unread(self, outputs: set[int]) -> Iterator["Pass"]:
        """Passes over the nodes added since the last call. Without a cache, one must hold them all."""
        unread, self._unread = self._unread, {}
        runs: list[tuple[Hashable, list[int]]] = []
        size = 0
        for owner, nodes in unread.items():
            for start in range(0, len(nodes), _LONGEST_RUN):
                run = nodes[start : start + _LONGEST_RUN]
                if self.cache.keeps and size + len(run) > _TOKENS_PER_PASS:
                    yield Pass(self, runs, outputs)
                    runs, size = [], 0
                runs.append((owner, run))
                size += len(run)
        if runs:
            yield Pass(self, runs, outputs)

    def visible(self, run: Sequence[int]) -> tuple[list[int], Tensor]:
        """The rows that a run of nodes attends to, padded to few lengths, and which node attends to which."""
        places = {node: place for place, node in enumerate(run)}
        earlier = {parent: self._path(parent) for parent in {self.parents[n] for n in run} - places.keys()}
        seen = [*sorted({node for path in earlier.values() for node in path}), *run]
        width = bucketed(len(seen))
        columns = {node: column for column, node in enumerate(seen)}
        mask = np.eye(len(run), width, len(seen) - len(run), dtype=bool)
        for place, node in enumerate(run):
            if (parent := self.parents[node]) in places:
                mask[place] |= mask[places[parent]]
            else:
                mask[place, [columns[ancestor] for ancestor in earlier[parent]]] = True
        return [self.rows[node] for node in seen] + [0] * (width - len(seen)), torch.from_numpy(mask)

    def _path(self, node: int) -> list[int]:
        path = []
        while node != ROOT:
            path.append(node)
            node = self.parents[node]
        return path


class KVCache:
    """Each layer's keys and values as [2, H, rows, d], with room to grow."""

    def __init__(self, prefixes: Sequence[Tensor], *, keeps: bool) -> None:
        """Gradients cannot pass through what it `keeps`. Otherwise it holds only the prefixes."""
        self._prefixes, self.keeps = prefixes, keeps
        self._layers: dict[int, Tensor] = {}

    def write(self, layer: int, start: int, new: Tensor) -> Tensor:
        """Put `new` at the rows from `start` on, and return all rows."""
        kept, stop = self._layers.get(layer), start + new.shape[2]
        if kept is not None and stop <= kept.shape[2]:
            kept[:, :, start:stop] = new
            return kept
        earlier = [prefix[layer] for prefix in self._prefixes] if kept is None else [kept[:, :, :start]]
        if not self.keeps:
            return torch.cat([*earlier, new], 2)
        room = (stop - sum(prefix.shape[3] for prefix in self._prefixes)) // 2
        self._layers[layer] = torch.cat(
            [*earlier, new, new.new_empty(2, new.shape[1], room, new.shape[3])], 2
        )
        return self._layers[layer]

    def rows(self, start: int, stop: int) -> Tensor:
        """[layers, 2, H, rows, d]"""
        return torch.stack([table[:, :, start:stop] for table in self._layers.values()])


class Pass:
    """New nodes, packed run by run, on their way through a decoder's layers."""

    def __init__(
        self, tree: TokenTree, runs: Sequence[tuple[Hashable, Sequence[int]]], outputs: set[int]
    ) -> None:
        self._tree, self._runs = tree, [run for _, run in runs]
        self._start = len(tree.rows)
        self.owners = [owner for owner, _ in runs]
        self.lengths = [len(run) for run in self._runs]
        nodes = [node for run in self._runs for node in run]
        self.tokens = [tree.tokens[node] for node in nodes]
        self.positions = [tree.depths[node] for node in nodes]
        self.outputs = {node: place for place, node in enumerate(nodes) if node in outputs}
        """The nodes whose final states are wanted, each with its place in the pass."""
        tree.rows.update((node, row) for row, node in enumerate(nodes, self._start))
        self._visible = [tree.visible(run) for run in self._runs]

    def at(self, layer: int, *, outputs_only: bool = False) -> "TreeAttention":
        """A layer's attention, for the queries of all the nodes or of the outputs alone."""
        return TreeAttention(
            self._output_runs if outputs_only else self._all_runs, self._tree.cache, layer, self._start
        )

    @cached_property
    def _all_runs(self) -> "_Runs":
        return _Runs(self._visible)

    @cached_property
    def _output_runs(self) -> "_Runs":
        wanted = ([place for place, node in enumerate(run) if node in self.outputs] for run in self._runs)
        pairs = zip(self._visible, wanted, strict=True)
        return _Runs([(rows, mask[places]) for (rows, mask), places in pairs if places])


class _Runs:
    """Each run's rows of the keys and values, and its mask, prepared once for all layers."""

    def __init__(self, visible: Sequence[tuple[list[int], Tensor]]) -> None:
        masks = self._masks = [mask for _, mask in visible]
        self._layout = AttentionLayout(
            [len(m) for m in masks], [m.shape[1] for m in masks], range(len(masks)), masks
        )
        self._rows = torch.tensor([row for rows, _ in visible for row in rows], dtype=torch.long)
        self._biases: list[Tensor] = []
        self._parted: list[tuple[Tensor, Tensor]] = []

    def attend(self, queries: Tensor, table: Tensor, new: Tensor) -> Tensor:
        """`new` are the rows of the table that this pass wrote."""
        return (self.attend_run_by_run if queries.is_cpu else self.attend_padded)(queries, table, new)

    def attend_run_by_run(self, queries: Tensor, table: Tensor, new: Tensor) -> Tensor:
        """Each run's keys are gathered just before they are used, while the trunk is in the CPU's cache."""
        self._biases = self._biases or as_biases(self._masks, queries, table.shape[1])
        query_runs = queries.transpose(0, 1).split(list(self._layout.query_lengths), 1)
        runs = zip(query_runs, self._gathered(table, new), self._biases, strict=True)
        read = [attend_heads(query, keys, values, bias) for query, (keys, values), bias in runs]
        return torch.cat(read, 1).transpose(0, 1)

    def _gathered(self, table: Tensor, new: Tensor) -> Iterator[Tensor]:
        runs, start = self._rows.split(list(self._layout.key_lengths)), table.shape[2] - new.shape[2]
        if not (new.requires_grad and start):
            return (table.index_select(2, rows) for rows in runs)
        # Taken from the table, each run would make a gradient that is as large as all the prefixes.
        self._parted = self._parted or [_parted(rows, start) for rows in runs]
        return (
            torch.cat([table.detach().index_select(2, of_prefix), new.index_select(2, own)], 2)
            for of_prefix, own in self._parted
        )

    def attend_padded(self, queries: Tensor, table: Tensor, _: Tensor) -> Tensor:
        self._rows = to_device(self._rows, table.device)
        return self._layout.attend_padded(
            queries, *table.index_select(2, self._rows).transpose(1, 2).unbind()
        )


def _parted(rows: Tensor, start: int) -> tuple[Tensor, Tensor]:
    """A run's rows among the prefixes, and those among the new ones, which begin at `start`."""
    of_prefix = int((rows < start).cumprod(0).sum())
    return rows[:of_prefix], (rows[of_prefix:] - start).clamp(min=0)  # the padding may be any row


@dataclass
class TreeAttention:
    runs: _Runs
    cache: KVCache
    layer: int
    start: int

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """As `AttentionLayout.attend`, given the new nodes' keys and values alone."""
        new = torch.stack([keys.transpose(0, 1), values.transpose(0, 1)])
        table = self.cache.write(self.layer, self.start, new)
        return self.runs.attend(queries, table, new) if len(queries) else queries
