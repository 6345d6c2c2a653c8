"""What a run tells of its answers: scores in the log, prediction files, curves and the report page."""

import logging
from collections.abc import Sequence

from lavis_hybridprompt.answering.mix import Answer
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.files import write_json
from lavis_hybridprompt.metrics import choose_metric
from lavis_hybridprompt.reports.curves import draw_curves
from lavis_hybridprompt.reports.report_page import write_report
from lavis_hybridprompt.store.model_folder import read_json
from lavis_hybridprompt.store.run_folder import Entry
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.processes import from_main

logger = logging.getLogger(__name__)


def scored(job: Job, split: str, answers: Sequence[Answer], when: str) -> Entry:
    """Write the split's answers as LAVIS and EvalAI take them, and report on them if it has references."""
    records, texts = job.data.splits[split], [answer for answer, _ in answers]

    def write_and_score() -> Entry:
        path = job.folder.results / f"{split}_vqa_result.json"
        pairs = zip(records, texts, strict=True)
        write_predictions(
            path, (prediction_row(record, text, evalai=record.has_id) for record, text in pairs)
        )
        report = job.task.report(job.model, records, texts, job.run.metric) if records[0].answers else {}
        return {**report, "predictions": str(path)}

    report = from_main(write_and_score)
    if "accuracy" in report:
        note, (low, high) = f" {report['note']}" if "note" in report else "", report["interval"]
        message = "%s, %s: %s %.2f (%.1f to %.1f).%s"
        logger.info(message, split, when, report["metric"], report["accuracy"], low, high, note)
    return report


def keep_answers(job: Job, name: str, answers: Sequence[Answer]) -> None:
    write_json(job.folder.results / f"{name}_scores.json", answers)


def draw(job: Job) -> None:
    draw_curves(job.folder.entries(), job.folder.curves)


def write_page(job: Job, name: str, train: Sequence[Record]) -> Entry:
    """From the answers that `keep_answers` was given under that name. Returns what it adds to the metrics."""
    own, before = (job.folder.results / f"{kept}_scores.json" for kept in (name, "before"))
    if not own.exists():  # an earlier release kept none
        return {}
    records, (answers, confidences) = job.data.splits["val"], zip(*read_json(own), strict=True)
    untrained = (
        [answer for answer, _ in read_json(before)] if before.exists() and job.model.has_decoder else None
    )
    metric = choose_metric(records, job.run.metric)
    title = f"{job.recipe.name} on its validation rows"
    baselines = write_report(
        job.folder.report,
        records,
        answers,
        confidences,
        metric,
        title=title,
        untrained=untrained,
        train=train,
    )
    return {"baselines": baselines.accuracies, "warnings": baselines.warnings}
