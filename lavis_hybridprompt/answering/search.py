"""Best-first search for the best answers, exact for the decoder's score plus the heads'.

A prefix's log-probability can only fall as it grows, so adding the best head score below it gives
an upper bound on every answer that starts with it. An answer that outranks all open bounds is the best.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

Tokens = tuple[int, ...]
NextTokens = Callable[[Sequence[tuple[int, Tokens]]], Tensor]
"""For each (question, prefix), the log-probabilities of the next token: [prefixes, vocabulary]."""

_PREFIXES_PER_CALL = 256
_MOST_SPARE = 64


class Node(NamedTuple):
    """A prefix, and the range of the trie's sorted answers that start with it."""

    tokens: Tokens
    log_probability: float
    first: int = 0
    last: int = 0


class Found(NamedTuple):
    score: float
    tokens: Tokens
    log_probability: float
    answer: int
    """The place in the answer list; 0 when the vocabulary is searched."""


Branches = Iterator[tuple[float, Node | Found]]
"""A node's children with their bounds, best first."""


class Space(Protocol):
    budget: float
    """How many prefixes of one question may be expanded."""

    def root(self) -> Node: ...

    def branches(self, question: int, node: Node, log_probabilities: np.ndarray) -> Branches: ...


class Trie:
    """Answers sorted by their tokens, so that each prefix owns one range of them."""

    def __init__(self, answers: Sequence[Tokens], end: int) -> None:
        self.end = end
        self.order = np.array(sorted(range(len(answers)), key=lambda index: (*answers[index], end)))
        self._sorted = [(*answers[index], end) for index in self.order]
        self._children: dict[Tokens, tuple[np.ndarray, np.ndarray]] = {}

    def children(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that can follow, and the borders of their ranges."""
        if node.tokens not in self._children:
            following = [tokens[len(node.tokens)] for tokens in self._sorted[node.first : node.last]]
            tokens, starts = np.unique(following, return_index=True)
            self._children[node.tokens] = tokens, np.append(starts + node.first, node.last)
        return self._children[node.tokens]


class AnswerSpace:
    """The answers of a trie, scored as `weight * log-probability + bonus[question, answer]`."""

    budget = float("inf")

    def __init__(self, trie: Trie, bonus: np.ndarray, weight: float) -> None:
        self._trie, self._weight = trie, weight
        self._bonus = bonus[:, trie.order].astype(np.float64)

    def root(self) -> Node:
        return Node((), 0.0, 0, len(self._trie.order))

    def branches(self, question: int, node: Node, log_probabilities: np.ndarray) -> Branches:
        tokens, borders = self._trie.children(node)
        bonus = self._bonus[question]
        totals = node.log_probability + log_probabilities[tokens].astype(np.float64)
        bounds = self._weight * totals + np.maximum.reduceat(bonus[: node.last], borders[:-1])

        def best_first() -> Branches:
            for child in np.argsort(-bounds, kind="stable"):
                token, total = int(tokens[child]), float(totals[child])
                yield float(bounds[child]), Node((*node.tokens, token), total, *borders[child : child + 2])

        # Several answers can share their tokens, such as "Yes" and "yes"; each is an entry of its own.
        finished, unfinished = [], (item for item in best_first() if item[1].tokens[-1] != self._trie.end)
        for child in np.flatnonzero(tokens == self._trie.end):
            for place in range(borders[child], borders[child + 1]):
                score = float(self._weight * totals[child] + bonus[place])
                finished.append(
                    (score, Found(score, node.tokens, totals[child], int(self._trie.order[place])))
                )
        return heapq.merge(sorted(finished, key=_best), unfinished, key=_best)


@dataclass
class VocabularySpace:
    """Any text of 1 to `longest` tokens, by log-probability. The budget bounds a flat model's search."""

    end: int
    banned: Sequence[int]
    branching: int
    longest: int = 10
    budget: float = 256

    def root(self) -> Node:
        return Node((), 0.0)

    def branches(self, question: int, node: Node, log_probabilities: np.ndarray) -> Branches:
        totals = log_probabilities + node.log_probability
        children: list[tuple[float, Node | Found]] = []
        if node.tokens:
            score = float(totals[self.end])
            children.append((score, Found(score, node.tokens, score, 0)))
        if len(node.tokens) < self.longest:
            totals[[self.end, *self.banned]] = -np.inf
            keep = min(self.branching, len(totals) - 1 - len(self.banned))
            for token in np.argpartition(-totals, keep)[:keep].tolist():
                children.append((float(totals[token]), Node((*node.tokens, token), float(totals[token]))))
        return iter(sorted(children, key=_best))


def _best(item: tuple[float, object]) -> float:
    return -item[0]


class _Frontier:
    """One question's open prefixes. Siblings enter the heap one at a time, best first."""

    def __init__(self, wanted: int, budget: float) -> None:
        self.found: list[Found] = []
        self._wanted, self._budget = wanted, budget
        self._heap: list[tuple[float, int, Node | Found, Branches]] = []
        self._ticket = count()

    def add(self, branches: Branches) -> None:
        if best := next(branches, None):
            heapq.heappush(self._heap, (-best[0], next(self._ticket), best[1], branches))

    def advance(self, spare: int) -> list[Node]:
        """Accept the answers that nothing can beat, and return a prefix for each missing one, and `spare`."""
        nodes: list[Node] = []
        waiting: list[Found] = []
        while self._heap and (missing := self._wanted - len(self.found) - len(waiting)):
            if len(nodes) >= missing + spare:
                break
            _, _, entry, siblings = heapq.heappop(self._heap)
            self.add(siblings)
            if isinstance(entry, Found):
                (waiting if nodes else self.found).append(entry)
            elif self._budget > 0:
                self._budget -= 1
                nodes.append(entry)
        self.add((entry.score, entry) for entry in waiting)
        return nodes


def search(next_tokens: NextTokens, space: Space, questions: int, wanted: int) -> list[list[Found]]:
    """Each question's `wanted` best answers. The questions share decoder calls and nothing else."""
    frontiers = [_Frontier(wanted, space.budget) for _ in range(questions)]
    pending = [(question, space.root()) for question in range(questions)]
    spare = 0
    while pending:
        for start in range(0, len(pending), _PREFIXES_PER_CALL):
            chunk = pending[start : start + _PREFIXES_PER_CALL]
            rows = next_tokens([(question, node.tokens) for question, node in chunk]).cpu().numpy()
            for (question, node), row in zip(chunk, rows, strict=True):
                frontiers[question].add(space.branches(question, node, row))
        # A call reads all the decoder's weights, so expanding a few prefixes too many is nearly free.
        spare = min(2 * spare + 1, _MOST_SPARE)
        pending = [
            (index, node) for index, frontier in enumerate(frontiers) for node in frontier.advance(spare)
        ]
    return [frontier.found for frontier in frontiers]
