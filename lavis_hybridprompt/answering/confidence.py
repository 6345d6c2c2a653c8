"""Scores as chances of being right. Calibrating them changes no ranking."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.answering.fitting import minimise

UNCALIBRATED = (1.0, 0.0)
"""The sharpness of the scores, and the weight of "none of these" in units of the pool's last answer."""

# Logarithms of typical values. They decide when there are only a handful of questions.
_START = (0.0, 2.0)
_PULL_TO_START = (2.0, 0.2)


def chances(scores: Tensor, pool: int, confidence: Tensor) -> Tensor:
    """From log-scores, best first. The nearer the pool's last is, the likelier that all are wrong."""
    sharpness, none = confidence
    weights = (sharpness * (scores - scores[:, :1])).exp()
    return weights / (weights[:, :pool].sum(1, keepdim=True) + none * weights[:, :pool][:, -1:])


def fit_confidence(shares: Sequence[Sequence[float]], right: Sequence[Sequence[float]]) -> Tensor:
    """From each held-out question's pool: its uncalibrated shares, and how right each answer is."""
    scores = torch.tensor(np.array(shares), dtype=torch.float64).clamp(min=1e-300).log()
    targets = torch.tensor(np.array(right), dtype=torch.float64)
    start, pull = scores.new_tensor([_START, _PULL_TO_START])
    logs = start.clone()

    def loss() -> Tensor:
        fitted = chances(scores, scores.shape[1], logs.clamp(-20, 20).exp())
        misfit = F.binary_cross_entropy(fitted.clamp(1e-6, 1 - 1e-6), targets, reduction="sum")
        return misfit + pull @ (logs - start).square()

    minimise(loss, logs)
    return logs.clamp(-20, 20).exp().float()
