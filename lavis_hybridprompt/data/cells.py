"""One value of a row as text, an id or a question. Errors give the cause; callers add the place."""

import math
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from lavis_hybridprompt.data.json_rows import DecimalText
from lavis_hybridprompt.data.records import QuestionId
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError

MAX_QUESTION_CHARS = 20_000
MAX_TEXT_CHARS = 2_000
MAX_ANSWERS = 1_000

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""What a spreadsheet would run. Leading apostrophes match too, so that adding one can always be undone."""


@dataclass(frozen=True)
class Unreadable:
    """A value that its file cannot give rightly. It is a fault only in a column that is read."""

    cause: str


def as_cell(value: Any) -> object:
    """A Python value as JSON's decoder would give it. Images, and anything else unknown, stay as they are."""
    if isinstance(value, np.generic):  # By way of text, since float32's 0.1 is not float's.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if value is None or isinstance(value, str | int | bytes):
        return value
    if isinstance(value, float):  # A column of integers with gaps becomes floats.
        return DecimalText(repr(value).removesuffix(".0")) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return tuple((str(key), as_cell(member)) for key, member in value.items())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return list(map(as_cell, value))
    if isinstance(value, Set):
        return list(map(as_cell, sorted(value, key=str)))
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas's gaps
        return None
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value) if isinstance(value, PurePath | Decimal | date | time | UUID) else value


def as_text(value: object, what: str, limit: int = MAX_TEXT_CHARS) -> str:
    """The value as the file spells it; "" for no value."""
    if not isinstance(value, str):
        if value is None:
            return ""
        if isinstance(value, Unreadable):
            raise InputError(f"the {what} {value.cause}")
        if not isinstance(value, int):
            kind = "a list or an object" if isinstance(value, list | tuple) else type(value).__name__
            raise InputError(f"the {what} must be text, not {kind}")
        value = str(value).lower()
    if len(value) > limit:
        raise InputError(f"the {what} has {len(value):,} characters; the limit is {limit:,}")
    if not value.isprintable() and _NOT_TEXT.search(value):
        raise InputError(f"the {what} {brief(value)} holds a NUL or half of a Unicode pair")
    return value


def as_id(value: object, *, delimited: bool) -> QuestionId | None:
    """JSON's ids keep their type. A CSV cell is an integer only if that loses nothing, so 007 stays text."""
    if type(value) is int:
        return value
    if delimited and type(value) is str and _PLAIN_INTEGER.fullmatch(value):
        return int(value)
    text = as_text(value, "question_id").strip()
    if isinstance(value, DecimalText):  # Data frames write 12.0 when a column has gaps.
        text = text.removesuffix(".0")
    elif not delimited:
        return text or None
    return int(text) if _PLAIN_INTEGER.fullmatch(text) else text or None


def as_prose(value: object, what: str, limit: int = MAX_TEXT_CHARS) -> str:
    """Text without the differences that nobody can see: outer and no-break spaces, Windows line ends."""
    return as_text(value, what, limit).strip().replace("\xa0", " ").replace("\r\n", "\n")


def as_label(value: object, what: str) -> str:
    """Short text that many rows repeat, held in memory once."""
    return _shared_text(value, what) if isinstance(value, str) else as_text(value, what)


@lru_cache(maxsize=1 << 16)
def _shared_text(text: str, what: str) -> str:
    return as_prose(text, what)


def unguarded(cell: object) -> object:
    """A sheet's cell without the apostrophe that kept a spreadsheet from running it."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and FORMULA.match(cell, 1) else cell


def as_question(value: Any) -> str:
    """Without the image token of another model's prompt."""
    plain = type(value) is str and value[-1:] == "?" and value[0] not in " <" and value.isprintable()
    if plain and len(value) <= MAX_QUESTION_CHARS:
        return value
    question = as_prose(value, "question", MAX_QUESTION_CHARS)
    if not question:
        raise InputError("the question is empty")
    return question.removeprefix("<image>").removesuffix("<image>").strip() or question
