"""Scoring a file of predictions."""

from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.files import Data, PathLike
from lavis_hybridprompt.data.predictions import match_predictions, read_predictions


def evaluate_predictions(data: PathLike | Data, predictions: PathLike) -> dict[str, Any]:
    """The same report as `Answerer.evaluate`. It needs no model and no images."""
    records = Data.of(data).records(need_answers=True)
    answers = match_predictions(records, read_predictions(Path(predictions)), Path(predictions))

    from lavis_hybridprompt.metrics import score  # loads LAVIS, so bad files are refused first

    return score(records, answers).report
