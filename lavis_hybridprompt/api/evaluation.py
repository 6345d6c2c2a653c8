"""Scoring answers: a model's, or those in a file of predictions."""

import filecmp
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.checks import check_min_score, check_page_output
from lavis_hybridprompt.api.extras import load_plugin
from lavis_hybridprompt.api.files import Data, DataLike, PathLike
from lavis_hybridprompt.api.replies import reaches
from lavis_hybridprompt.data.choices import spelt_out
from lavis_hybridprompt.data.prediction_joins import match_predictions
from lavis_hybridprompt.data.prediction_rows import NAME_THE_COLUMN, Prediction, Predictions, read_predictions
from lavis_hybridprompt.data.questions import COLUMNS
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.tables import fold
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import calibration_error, choose_metric, score
from lavis_hybridprompt.reports.baselines import compare_with_baselines


def evaluate_predictions(
    data: DataLike,
    predictions: PathLike | Iterable[Any],
    *,
    metric: str | None = None,
    columns: Mapping[str, str] | None = None,
    report: PathLike | None = None,
    min_score: float | None = None,
) -> dict[str, Any]:
    """The same report as `Answerer.evaluate`. It needs no model and no images.

    `predictions` is a file or rows, and `columns` maps our column names to theirs. `report` names an HTML
    page to write. An answer whose score is below `min_score` counts as an abstention.
    """
    data = Data.of(data)
    records = check_evaluation(data, metric, report, min_score)
    file = Path(predictions) if isinstance(predictions, str | os.PathLike) else None
    in_one_table = _same_content(data.file, file) if file else predictions is data.path
    given = read_predictions(file or predictions, columns, data.encoding if in_one_table else None)
    if in_one_table:
        _refuse_own_answers(data, given)
    rows = (
        given.rows if in_one_table and len(given.rows) == len(records) else match_predictions(records, given)
    )
    if min_score is not None:
        _require_scores(rows, given.name)
    return evaluate_answers(
        records,
        spelt_out(records, [row.answer for row in rows]),
        [row.score for row in rows],
        metric=metric,
        min_score=min_score,
        report=report,
        title=" on ".join(path.name for path in (file, data.file) if path) or "Predictions",
    )


def check_evaluation(
    data: Data, metric: str | None, report: PathLike | None = None, min_score: float | None = None
) -> list[Record]:
    """Refuses bad options and rows before the work of answering, and returns the rows."""
    if report is not None:
        check_page_output(Path(report))
    check_min_score(min_score)
    records = data.records(need_answers=True)
    choose_metric(records, metric)
    return records


def evaluate_answers(
    records: Sequence[Record],
    answers: Sequence[str | None],
    confidences: Sequence[float | None] | None = None,
    *,
    metric: str | None = None,
    min_score: float | None = None,
    report: PathLike | None = None,
    title: str = "Evaluation",
    on_blip: bool = False,
    untrained: Sequence[str] | None = None,
    train: Sequence[Record] = (),
) -> dict[str, Any]:
    """The report of `score`, with `baselines` and `warnings`. Writes the page that `report` names."""
    if min_score is not None and confidences is not None:
        pairs = zip(answers, confidences, strict=True)
        answers = [answer if reaches(confidence, min_score) else None for answer, confidence in pairs]
    scored = score(records, answers, metric, on_blip=on_blip)
    result: dict[str, Any] = scored.report | _calibration(answers, confidences, scored.scores)
    if min_score is not None and "coverage" not in result:
        result |= {"coverage": 100.0, "accuracy_answered": result["accuracy"]}
    if report is None:
        baselines = compare_with_baselines(
            records, answers, result["metric"], untrained=untrained, train=train
        )
    else:
        from lavis_hybridprompt.reports.report_page import write_report  # loads matplotlib

        baselines = write_report(
            Path(report),
            records,
            answers,
            confidences,
            result["metric"],
            title=title,
            untrained=untrained,
            train=train,
        )
    result |= {"baselines": baselines.accuracies, "warnings": baselines.warnings}
    return with_lavis_accuracy(result, records, answers)


def _calibration(
    answers: Sequence[str | None], confidences: Sequence[float | None] | None, credits: Sequence[float]
) -> dict[str, float]:
    """Over the answered questions, if each of them has a confidence."""
    answered = [place for place, answer in enumerate(answers) if answer is not None]
    known = [value for place in answered if confidences and (value := confidences[place]) is not None]
    if not known or len(known) < len(answered):
        return {}
    return {"calibration_error": calibration_error(known, [credits[place] for place in answered])}


def with_lavis_accuracy(
    report: dict[str, Any], records: Sequence[Record], predictions: Sequence[str | None]
) -> dict[str, Any]:
    """A report of the VQA accuracy gains the figure of LAVIS's own scorer, or a note on how to get it."""
    if report["metric"] != "vqa_accuracy" or any(record.weights for record in records):
        return report
    if lacking := load_plugin():
        return report | {"lavis_accuracy": None, "lavis_note": f"lavis_accuracy needs {lacking}"}

    from lavis_hybridprompt.plugin.evaluator import lavis_accuracy

    return report | {"lavis_accuracy": lavis_accuracy(records, predictions)}


def _same_content(one: Path | None, other: Path) -> bool:
    return bool(one and other.exists() and (one.samefile(other) or filecmp.cmp(one, other, shallow=False)))


def _refuse_own_answers(data: Data, predictions: Predictions) -> None:
    truth = [data.columns["answer"]] if "answer" in data.columns else COLUMNS["answer"]
    if not data.annotations and fold(predictions.answer_column) in map(fold, truth):
        raise InputError(
            f"{predictions.name}: these are the right answers themselves, which would score 100. Give a "
            f"model's predictions; if they are in another column, use {NAME_THE_COLUMN.format('answer')}"
        )


def _require_scores(rows: Sequence[Prediction], name: str) -> None:
    for row in rows:
        if row.answer is not None and row.score is None:
            raise InputError(
                f"{name}, row {row.row}: min-score needs a score from 0 to 1. Predict with --top-k 1, "
                f"or name the column with {NAME_THE_COLUMN.format('score')}"
            )
