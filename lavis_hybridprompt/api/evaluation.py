"""Scoring predictions."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.files import Data, PathLike
from lavis_hybridprompt.data.predictions import match_predictions, read_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.metrics import score


def evaluate_predictions(data: PathLike | Data, predictions: PathLike) -> dict[str, Any]:
    """The same report as `Answerer.evaluate`. It needs no model and no images."""
    records = Data.of(data).records(need_answers=True)
    answers = match_predictions(records, read_predictions(Path(predictions)), Path(predictions))
    return with_lavis_accuracy(score(records, answers).report, records, answers)


def with_lavis_accuracy(
    report: dict[str, Any], records: Sequence[Record], predictions: Sequence[str | None]
) -> dict[str, Any]:
    """A report of the VQA accuracy gains the figure of LAVIS's own scorer, or a note on how to get it."""
    if report["metric"] != "vqa_accuracy":
        return report
    if find_spec("lavis") is None:
        return report | {"lavis_accuracy": None, "lavis_note": "lavis_accuracy needs the extra [lavis]"}

    from lavis_hybridprompt.plugin.evaluator import lavis_accuracy  # loads LAVIS, which takes seconds

    return report | {"lavis_accuracy": lavis_accuracy(records, predictions)}
