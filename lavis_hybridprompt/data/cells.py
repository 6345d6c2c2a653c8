"""One value of a row as text, an id or answers. Errors give the cause; the caller adds the file and row."""

import ast
import math
import re
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from lavis_hybridprompt.data.json_rows import DECODER, DecimalText
from lavis_hybridprompt.data.records import QuestionId
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError

MAX_QUESTION_CHARS = 20_000
MAX_TEXT_CHARS = 2_000
MAX_ANSWERS = 1_000

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_LIST_START = re.compile(r"""\[\s*["'{\u201c\u2018]""")
# A list of strings as a data frame writes it. Checked first, because Python reads ['a' 'b'] as ['ab'].
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PYTHON_LIST = re.compile(rf"\[\s*{_STRING}(?:\s*,\s*{_STRING})*\s*\]")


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
        if not isinstance(value, int):
            raise InputError(f"the {what} must be text, not a list or an object")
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


def as_answers(value: object, *, delimited: bool) -> tuple[str, ...]:
    if delimited and isinstance(value, str) and value.startswith("["):
        value = _list_in_cell(value.rstrip())
    entries = value if isinstance(value, list) else [value]
    if len(entries) > MAX_ANSWERS:
        raise InputError(f"{len(entries):,} answers; the limit is {MAX_ANSWERS:,}")
    answers = [as_label(_answer_in(entry) if type(entry) is tuple else entry, "answer") for entry in entries]
    return tuple(filter(None, answers))


def _answer_in(members: tuple[tuple[str, object], ...]) -> object:
    """The official files wrap each annotator's answer in an object."""
    for key, value in members:
        if key == "answer":
            return value
    raise InputError('an answer that is an object needs the key "answer"')


def _list_in_cell(cell: str) -> object:
    """The list that a cell spells out, or the cell itself if it is only text in brackets."""
    with suppress(ValueError, RecursionError):
        return DECODER.decode(cell)
    if _PYTHON_LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(cell)
    if _LIST_START.match(cell):
        raise InputError(f'cannot read the answers {brief(cell)}; write a list as ["a", "b"]')
    return cell
