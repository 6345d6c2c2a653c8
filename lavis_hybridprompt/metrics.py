"""Accuracy: the official VQA metric for ten answers, normalised exact match for fewer."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean, median_high
from types import SimpleNamespace
from typing import Any

from lavis.common.vqa_tools.vqa_eval import VQAEval

from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.reports.intervals import mean_interval
from lavis_hybridprompt.text import answer_key
from lavis_hybridprompt.training.labels import topic_of

_ANNOTATORS = 10
_FEWEST_FOR_FULL_MARKS = 4
_SIGNS = re.compile(r"(?<![\w+-])-(?=\.?\d)|(?<=\w)[+-]+(?![\w+-])|[<>]=?")
_SEEN_BY_BLIP = re.compile(r"COCO_(train|val)2014_")


class OfficialVQAEval(VQAEval):
    """LAVIS's evaluator with the official script's rule on when to normalise."""

    def __init__(self) -> None:
        super().__init__(n=10)
        self.processPunctuation: Callable[[str], str] = lru_cache(maxsize=1 << 18)(super().processPunctuation)
        self.processDigitArticle: Callable[[str], str] = lru_cache(maxsize=1 << 18)(
            super().processDigitArticle
        )

    def normalise(self, answer: str) -> str:
        return self.processDigitArticle(self.processPunctuation(answer))

    def official_score(self, prediction: str, references: Sequence[str]) -> float:
        """The mean, leaving out each annotator in turn, of min(1, matches / 3)."""
        texts = list(map(_one_line, (prediction, *references)))
        if len(set(texts[1:])) > 1:
            texts = list(map(self.normalise, texts))
        matches, total = texts.count(texts[0]) - 1, len(references)
        return (matches * min(3, matches - 1) + (total - matches) * min(3, matches)) / (3 * total)

    def exact_match(self, prediction: str, references: Sequence[str]) -> float:
        return float(self._match_key(prediction) in map(self._match_key, references))

    def _match_key(self, answer: str) -> tuple[str, list[str]]:
        """VQA's normalisation, but it may not erase an answer ("A") or a sign ("-5", "B+", "<2")."""
        key = answer_key(answer)
        return self.normalise(key) or key.rstrip("."), _SIGNS.findall(key)

    def stock_accuracy(self, predictions: Sequence[str], records: Sequence[Record]) -> float:
        """What LAVIS's unchanged `evaluate` reports. It is slow, so it sees one question of each kind."""
        kinds = [self._stock_kind(p, r.answers) for p, r in zip(predictions, records, strict=True)]
        examples = {kind: place for place, kind in enumerate(kinds)}
        self.vqaRes = SimpleNamespace(qa={kind: {"answer": predictions[i]} for kind, i in examples.items()})
        self.vqa = SimpleNamespace(qa={kind: _annotation(records[i].answers) for kind, i in examples.items()})
        with redirect_stdout(io.StringIO()):
            self.evaluate(list(examples))
        return fmean(self.evalQA[kind] for kind in kinds)

    def _stock_kind(self, prediction: str, references: Sequence[str]) -> tuple[int, int]:
        """How many references match by LAVIS's rule, and of how many. Its score depends on nothing else."""
        if len(set(references)) > 1:
            references = list(map(self.processPunctuation, references))
        return references.count(self.normalise(_one_line(prediction))), len(references)


def _one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


def _annotation(references: Sequence[str]) -> dict[str, Any]:
    answers = [{"answer_id": number, "answer": answer} for number, answer in enumerate(references)]
    return {"question_type": "", "answer_type": "", "answers": answers}


def choose_metric(records: Sequence[Record]) -> str:
    """Refuses rows that cannot be scored, so call it before the work."""
    official = median_high(len(record.answers) for record in records) >= _ANNOTATORS
    for record in records:
        if not record.answers:
            raise InputError(f"{record.where}: there is no answer to score against")
        if official and len(record.answers) < _FEWEST_FOR_FULL_MARKS:
            raise InputError(
                f"{record.where}: {len(record.answers)} answers, where most rows have ten; "
                f"the VQA accuracy needs at least {_FEWEST_FOR_FULL_MARKS}"
            )
    return "vqa_accuracy" if official else "exact_match"


@dataclass(frozen=True)
class Scored:
    scores: list[float]
    """For each question, from 0 to 1."""
    report: dict[str, Any]


def score(
    records: Sequence[Record], predictions: Sequence[str], model: ModelSettings | None = None
) -> Scored:
    metric, evaluator = choose_metric(records), OfficialVQAEval()
    rule = evaluator.official_score if metric == "vqa_accuracy" else evaluator.exact_match
    scores = [
        rule(prediction, record.answers) for prediction, record in zip(predictions, records, strict=True)
    ]
    report: dict[str, Any] = {
        "accuracy": 100 * fmean(scores),
        "metric": metric,
        "interval": list(mean_interval(scores, [record.image for record in records])),
        "questions": len(records),
        "counts": {},
    }
    topics = Topics.builtin()
    groupings: dict[str, Callable[[Record], str]] = {
        "by_type": lambda record: (
            record.answer_type or _answer_type(evaluator.normalise(majority_answer(record)))
        ),
        "by_topic": lambda record: topic_of(record, topics),
    }
    for name, group_of in groupings.items():
        groups = defaultdict(list)
        for record, value in zip(records, scores, strict=True):
            groups[group_of(record)].append(value)
        report[name] = {group: 100 * fmean(groups[group]) for group in sorted(groups)}
        report["counts"][name] = {group: len(groups[group]) for group in sorted(groups)}
    if metric == "vqa_accuracy":
        report["lavis_accuracy"] = evaluator.stock_accuracy(predictions, records)
        if model and _has_seen(model, records):
            report["seen"] = True
            report["note"] = "Seen data: BLIP-VQA was trained on VQA v2's training and validation sets."
    return Scored(scores, report)


def _has_seen(model: ModelSettings, records: Sequence[Record]) -> bool:
    """Judged by the backbone, because a local copy of BLIP-VQA's weights may have any name."""
    on_blip = model.backbone == "blip" and model.arch != "lavis"
    return on_blip and any(_SEEN_BY_BLIP.match(Path(record.image).name) for record in records)


def _answer_type(normalised: str) -> str:
    if normalised in ("yes", "no"):
        return "yes/no"
    return "number" if normalised.replace(".", "", 1).isdigit() else "other"
