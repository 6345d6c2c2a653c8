"""How well a model's confidence tells its right answers from its wrong ones."""

from collections.abc import Sequence

_BINS = 10


def calibration_error(confidences: Sequence[float], scores: Sequence[float]) -> float:
    """The mean gap, from 0 to 1, between confidence and score, over ten equal bins (Naeini et al., 2015)."""
    gaps = [0.0] * _BINS
    for confidence, score in zip(confidences, scores, strict=True):
        gaps[min(int(confidence * _BINS), _BINS - 1)] += confidence - score
    return sum(map(abs, gaps)) / max(len(scores), 1)
