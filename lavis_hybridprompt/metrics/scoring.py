"""Scoring the answers to a set of questions: overall, by answer type and by topic."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median_high
from typing import Any

from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.metrics.intervals import mean_interval
from lavis_hybridprompt.metrics.matching import anls, as_number, exact_match, relaxed, set_match
from lavis_hybridprompt.metrics.values import value_key
from lavis_hybridprompt.metrics.vqa import vqa_accuracy
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.text import answer_key

METRICS: Mapping[str, Callable[[str, Sequence[str]], float]] = {
    rule.__name__: rule for rule in (exact_match, vqa_accuracy, anls, relaxed, set_match)
}
"""Each takes a prediction and a question's references, and gives a score from 0 to 1."""
YES_NO = "yes/no"

_ANNOTATORS = 10
_FEWEST_FOR_FULL_MARKS = 4
_SEEN_BY_BLIP = re.compile(r"COCO_(train|val)2014_")


@dataclass(frozen=True)
class Scored:
    scores: list[float]
    """For each question, from 0 to 1."""
    report: dict[str, Any]


def choose_metric(records: Sequence[Record], metric: str | None = None) -> str:
    """The named metric, else the one that suits the rows. Call it first: it refuses unscorable rows."""
    if metric is not None and metric not in METRICS:
        raise InputError(f"unknown metric '{metric}'; {did_you_mean(metric, METRICS)}")
    if not records:
        raise InputError("there are no questions to score")
    ten_answers = median_high(len(record.answers) for record in records) >= _ANNOTATORS
    metric = metric or ("vqa_accuracy" if ten_answers else "exact_match")
    for record in records:
        count = len(record.answers)
        if not count:
            raise InputError(f"{record.where}: there is no answer to score against")
        if metric == "vqa_accuracy" and count < _FEWEST_FOR_FULL_MARKS and not record.weights:
            raise InputError(
                f"{record.where}: {count} answer{'s' * (count > 1)}"
                f"{', where most rows have ten' * ten_answers}; the VQA accuracy needs at least "
                f"{_FEWEST_FOR_FULL_MARKS}. Use the metric exact_match to accept any one of a row's answers"
            )
    return metric


def score(
    records: Sequence[Record],
    predictions: Sequence[str | None],
    metric: str | None = None,
    *,
    on_blip: bool = False,
) -> Scored:
    """A prediction of None is an abstention, and scores 0. `on_blip` marks a model built on BLIP-VQA."""
    metric = choose_metric(records, metric)
    scores = question_scores(records, predictions, metric)
    report: dict[str, Any] = {
        "accuracy": 100 * fmean(scores),
        "metric": metric,
        "interval": list(mean_interval(scores, [record.image for record in records])),
        "questions": len(records),
        "counts": {},
    }
    answered = [value for value, answer in zip(scores, predictions, strict=True) if answer is not None]
    if len(answered) < len(records):
        report["coverage"] = 100 * len(answered) / len(records)
        report["accuracy_answered"] = 100 * fmean(answered) if answered else None
    for name, group_of in {"by_type": answer_type, "by_topic": topic_of}.items():
        groups = defaultdict(list)
        for record, value in zip(records, scores, strict=True):
            groups[group_of(record)].append(value)
        report[name] = {group: 100 * fmean(groups[group]) for group in sorted(groups)}
        report["counts"][name] = {group: len(groups[group]) for group in sorted(groups)}
    if on_blip and metric == "vqa_accuracy" and any(_SEEN_BY_BLIP.match(Path(r.image).name) for r in records):
        report["seen"] = True
        report["note"] = "Seen data: BLIP-VQA was trained on VQA v2's training and validation sets."
    return Scored(scores, report)


def score_answer(record: Record, prediction: str | None, metric: str) -> float:
    """From 0 to 1. Unlike the rules in `METRICS`, it heeds the weights that a file gives its answers."""
    if prediction is None:
        return 0.0
    if not record.weights:
        return METRICS[metric](prediction, record.answers)
    rule = exact_match if metric == "vqa_accuracy" else METRICS[metric]  # The weights are its scores already.
    return max(weight * rule(prediction, [answer]) for answer, weight in record.weights)


def question_scores(records: Sequence[Record], predictions: Sequence[str | None], metric: str) -> list[float]:
    return [score_answer(record, answer, metric) for record, answer in zip(records, predictions, strict=True)]


def answer_type(record: Record) -> str:
    if record.answer_type:
        return record.answer_type
    answer = majority_answer(record)
    if value_key(answer) in (("yes",), ("no",)):
        return YES_NO
    return "other" if as_number(answer) is None or answer_key(answer) == "none" else "number"


def topic_of(record: Record, topics: Topics | None = None) -> str:
    return record.topic or (topics or Topics.builtin()).label(record.question, majority_answer(record))
