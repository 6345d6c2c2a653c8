"""How the experts' scores become one chance of being right, and the one fit that sets it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.answering.pools import OUTSIDE, Pool

CERTAIN = 50.0
"""As a bias, it leaves no chance that the whole pool is wrong."""

# As strong as a handful of questions: they decide when there are few and fade when there are many.
_PULL_ON_WEIGHTS = 6.0
_PULL_ON_OUTSIDE = 0.6
_PULL_ON_CALIBRATION = (0.3, 2.0)
_LEAST_WEIGHT = 1e-6
"""A list's search needs weights that are not negative, and the coverage a decoder whose weight is not 0."""
_ABSENT = -1e30


class Answer(NamedTuple):
    answer: str
    score: float


@dataclass(frozen=True)
class Mix:
    """An answer's chance is its softmax share of the weighted scores, times the chance that any is right.

    The logit of that second chance is `bias + slope * coverage`. For open answers, coverage is the logit of
    the probability that the decoders give the pool, so one untrained decoder's chances are its own. On a
    list, it is how far the pool outweighs its last answer.
    """

    weights: Mapping[str, float]
    bias: float = 0.0
    slope: float = 1.0

    def rank(self, pools: Sequence[Pool]) -> list[list[Answer]]:
        """All of each pool's answers, best first."""
        if not pools:
            return []
        padded = _Padded(pools, list(self.weights))
        weights, calibration = _tensor(list(self.weights.values())), _tensor([self.bias, self.slope])
        ranked = []
        for pool, chances in zip(pools, padded.chances(weights, calibration).tolist(), strict=True):
            answers = list(map(Answer, pool.answers, chances))
            totals = dict(zip(pool.answers, pool.totals(self.weights), strict=True))
            competing, further = (
                sorted(part, key=lambda entry: -totals[entry.answer])
                for part in (answers[: pool.size], answers[pool.size :])
            )
            ranked.append(competing + [Answer(a, min(score, competing[-1].score)) for a, score in further])
        return ranked

    def fitted(self, pools: Sequence[Pool], right: Sequence[Sequence[float]]) -> tuple["Mix", float]:
        """The best mix of these terms, pulled toward this one, and its ranking loss in nats.

        `right` says, from 0 to 1, how right each answer of each held-out question's pool is.
        """
        padded = _Padded(pools, list(self.weights))
        targets = padded.pad(right) * padded.competing
        shares = targets / targets.sum(1, keepdim=True).clamp(min=1e-9)
        start, signed = (
            _tensor(list(self.weights.values())),
            _tensor([t == OUTSIDE for t in self.weights]) > 0,
        )
        pull = torch.where(signed, _PULL_ON_OUTSIDE, _PULL_ON_WEIGHTS)

        def weights_of(free: Tensor) -> Tensor:
            return torch.where(signed, free, free.square().clamp(min=_LEAST_WEIGHT))

        def ranking_loss(free: Tensor) -> Tensor:
            weights = weights_of(free)
            misfit = -(shares * padded.log_shares(weights)).sum()
            return misfit + (pull * (weights - start).square()).sum()

        free = minimise(ranking_loss, torch.where(signed, start, start.clamp(min=1e-2).sqrt()))
        weights, usual = weights_of(free), _tensor([0.0, 1.0] if padded.open.any() else [-2.0, 1.0])

        def calibration_loss(calibration: Tensor) -> Tensor:
            chances = padded.chances(weights, calibration).clamp(1e-6, 1 - 1e-6)
            misfit = F.binary_cross_entropy(chances, targets, padded.competing.double(), reduction="sum")
            return misfit + _tensor(_PULL_ON_CALIBRATION) @ (calibration - usual).square()

        calibration = minimise(calibration_loss, usual).tolist()
        return Mix(dict(zip(self.weights, weights.tolist(), strict=True)), *calibration), float(
            ranking_loss(free)
        )

    def without(self, terms: Sequence[str]) -> "Mix":
        return Mix({term: w for term, w in self.weights.items() if term not in terms}, self.bias, self.slope)


class _Padded:
    """Pools as tensors [B, C, terms], for C candidates."""

    def __init__(self, pools: Sequence[Pool], terms: Sequence[str]) -> None:
        self._width = max(len(pool.answers) for pool in pools)
        self.scores = torch.stack([self.pad([p.scores.get(term, ()) for p in pools]) for term in terms], -1)
        self.competing = self.pad([[1.0] * pool.size for pool in pools]) > 0
        self.decoders = _tensor([[term in pool.decoders for term in terms] for pool in pools])
        self.open, self.given = (_tensor([p.kind == kind for p in pools]) > 0 for kind in ("open", "given"))

    def pad(self, rows: Sequence[Sequence[float] | np.ndarray]) -> Tensor:
        padded = np.zeros((len(rows), self._width))
        for target, row in zip(padded, rows, strict=True):
            target[: len(row)] = row
        return torch.from_numpy(padded)

    def log_shares(self, weights: Tensor) -> Tensor:
        totals = self.scores @ weights
        return totals - totals.masked_fill(~self.competing, _ABSENT).logsumexp(1, keepdim=True)

    def chances(self, weights: Tensor, calibration: Tensor) -> Tensor:
        log_shares = self.log_shares(weights)
        among_decoders = F.normalize(self.decoders * weights, p=1, dim=1)
        probabilities = (self.scores @ among_decoders[..., None])[..., 0].exp()
        mass = (probabilities * self.competing).sum(1).clamp(1e-30, 1 - 1e-6)
        lead = -log_shares.masked_fill(~self.competing, 0).amin(1)
        logit = calibration[0] + calibration[1] * torch.where(self.open, mass.logit(), lead)
        return log_shares.clamp(max=0).exp() * logit.masked_fill(self.given, CERTAIN).sigmoid()[:, None]


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor, iterations: int = 100) -> Tensor:
    """Solve a small, smooth problem by L-BFGS."""
    free = start.detach().clone().requires_grad_()
    optimizer = torch.optim.LBFGS([free], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss(free)
        value.backward()
        return value

    optimizer.step(evaluate)
    return free.detach()


def _tensor(values: object) -> Tensor:
    """On the CPU, since not every accelerator has float64."""
    return torch.tensor(values, dtype=torch.float64)
