"""A kernel classifier on a frozen model's states, which learns where that model goes wrong.

`PRIOR_WEIGHT` is part of the saved format: trained models depend on it.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lavis_hybridprompt.answering.kernel import Kernel, Points
from lavis_hybridprompt.answering.mix import minimise

PRIOR_WEIGHT = 0.6
"""Of the frozen model's log-probabilities, which are too confident in a new domain."""

_LANDMARKS = 1024
_DECAY = 0.05
_SMALLEST_EIGENVALUE = 1e-3
_ITERATIONS = 40


@dataclass(frozen=True, eq=False)
class Probe:
    """An answer's correction is a weighted sum of the question's likeness to some training questions.

    It is small, so it stays on the CPU.
    """

    landmarks: Tensor
    """[L, F, D]: the features of those training questions."""
    keys: Tensor
    """[L]: each one's `row_key`."""
    labels: Tensor
    """[L]: each one's place in the answer list, or -1."""
    centre: Tensor
    scale: Tensor
    """These two and `directions` are its `Kernel`."""
    taught: Tensor
    """[A']: the answers that have an example. Only they get a correction, so a long list costs little."""
    weights: Tensor
    """[L, A']"""
    directions: Tensor | None = None

    @classmethod
    def fit(cls, features: Tensor, keys: Tensor, prior: Tensor, scores: Tensor) -> "Probe":
        """Kernel logistic regression on `scores`, starting from the log-probabilities `prior`, [B, A]."""
        count, taught = min(len(features), _LANDMARKS), scores.any(0)
        chosen = torch.arange(count) * len(features) // count
        landmarks = features[chosen].half()
        kernel = Kernel.standardising(features).focused(landmarks, scores[chosen][:, taught])
        anchors = kernel.points(landmarks)

        # Nystroem features: in them, the kernel's norm is a plain weight decay.
        values, vectors = torch.linalg.eigh(kernel(anchors, anchors))
        kept = values > _SMALLEST_EIGENVALUE
        whiten = vectors[:, kept] / values[kept].sqrt()
        inputs = kernel(kernel.points(features), anchors) @ whiten
        # Their sizes span several orders, which would slow the search.
        step = (0.05 * inputs.square().sum(0) + _DECAY).rsqrt()[:, None]
        logits, targets = PRIOR_WEIGHT * prior[:, taught], scores[:, taught]
        others = (PRIOR_WEIGHT * prior[:, ~taught]).logsumexp(1, keepdim=True)

        def loss(free: Tensor) -> Tensor:
            corrected = logits + inputs @ (free * step)
            total = torch.cat([corrected, others], 1).logsumexp(1, keepdim=True)
            return (targets * (total - corrected)).sum() + _DECAY / 2 * (free * step).square().sum()

        free = logits.new_zeros(len(step), logits.shape[1])
        free = minimise(loss, free, _ITERATIONS) if taught.any() else free
        labels = torch.where(scores.any(1), scores.argmax(1), -1)[chosen]
        return cls(
            landmarks,
            keys[chosen],
            labels,
            taught=taught.nonzero()[:, 0],
            weights=whiten @ (free * step),
            **vars(kernel),
        )

    def likeness(self, features: Tensor) -> Tensor:
        """To each landmark, [B, L]."""
        shared = features[:, : len(self.centre)]
        return self._kernel(self._kernel.points(shared), self._anchors)

    def corrections(self, features: Tensor, answers: int) -> Tensor:
        """[B, A]"""
        taught = self.likeness(features) @ self.weights
        return taught.new_zeros(len(taught), answers).index_copy(1, self.taught, taught)

    @property
    def _kernel(self) -> Kernel:
        return Kernel(self.centre, self.scale, self.directions)

    @cached_property
    def _anchors(self) -> Points:
        return self._kernel.points(self.landmarks)
