"""How alike two questions about images are, for the probe.

Its form and constants are part of the saved format: trained models depend on them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_OF_TEXT = 3
"""The first features depend on the question; any others are the image's."""
_SHARPNESS, _WORDS_SHARPNESS = 2.0, 4.0
_SCALE_FLOOR, _CONSTANT = 0.3, 1e-3
_DIRECTIONS, _RIDGE = 64, 0.2
_LIFT = 0.7
"""One more coordinate. A two-way question has one direction, of which a unit vector keeps only the sign."""


class Points(NamedTuple):
    """Unit vectors, one row for each question."""

    words: Tensor
    states: Tensor
    images: Tensor


@dataclass(frozen=True, eq=False)
class Kernel:
    """A Gaussian kernel on the states, plus one on the images of questions in the same words."""

    centre: Tensor
    scale: Tensor
    directions: Tensor | None = None
    """[image features, R]: images are compared along these. Without them, linearly and along all."""

    @classmethod
    def standardising(cls, features: Tensor) -> "Kernel":
        spread, centre = features.std(0, correction=0), features.mean(0)
        scale = spread + _SCALE_FLOOR * spread.mean(1, keepdim=True) + 1e-6
        # Where all rows ask one question, centring would leave only rounding, and no two would seem alike.
        constant = spread.mean(1, keepdim=True) < _CONSTANT * centre.abs().mean(1, keepdim=True)
        return cls(centre.masked_fill(constant, 0), scale.masked_fill(constant, 1))

    def focused(self, features: Tensor, scores: Tensor) -> "Kernel":
        """With the directions in which a change of the image changes these rows' answers most.

        They are the top eigenvectors of a ridge fit's average gradient outer product, as in "Mechanism of
        feature learning in deep fully connected networks and kernel machines that recursively learn
        features". All questions share them, so each gains from the others' labels.
        """
        points = self.points(features)
        of_states, same_words = _of_text(points, points)
        gram = points.images @ points.images.T
        plain = of_states + same_words * gram
        fit = torch.linalg.solve(plain + _RIDGE * torch.eye(len(plain)), scores)
        # The outer product is `images.T @ root @ root.T @ images`. It is too large to form.
        values, vectors = torch.linalg.eigh(((same_words @ same_words) * (fit @ fit.T)).double())
        root = vectors * values.clamp(min=0).sqrt()
        strongest = torch.linalg.eigh(root.T @ gram.double() @ root).eigenvectors[:, -_DIRECTIONS:]
        directions = points.images.T @ (root @ strongest).float()
        length = (points.images @ directions).square().sum(1).mean().sqrt()
        return replace(self, directions=directions / length.clamp(min=1e-6))

    def points(self, features: Tensor) -> Points:
        """From `States.features`. Each kind of feature gets the same weight."""
        kinds = F.normalize((features.float() - self.centre) / self.scale, dim=2)
        parts = kinds[:, :1], kinds[:, :_OF_TEXT], kinds[:, _OF_TEXT:]
        words, states, images = (part.flatten(1) / max(1, part.shape[1]) ** 0.5 for part in parts)
        if self.directions is not None:
            images = F.normalize(F.pad(images @ self.directions, (0, 1), value=_LIFT), dim=1)
        return Points(words, states, images)

    def __call__(self, points: Points, anchors: Points) -> Tensor:
        of_states, same_words = _of_text(points, anchors)
        if self.directions is None:
            return of_states + same_words * (points.images @ anchors.images.T)
        return of_states + same_words * _gaussian(points.images, anchors.images, _SHARPNESS)


def _of_text(points: Points, anchors: Points) -> tuple[Tensor, Tensor]:
    of_states = _gaussian(points.states, anchors.states, _SHARPNESS)
    return of_states, _gaussian(points.words, anchors.words, _WORDS_SHARPNESS)


def _gaussian(ours: Tensor, theirs: Tensor, sharpness: float) -> Tensor:
    return torch.exp(sharpness * (ours @ theirs.T - 1))
