"""Multiple-choice rows, whose answer is a choice's text, its letter or its place."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from string import ascii_lowercase

from lavis_hybridprompt.data.cells import MAX_ANSWERS, as_id, as_label
from lavis_hybridprompt.data.printed import unprinted
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.text_files import Faults, brief
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.text import answer_key

_LETTER = re.compile(r"\(?([a-z])[).]?")


def as_choices(value: object) -> tuple[str, ...]:
    """Blanks and repeats keep their places until `settle_choices`."""
    if isinstance(value, str):
        value = unprinted(value, "choices")
    if isinstance(value, str):
        text = value[1:-1] if value[:1] + value[-1:] == "[]" else value
        mark = next((mark for mark in ("\n", "|", ";", ", ") if mark in text), None)
        if text and not mark:
            raise InputError(f'cannot read the choices {brief(value)}; write them as a|b or ["a", "b"]')
        value = text.split(mark)
    if isinstance(value, tuple):  # {"A": ..., "B": ...}, or {"label": ["A", "B"], "text": [...]}
        members = dict(value)
        value = members.get("text", list(members.values()))
    entries = value if isinstance(value, list) else [value]
    if len(entries) > MAX_ANSWERS:
        raise InputError(f"{len(entries):,} choices; the limit is {MAX_ANSWERS:,}")
    choices = tuple(as_label(entry, "choice") for entry in entries)
    return choices if any(choices) else ()


def choice_at(index: object, choices: tuple[str, ...]) -> tuple[str, ...]:
    """The answer that a `choice_index` cell gives."""
    place = as_id(index, delimited=True)
    if place is None:
        return ()
    if not (isinstance(place, int) and 0 <= place < len(choices) and choices[place]):
        raise InputError(f"the choice_index {brief(place)} is none of {len(choices)} choices, counted from 0")
    return (choices[place],)


def settle_choices(records: list[Record], faults: Faults) -> None:
    """Turn each answer into its choice's text. The whole file says which kind they are, since `2` or `B`
    may be a choice too."""
    closed = {index: record for index, record in enumerate(records) if record.choices}
    answered = [record for record in closed.values() if len(record.answers) == 1]
    ways = [way for way in (_by_text, _by_letter, _by_place) if all(map(way, answered))]
    way: Callable[[Record], str] = ways[0] if ways else _by_text
    # Places that never reach 0 could as well count from 1.
    if way is _by_place and all(record.answers != ("0",) for record in answered):
        raise InputError(
            f"{answered[0].where}: the answers are numbers that may count the choices from 0 or from 1. "
            "Write each choice's text; or, if they count from 0, add --column choice_index=answer"
        )
    for index, record in closed.items():
        answers = (way(record),) if len(record.answers) == 1 else record.answers
        if not all(answers):
            faults.add(record.row, f"the answer {brief(record.answers[0])} is not among its choices")
        distinct: dict[str, str] = {}
        for choice in filter(None, record.choices):
            distinct.setdefault(answer_key(choice), choice)
        records[index] = replace(record, answers=answers, choices=tuple(distinct.values()))


def spelt_out(records: Sequence[Record], predictions: Sequence[str | None]) -> list[str | None]:
    """Other tools predict a choice's letter, which must become its text as the answers have."""
    guesses = {
        index: replace(record, answers=(prediction.strip(),))
        for index, (record, prediction) in enumerate(zip(records, predictions, strict=True))
        if record.choices and prediction
    }
    if all(_by_text(guess) or not _by_letter(guess) for guess in guesses.values()):
        return list(predictions)
    texts = {index: _by_letter(guess) for index, guess in guesses.items()}
    return [texts.get(index) or prediction for index, prediction in enumerate(predictions)]


def _by_text(record: Record) -> str:
    return record.answers[0] if answer_key(record.answers[0]) in map(answer_key, record.choices) else ""


def _by_letter(record: Record) -> str:
    letter = _LETTER.fullmatch(record.answers[0].lower())
    return dict(zip(ascii_lowercase, record.choices, strict=False)).get(letter[1], "") if letter else ""


def _by_place(record: Record) -> str:
    return {str(place): choice for place, choice in enumerate(record.choices)}.get(record.answers[0], "")
