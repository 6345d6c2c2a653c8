"""How right a model's answers are."""

from lavis_hybridprompt.metrics.confidence import calibration_error
from lavis_hybridprompt.metrics.scoring import METRICS, Scored, choose_metric, score, score_answer

__all__ = ["METRICS", "Scored", "calibration_error", "choose_metric", "score", "score_answer"]
