"""One self-contained HTML page that shows how good a model is, and where it is wrong."""

import base64
import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.files import write_text
from lavis_hybridprompt.metrics.confidence import calibration_error, coverage_curve, widest_coverage
from lavis_hybridprompt.metrics.intervals import paired_difference
from lavis_hybridprompt.metrics.scoring import answer_type, score, topic_of
from lavis_hybridprompt.metrics.values import value_key
from lavis_hybridprompt.reports.accuracy import coverage_text
from lavis_hybridprompt.reports.baselines import BASELINE_NAMES, Baselines, compare_with_baselines
from lavis_hybridprompt.reports.pages import templates
from lavis_hybridprompt.reports.question_list import RESULTS, Outcome, clipped, pack_questions
from lavis_hybridprompt.reports.tables import interval_text, points_text, questions_text

TARGETS = (80, 90, 95)
MAX_CONFUSIONS = 12
MAX_GROUPS = 60
_CURVE_POINTS = 300


class Group(NamedTuple):
    name: str
    questions: int
    accuracy: float
    question_only: float


class Confusion(NamedTuple):
    right: str
    predicted: str
    questions: int


def write_report(
    path: Path,
    records: Sequence[Record],
    answers: Sequence[str | None],
    confidences: Sequence[float | None] | None,
    metric: str,
    *,
    title: str,
    untrained: Sequence[str] | None = None,
    train: Sequence[Record] = (),
) -> Baselines:
    """Returns the baselines that the page shows. An answer of None is an abstention."""
    scored = score(records, answers, metric)
    baselines = compare_with_baselines(records, answers, metric, untrained=untrained, train=train)
    given = [None] * len(records) if confidences is None else confidences
    known = [float(value) if value is not None and math.isfinite(value) else None for value in given]
    outcomes = [
        Outcome(record, answer, confidence, credit, answer_type(record), topic_of(record))
        for record, answer, confidence, credit in zip(records, answers, known, scored.scores, strict=True)
    ]
    confusions, cases = _confusions(outcomes)
    data, left_out = pack_questions(outcomes, cases)

    blind = baselines.scores["question_only"]
    groups = {
        "type": _groups(outcomes, blind, lambda outcome: outcome.type),
        "topic": _groups(outcomes, blind, lambda outcome: outcome.topic),
    }
    by_question = _groups(outcomes, blind, lambda outcome: outcome.record.question)
    if len(by_question) <= min(MAX_GROUPS, len(records) / 3):  # the same few questions of every image
        groups["question"] = by_question
    left_out += [
        f"The table by {name} shows the {MAX_GROUPS} largest of {len(rows):,} groups."
        for name, rows in groups.items()
        if len(rows) > MAX_GROUPS
    ]

    images = [record.image for record in records]
    environment = templates(
        points=points_text,
        interval=interval_text,
        questions=questions_text,
        coverage=coverage_text,
        count="{:,}".format,
    )
    script = environment.get_template("report.js").render()
    html = environment.get_template("report.html").render(
        title=title,
        report=scored.report,
        images=len(set(images)),
        warnings=baselines.warnings,
        baselines=[
            (BASELINE_NAMES[name], 100 * fmean(scores), *paired_difference(scored.scores, scores, images))
            for name, scores in baselines.scores.items()
        ],
        from_training=any(record.answers for record in train),
        coverage=_coverage(outcomes),
        groups={name: rows[:MAX_GROUPS] for name, rows in groups.items()},
        confusions=confusions,
        results=[result for result in RESULTS if any(outcome.result == result for outcome in outcomes)],
        left_out=left_out,
        data=data,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(path, html)
    return baselines


def _groups(
    outcomes: Sequence[Outcome], blind: Sequence[float], name_of: Callable[[Outcome], str]
) -> list[Group]:
    """Largest first."""
    members = defaultdict(list)
    for place, outcome in enumerate(outcomes):
        members[clipped(name_of(outcome))].append(place)
    groups = (
        Group(
            name,
            len(places),
            100 * fmean([outcomes[place].credit for place in places]),
            100 * fmean([blind[place] for place in places]),
        )
        for name, places in members.items()
    )
    return sorted(groups, key=lambda group: (-group.questions, group.accuracy, group.name))


def _confusions(outcomes: Sequence[Outcome]) -> tuple[list[Confusion], list[int | None]]:
    """The commonest, and the number of the one that each outcome is a case of."""
    spelling: dict[tuple[str, ...], str] = {}

    def spelt(answer: str) -> str:
        return spelling.setdefault(value_key(answer), clipped(answer))

    pairs = [
        (spelt(majority_answer(o.record)), spelt(o.answer or "")) if o.result == "wrong" else None
        for o in outcomes
    ]
    commonest = Counter(filter(None, pairs)).most_common(MAX_CONFUSIONS)
    numbers = {pair: number for number, (pair, _) in enumerate(commonest)}
    return [Confusion(*pair, count) for pair, count in commonest], [
        numbers.get(p) if p else None for p in pairs
    ]


def _coverage(outcomes: Sequence[Outcome]) -> dict[str, Any] | None:
    """Accuracy against coverage; None without confidences."""
    answered = [outcome for outcome in outcomes if outcome.answer is not None]
    confidences = [outcome.confidence for outcome in answered if outcome.confidence is not None]
    if len(confidences) < len(answered):
        return None
    credits = [outcome.credit for outcome in answered]
    curve = coverage_curve(confidences, credits)
    if not curve:
        return None
    return {
        "curve": [*curve[:: math.ceil(len(curve) / _CURVE_POINTS)], curve[-1]],
        "floor": min(60, 20 * int(min(point.accuracy for point in curve) // 20)),
        "targets": {target: widest_coverage(curve, target) for target in TARGETS},
        "calibration_error": 100 * calibration_error(confidences, credits),
    }
