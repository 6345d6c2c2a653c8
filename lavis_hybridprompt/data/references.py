"""A row's answers: one, one for each annotator, or several with weights."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from lavis_hybridprompt.data.cells import MAX_ANSWERS, as_label
from lavis_hybridprompt.data.json_rows import DecimalText
from lavis_hybridprompt.data.printed import unprinted
from lavis_hybridprompt.data.records import Weights
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError

References = tuple[tuple[str, ...], Weights]

_ANNOTATORS = 10
_VOTES_FOR_FULL_MARKS = 3
_ANSWER_KEYS = ("answer", "answers", "text", "label", "labels", "ids")
_WEIGHT_KEYS = ("weight", "weights", "score", "scores")
_COORDINATE = re.compile(r"[xy](_?(min|max|\d))?|[wh]|width|height|left|top|right|bottom")
_NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?")
_BARE_LIST = re.compile(r"\[([^\[\]]+)\]")


def as_references(value: Any, *, plural: bool) -> References:
    """The answers, with repeats, and their weights if they have any.

    `plural` says that the column's name promises a list, as `answers` does.
    """
    if isinstance(value, str):
        return (_in_repeated_text if len(value) < 200 else _in_text)(value, plural)
    if type(value) is tuple:
        return _in_object(dict(value))
    entries = value if type(value) is list else [value]
    if len(entries) > MAX_ANSWERS:
        raise InputError(f"{len(entries):,} answers; the limit is {MAX_ANSWERS:,}")
    if not entries:
        return (), ()
    kind = type(entries[0])
    if kind is tuple and set(map(type, entries)) == {tuple}:
        return _in_objects(list(map(dict, entries)))
    if kind is list and all(map(_is_weighted_pair, entries)):
        return _weighted(entries)
    answers = _plain(entries)
    if kind is not str and not plural and all(map(_is_number, entries)) and not _are_votes(answers, fewest=1):
        raise _ambiguous(f"[{', '.join(answers)}]")
    return answers, ()


def _in_text(text: str, plural: bool) -> References:
    value = unprinted(text, "answers")
    if not isinstance(value, str):
        return as_references(value, plural=plural)
    return _in_brackets(as_label(value, "answer"), plural) if value else (), ()


_in_repeated_text = lru_cache(maxsize=1 << 14)(_in_text)


def _plain(entries: Sequence[object]) -> tuple[str, ...]:
    try:
        return tuple(filter(None, map(_single, entries)))
    except (_NestedError, TypeError):  # A list is not hashable.
        nested = [as_references(entry, plural=False) if _is_printed(entry) else None for entry in entries]
    answers: list[str] = []
    for entry, inner in zip(entries, nested, strict=True):
        answers += inner[0] if inner else [as_label(entry, "answer")]
    if len(answers) > MAX_ANSWERS:
        raise InputError(f"{len(answers):,} answers; the limit is {MAX_ANSWERS:,}")
    return tuple(filter(None, answers))


class _NestedError(Exception):
    pass


@lru_cache(maxsize=1 << 16, typed=True)
def _single(entry: object) -> str:
    if _is_printed(entry):
        raise _NestedError
    return as_label(entry, "answer")


def _is_printed(entry: object) -> bool:
    """Within a list, text that does not spell a list or an object well is an answer, however odd."""
    if not isinstance(entry, str):
        return False
    try:
        inner = unprinted(entry, "answers")
    except InputError:
        return False
    return bool(inner) and not isinstance(inner, str)


def _in_brackets(text: str, plural: bool) -> tuple[str, ...]:
    """Bare words or numbers in brackets are one answer, such as a box, unless they look like votes."""
    inside = _BARE_LIST.fullmatch(text)
    if not inside:
        return (text,)
    items = inside[1].split()
    if not all(map(_NUMBER.fullmatch, items)):
        items = [item.strip() for item in inside[1].split(",")]
    counts = all(map(_NUMBER.fullmatch, items))
    if all(items) and _are_votes(items, fewest=1 if plural and counts else 2 if plural else 3):
        return _plain(items)
    if plural and len(items) > 1:
        raise _ambiguous(text)
    return (text,)


def _are_votes(items: Sequence[str], fewest: int) -> bool:
    """Annotators mostly agree, which the corners of a box and the years of a chart do not."""
    most = max(Counter(items).values(), default=0)
    return len(items) >= fewest and (2 * most > len(items) or (len(items) == _ANNOTATORS and most > 1))


def _ambiguous(text: str) -> InputError:
    return InputError(
        f"{brief(text)} may be one answer or several; "
        'write ["[1, 2]"] for one answer in brackets, or ["1", "2"] for several'
    )


def _in_object(members: dict[str, Any]) -> References:
    """{"answer": ...}, parallel lists of answers and weights, or a map from answers to weights."""
    # Parquet gives every row the keys of all.
    members = {key: value for key, value in members.items() if value is not None}
    numeric = all(map(_is_number, members.values()))
    if numeric and "answer" not in members and not all(map(_COORDINATE.fullmatch, members or [""])):
        return _weighted(list(members.items()))
    answers, weights = _first(members, _ANSWER_KEYS), _first(members, _WEIGHT_KEYS)
    if type(answers) is not list:
        return _in_objects([members])
    if type(weights) is not list:
        return as_references(answers, plural=True)
    if len(answers) != len(weights):
        raise InputError(f"{len(answers):,} answers have {len(weights):,} weights")
    return _weighted(list(zip(answers, weights, strict=True)))


def _in_objects(objects: Sequence[dict[str, Any]]) -> References:
    """The official files wrap each annotator's answer in an object."""
    key = "answer" if "answer" in objects[0] else next((k for k in _ANSWER_KEYS if k in objects[0]), "answer")
    try:
        answers = [members[key] for members in objects]
    except KeyError:
        raise InputError(
            'an answer that is an object needs the key "answer", or weights as in {"yes": 1, "no": 0.3}'
        ) from None
    if objects[0].keys().isdisjoint(_WEIGHT_KEYS):
        return _plain(answers), ()
    return _weighted([(members[key], _first(members, _WEIGHT_KEYS)) for members in objects])


def _weighted(pairs: Sequence[Sequence[Any]]) -> References:
    """Weights also become repeats, three for full marks as in VQA, with the best answer first."""
    if len(pairs) > MAX_ANSWERS:
        raise InputError(f"{len(pairs):,} answers; the limit is {MAX_ANSWERS:,}")
    for answer, weight in pairs:
        if not _is_number(weight):
            raise InputError(f"the weight of {brief(answer)} is not a number")
    weights = [(as_label(answer, "answer"), float(str(weight))) for answer, weight in pairs]
    if (
        all(weight > 0 and weight.is_integer() for _, weight in weights)
        and sum(w for _, w in weights) == _ANNOTATORS
    ):
        return tuple(answer for answer, votes in weights for _ in range(int(votes)) if answer), ()
    for answer, weight in weights:
        if not 0 <= weight <= 1:
            raise InputError(
                f"the answer is an object that gives {brief(answer)} the value {weight:g}; "
                "weights run from 0 to 1, or count the votes of ten annotators"
            )
    ranked = sorted((pair for pair in weights if all(pair)), key=lambda pair: -pair[1])
    repeats = (answer for answer, weight in ranked for _ in range(round(_VOTES_FOR_FULL_MARKS * weight) or 1))
    return tuple(repeats), tuple(ranked)


def _is_number(value: object) -> bool:
    return type(value) in (int, DecimalText)


def _is_weighted_pair(pair: object) -> bool:
    return type(pair) is list and len(pair) == 2 and type(pair[0]) is str and _is_number(pair[1])


def _first(members: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((members[key] for key in keys if key in members), None)
