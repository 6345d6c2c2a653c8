"""Finding a decoder's best answers: exactly on a list, and by beam search among all texts."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.tokenizer import Tokens
from lavis_hybridprompt.models.batch import DecoderScores
from lavis_hybridprompt.nn.device import to_device

_PREFIXES_PER_CALL = 256
_MOST_SPARE = 64


class Hypothesis(NamedTuple):
    log_probability: float
    tokens: Tokens


def beam_search(
    scores: DecoderScores, questions: int, width: int, wanted: int, margin: float = np.inf
) -> list[list[Hypothesis]]:
    """Up to `wanted` answers for each question, best first, and none over `margin` behind the best."""
    beams = {question: [Hypothesis(0.0, ())] for question in range(questions)}
    finished: list[list[Hypothesis]] = [[] for _ in range(questions)]
    while beams:
        live = [(question, hypothesis) for question, beam in beams.items() for hypothesis in beam]
        grown: dict[int, list[Hypothesis]] = {question: [] for question in beams}
        steps = _likeliest_tokens(scores, [(question, h.tokens) for question, h in live], width)
        for (question, (total, tokens)), (to_end, following) in zip(live, steps, strict=True):
            if tokens:
                finished[question].append(Hypothesis(total + to_end, tokens))
            if len(tokens) < scores.tokenizer.longest_answer:
                grown[question] += [Hypothesis(total + step, (*tokens, token)) for step, token in following]
        beams = {}
        for question, longer in grown.items():
            done = finished[question] = sorted(finished[question], reverse=True)[:wanted]
            # A prefix's probability only falls as it grows.
            floor = max(done + longer).log_probability - margin
            floor = max(floor, done[-1].log_probability) if len(done) == wanted else floor
            if beam := [h for h in sorted(longer, reverse=True)[:width] if h.log_probability > floor]:
                beams[question] = beam
    return [[h for h in done if h.log_probability >= done[0].log_probability - margin] for done in finished]


def _likeliest_tokens(
    scores: DecoderScores, prefixes: Sequence[tuple[int, Tokens]], width: int
) -> Iterator[tuple[float, Iterator[tuple[float, int]]]]:
    """For each prefix, the log-probability of ending there, and its best ways to go on."""
    decoding, tokenizer = scores
    for start in range(0, len(prefixes), _PREFIXES_PER_CALL):
        rows = decoding.next_tokens(prefixes[start : start + _PREFIXES_PER_CALL])
        barred = to_device([tokenizer.end, *tokenizer.banned], rows.device)
        best = rows.index_fill(1, barred, -torch.inf).topk(min(width, rows.shape[1]))
        # One small copy to the host. float32 holds any token's number exactly.
        for to_end, *rest in torch.cat([rows[:, tokenizer.end, None], *best], 1).tolist():
            half = len(rest) // 2
            yield to_end, zip(rest[:half], map(int, rest[half:]), strict=True)


class Node(NamedTuple):
    """A prefix, and the range of the trie's sorted answers that start with it."""

    tokens: Tokens
    log_probability: float
    first: int
    last: int


class Found(NamedTuple):
    score: float
    log_probability: float
    answer: int
    """The place in the answer list."""


Branches = Iterator[tuple[float, Node | Found]]
"""A node's children with their bounds, best first."""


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

    def branches(self, node: Node, steps: np.ndarray, weight: float, bonus: np.ndarray) -> Branches:
        """`steps` are the log-probabilities of the node's children, and `bonus` is in the trie's order."""
        tokens, borders = self.children(node)
        totals = node.log_probability + steps.astype(np.float64)
        bounds = weight * totals + np.maximum.reduceat(bonus[: node.last], borders[:-1])
        unfinished = (
            (bounds[c], Node((*node.tokens, int(tokens[c])), totals[c], borders[c], borders[c + 1]))
            for c in np.argsort(-bounds, kind="stable")
            if tokens[c] != self.end
        )
        # Several answers can share their tokens, such as "Yes" and "yes"; each is an entry of its own.
        finished = [
            Found(weight * totals[child] + bonus[place], totals[child], int(self.order[place]))
            for child in np.flatnonzero(tokens == self.end)
            for place in range(borders[child], borders[child + 1])
        ]
        return heapq.merge(sorted(((f.score, f) for f in finished), key=_best), unfinished, key=_best)


def _best(item: tuple[float, object]) -> float:
    return -item[0]


class _Frontier:
    """One question's open prefixes. Siblings enter the heap one at a time, best first."""

    def __init__(self, wanted: int) -> None:
        self.found: list[Found] = []
        self._wanted = wanted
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
            else:
                nodes.append(entry)
        self.add((entry.score, entry) for entry in waiting)
        return nodes


def list_search(
    decoding: Decoding, trie: Trie, weight: float, bonus: np.ndarray, wanted: int
) -> list[list[Found]]:
    """Each question's `wanted` best answers by `weight * log-probability + bonus[question, answer]`.

    A prefix's log-probability plus the best bonus below it bounds every answer that starts with it, so an
    answer that outranks all open bounds is the best.
    """
    bonus = bonus[:, trie.order].astype(np.float64)
    frontiers = [_Frontier(wanted) for _ in bonus]
    pending = [(question, Node((), 0.0, 0, len(trie.order))) for question in range(len(bonus))]
    spare = 0
    while pending:
        for start in range(0, len(pending), _PREFIXES_PER_CALL):
            chunk = pending[start : start + _PREFIXES_PER_CALL]
            rows = decoding.next_tokens([(question, node.tokens) for question, node in chunk])
            needed = [trie.children(node)[0] + row * rows.shape[1] for row, (_, node) in enumerate(chunk)]
            index = to_device(np.concatenate(needed), rows.device)
            steps = np.split(rows.flatten()[index].cpu().numpy(), np.cumsum([len(n) for n in needed])[:-1])
            for (question, node), own in zip(chunk, steps, strict=True):
                frontiers[question].add(trie.branches(node, own, weight, bonus[question]))
        # A call reads all the decoder's weights, so expanding a few prefixes too many is nearly free.
        spare = min(2 * spare + 1, _MOST_SPARE)
        pending = [
            (index, node) for index, frontier in enumerate(frontiers) for node in frontier.advance(spare)
        ]
    return [frontier.found for frontier in frontiers]
