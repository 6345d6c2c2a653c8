"""How well a model's confidence tells its right answers from its wrong ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BINS = 10
_THRESHOLDS = np.arange(10_000, -1, -1) / 10_000
"""Those with four decimals, so that one can be typed as it is printed."""
_FEWEST_ANSWERS = 10
"""An accuracy on fewer is luck."""


class CoveragePoint(NamedTuple):
    """The result of abstaining where the confidence is below `threshold`."""

    threshold: float
    answered: int
    accuracy: float
    """In points, on the answered questions."""


def calibration_error(confidences: Sequence[float], scores: Sequence[float]) -> float:
    """The mean gap, from 0 to 1, between confidence and score, over ten equal bins (Naeini et al., 2015)."""
    gaps = [0.0] * _BINS
    for confidence, score in zip(confidences, scores, strict=True):
        gaps[min(int(confidence * _BINS), _BINS - 1)] += confidence - score
    return sum(map(abs, gaps)) / max(len(scores), 1)


def coverage_curve(confidences: Sequence[float], scores: Sequence[float]) -> list[CoveragePoint]:
    """From the highest threshold down. Answers of equal confidence are kept or dropped together."""
    doubts = -np.asarray(confidences, dtype=float)
    order = np.argsort(doubts)
    totals = np.cumsum(np.asarray(scores, dtype=float)[order])
    counts, firsts = np.unique(np.searchsorted(doubts[order], -_THRESHOLDS, "right"), return_index=True)
    return [
        CoveragePoint(float(_THRESHOLDS[first]), int(count), float(100 * totals[count - 1] / count))
        for count, first in zip(counts, firsts, strict=True)
        if count and count >= min(_FEWEST_ANSWERS, len(scores))
    ]


def widest_coverage(curve: Sequence[CoveragePoint], accuracy: float) -> CoveragePoint | None:
    """The point that answers the most questions at this accuracy or above."""
    return next((point for point in reversed(curve) if point.accuracy >= accuracy - 1e-9), None)
