"""A kernel classifier on a frozen model's states, which learns where that model goes wrong.

The constants are part of the saved format: trained models depend on them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.answering.fitting import minimise

VIEWS = 3
"""A question is described by its mean word vector, its mean state, and the decoder's first state."""
PRIOR_WEIGHT = 0.6
"""Of the frozen model's log-probabilities, which are too confident in a new domain."""
FULL_TRUST = (1.0, 0.0)
"""The weight of the probe's score, and what is added to that of the decoder's."""

_LANDMARKS = 1024
_SHARPNESS = 2.0
_SCALE_FLOOR = 0.3
_DECAY = 0.1
_SMALLEST_EIGENVALUE = 1e-3
_ITERATIONS = 40


class Probe(nn.Module):
    """An answer's correction is a weighted sum of the question's likeness to some training questions."""

    centre: Tensor
    scale: Tensor
    landmarks: Tensor
    weights: Tensor
    trust: Tensor

    def __init__(self, width: int, answers: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(VIEWS, width))
        self.register_buffer("scale", torch.ones(VIEWS, width))
        self.register_buffer("landmarks", torch.zeros(_LANDMARKS, VIEWS * width, dtype=torch.float16))
        self.register_buffer("weights", torch.zeros(_LANDMARKS, answers))
        self.register_buffer("trust", torch.tensor(FULL_TRUST))

    @property
    def is_fitted(self) -> bool:
        return bool(self.centre.any())

    def forward(self, views: Tensor) -> Tensor:
        """[B, VIEWS, D] gives [B, A]."""
        return _likeness(self._place(views), self.landmarks) @ self.weights

    def fit(self, views: Tensor, prior: Tensor, scores: Tensor, taught: Tensor) -> None:
        """Kernel logistic regression on `scores`, starting from the log-probabilities `prior`, [B, A].

        Only the answers marked in `taught` get a correction, so that a long answer list costs little.
        """
        spread = views.std(0, correction=0)
        self.centre.copy_(views.mean(0))
        self.scale.copy_(spread + _SCALE_FLOOR * spread.mean(1, keepdim=True) + 1e-6)
        points = self._place(views)
        count = min(len(points), _LANDMARKS)
        landmarks = points[torch.arange(count) * len(points) // count].half()

        # Nystroem features: in them, the kernel's norm is a plain weight decay.
        values, vectors = torch.linalg.eigh(_likeness(landmarks.float(), landmarks))
        kept = values > _SMALLEST_EIGENVALUE
        whiten = vectors[:, kept] / values[kept].sqrt()
        features = _likeness(points, landmarks) @ whiten
        # Their sizes span several orders, which would slow the search.
        step = (0.05 * features.square().sum(0) + _DECAY).rsqrt()[:, None]
        logits, scores = PRIOR_WEIGHT * prior[:, taught], scores[:, taught]
        others = (PRIOR_WEIGHT * prior[:, ~taught]).logsumexp(1, keepdim=True)
        free = logits.new_zeros(len(step), logits.shape[1])

        def loss() -> Tensor:
            corrected = logits + features @ (free * step)
            total = torch.cat([corrected, others], 1).logsumexp(1, keepdim=True)
            return (scores * (total - corrected)).sum() + _DECAY / 2 * (free * step).square().sum()

        if taught.any():
            minimise(loss, free, _ITERATIONS)
        self.landmarks.zero_()[:count] = landmarks
        self.weights.zero_()[:count, taught] = whiten @ (free * step)

    def _place(self, views: Tensor) -> Tensor:
        """On the unit sphere, with the same weight for each view."""
        return F.normalize((views - self.centre) / self.scale, dim=2).flatten(1) / VIEWS**0.5


def _likeness(points: Tensor, landmarks: Tensor) -> Tensor:
    """A Gaussian kernel. An unused landmark has weight 0, so its value does not matter."""
    return torch.exp(_SHARPNESS * (points @ landmarks.float().T - 1))
