"""A kernel classifier on a frozen model's states, which learns where that model goes wrong.

The constants are part of the saved format: trained models depend on them.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.answering.mix import minimise

PRIOR_WEIGHT = 0.6
"""Of the frozen model's log-probabilities, which are too confident in a new domain."""

_LANDMARKS = 1024
_OF_TEXT = 3
"""The first features depend on the question; any others are the image's."""
_SHARPNESS, _WORDS_SHARPNESS = 2.0, 4.0
_SCALE_FLOOR, _CONSTANT = 0.3, 1e-3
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
    taught: Tensor
    """[A']: the answers that have an example. Only they get a correction, so a long list costs little."""
    weights: Tensor
    """[L, A']"""

    @classmethod
    def fit(cls, features: Tensor, keys: Tensor, prior: Tensor, scores: Tensor) -> "Probe":
        """Kernel logistic regression on `scores`, starting from the log-probabilities `prior`, [B, A]."""
        spread, centre = features.std(0, correction=0), features.mean(0)
        scale = spread + _SCALE_FLOOR * spread.mean(1, keepdim=True) + 1e-6
        # Where all rows ask one question, centring would leave only rounding, and no two would seem alike.
        constant = spread.mean(1, keepdim=True) < _CONSTANT * centre.abs().mean(1, keepdim=True)
        centre, scale = centre.masked_fill(constant, 0), scale.masked_fill(constant, 1)
        count, taught = min(len(features), _LANDMARKS), scores.any(0)
        chosen = torch.arange(count) * len(features) // count
        landmarks = features[chosen].half()
        anchors = _on_sphere(landmarks, centre, scale)

        # Nystroem features: in them, the kernel's norm is a plain weight decay.
        values, vectors = torch.linalg.eigh(_likeness(anchors, anchors))
        kept = values > _SMALLEST_EIGENVALUE
        whiten = vectors[:, kept] / values[kept].sqrt()
        inputs = _likeness(_on_sphere(features, centre, scale), anchors) @ whiten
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
            landmarks, keys[chosen], labels, centre, scale, taught.nonzero()[:, 0], whiten @ (free * step)
        )

    def likeness(self, features: Tensor) -> Tensor:
        """To each landmark, [B, L]."""
        shared = features[:, : len(self.centre)]
        return _likeness(_on_sphere(shared, self.centre, self.scale), self._anchors)

    def corrections(self, features: Tensor, answers: int) -> Tensor:
        """[B, A]"""
        taught = self.likeness(features) @ self.weights
        return taught.new_zeros(len(taught), answers).index_copy(1, self.taught, taught)

    @cached_property
    def _anchors(self) -> Tensor:
        return _on_sphere(self.landmarks, self.centre, self.scale)


def _on_sphere(features: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """Each kind of feature gets the same weight."""
    return F.normalize((features.float() - centre) / scale, dim=2)


def _likeness(points: Tensor, anchors: Tensor) -> Tensor:
    """A Gaussian kernel on the states, plus a linear one on the images of questions in the same words."""

    def cosine(kinds: slice) -> Tensor:
        ours, theirs = points[:, kinds], anchors[:, kinds]
        return ours.flatten(1) @ theirs.flatten(1).T / max(1, ours.shape[1])

    same_words = torch.exp(_WORDS_SHARPNESS * (cosine(slice(1)) - 1))
    return torch.exp(_SHARPNESS * (cosine(slice(_OF_TEXT)) - 1)) + same_words * cosine(slice(_OF_TEXT, None))
