"""The report page's list of questions, packed for its script, within the page's size limit."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.sheets import NEEDS_GUARD
from lavis_hybridprompt.reports.tables import questions_text
from lavis_hybridprompt.reports.thumbnails import make_thumbnails

MAX_BYTES = 27_000_000
MAX_TEXT_BYTES = 18_000_000
"""The share of the questions; thumbnails get what they leave."""
MAX_SHOWN_CHARS = 1_000
RESULTS = ("wrong", "partly right", "not answered", "right")
"""In the order in which the page lists them."""


class Outcome(NamedTuple):
    record: Record
    answer: str | None
    confidence: float | None
    credit: float
    """The metric's score, from 0 to 1. The page keeps the word "score" for the confidence, as commands do."""
    type: str
    topic: str

    @property
    def result(self) -> str:
        if self.answer is None:
            return "not answered"
        return "right" if self.credit == 1 else "partly right" if self.credit else "wrong"


def pack_questions(outcomes: Sequence[Outcome], confusions: Sequence[int | None]) -> tuple[str, list[str]]:
    """JSON that is safe inside a script element, and a sentence on each thing that it leaves out.

    `confusions` numbers the listed confusion that each outcome is a case of.
    """
    order = sorted(
        range(len(outcomes)),
        key=lambda p: (RESULTS.index(outcomes[p].result), -(outcomes[p].confidence or 0)),
    )
    texts = _Texts()
    images: dict[str, int] = {}
    rows, row_bytes = [], 0
    for place in order:
        if texts.size + row_bytes > MAX_TEXT_BYTES:
            break
        record, answer, confidence, credit, kind, topic = outcome = outcomes[place]
        right = majority_answer(record)
        references = dict(record.weights) or record.answers
        several = json.dumps(references, ensure_ascii=False) if len(set(references)) > 1 else None
        name = record.image_name or Path(record.image).name
        cells = (str(record.question_id), name, record.question, right, several, answer, kind, topic)
        row = [
            *map(texts.number, cells),
            outcome.result,
            None if confidence is None else round(confidence, 6),
            round(credit, 4),
            images.setdefault(record.image, len(images)),
            confusions[place],
            place,
        ]
        rows.append(row)
        row_bytes += len(repr(row))

    thumbnails = make_thumbnails(list(images), MAX_BYTES - texts.size - row_bytes)
    left_out = []
    if len(rows) < len(outcomes):
        left_out.append(
            f"The list and its CSV file hold the first {len(rows):,} of {questions_text(len(outcomes))}, "
            "mistakes first. The figures above count them all."
        )
    if texts.cut:
        left_out.append(f"Texts are cut after {MAX_SHOWN_CHARS:,} characters, also in the CSV file.")
    if thumbnails.unreadable:
        left_out.append(f"{thumbnails.unreadable:,} of {len(images):,} images were missing or unreadable.")
    if len(thumbnails.urls) + thumbnails.unreadable < len(images):
        left_out.append(
            f"To keep the page small and quick, {len(thumbnails.urls):,} of {len(images):,} images have a "
            "thumbnail, those of mistakes first."
        )
    data = {
        "texts": list(texts.numbers),
        "rows": rows,
        "thumbnails": {images[image]: url for image, url in thumbnails.urls.items()},
        "hasIds": any(outcome.record.has_id for outcome in outcomes),
        "formula": NEEDS_GUARD.pattern,
    }
    return _script_json(data), left_out


def clipped(text: str) -> str:
    return text if len(text) <= MAX_SHOWN_CHARS else f"{text[:MAX_SHOWN_CHARS]}…"


class _Texts:
    """Holds each text once, since questions and answers repeat."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.size = 0
        self.cut = False

    def number(self, text: str | None) -> int | None:
        if text is None:
            return None
        self.cut |= len(text) > MAX_SHOWN_CHARS
        text = clipped(text)
        if text not in self.numbers:
            self.numbers[text] = len(self.numbers)
            self.size += len(_script_json(text).encode()) + 1
        return self.numbers[text]


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def _script_json(value: Any) -> str:
    return _encode(value).replace("<", r"\u003c")
