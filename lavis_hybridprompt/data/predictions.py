"""Prediction files: writing them, reading them back, and checking them against their questions."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from lavis_hybridprompt.data.cells import as_id, as_text
from lavis_hybridprompt.data.official import official_split
from lavis_hybridprompt.data.records import QuestionId, Record
from lavis_hybridprompt.data.tables import column_names, is_delimited, read_table
from lavis_hybridprompt.data.text_files import brief, row_error
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import atomic_path

_NEEDED = ("question_id", "answer")
# What a spreadsheet would run. Leading apostrophes match too, so that adding one can always be undone.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")


def check_prediction_path(path: Path) -> None:
    """Refuse a path that cannot take predictions, before the work of making them."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: the name must end in one of {', '.join(_WRITERS)}")
    check_writable(path)


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: this is a folder; name a file")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{path}: {nearest} is not a folder that can be written to")


def holds_predictions(path: Path) -> bool:
    """Whether the file has only the columns that we write. Any other one may be someone's data."""
    try:
        names = set(column_names(path, _NEEDED))
    except InputError:
        return False
    return set(_NEEDED) <= names <= {*_NEEDED, "score", "answers"}


def write_predictions(path: Path, rows: Iterable[Mapping[str, object]]) -> int:
    """Write rows as they come and return their number. The file appears only once it is complete."""
    check_prediction_path(path)
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        return _WRITERS[path.suffix.lower()](file, rows)


def read_predictions(path: Path) -> dict[QuestionId, str]:
    columns = {name: [name] for name in _NEEDED}
    delimited = is_delimited(path)
    predictions: dict[QuestionId, str] = {}
    row_of_id: dict[str, int] = {}
    for row, cells in read_table(path, columns, required=columns):
        id_cell, answer = (_restore(str(cell)) for cell in cells) if delimited else cells
        try:
            question_id = as_id(id_cell, delimited=delimited)
            if question_id is None:
                raise InputError("the question_id is empty")
            if (first := row_of_id.setdefault(str(question_id), row)) != row:
                raise InputError(f"question_id {brief(question_id)} is also on row {first}")
            if answer is None:
                raise InputError("the answer is null")
            predictions[question_id] = as_text(answer, "answer")
        except InputError as error:
            raise row_error(path, row, error) from None
    return predictions


def match_predictions(
    records: Sequence[Record], predictions: Mapping[QuestionId, str], source: Path
) -> list[str]:
    """Each record's predicted answer. `source` names the predictions in errors."""
    return answers_in_order([record.question_id for record in records], predictions, str(source))


def answers_in_order(
    ids: Sequence[QuestionId], predictions: Mapping[QuestionId, str], context: str
) -> list[str]:
    """Ids are compared as text, because a CSV file cannot tell 12 from "12"."""
    answers = {str(question_id): answer for question_id, answer in predictions.items()}
    wanted = list(map(str, ids))
    _require_same_ids(wanted, answers, context)
    return [answers[question_id] for question_id in wanted]


def check_submission(ids: Sequence[QuestionId], questions: Path) -> None:
    """Refuse what EvalAI would: anything but one integer id for each question of the official file."""
    if (official_split(questions) or "").startswith("test-dev") or "test-dev" in questions.name:
        raise InputError(
            f"{questions}: EvalAI needs answers to all test questions, even for a test-dev score; "
            "use v2_OpenEnded_mscoco_test2015_questions.json"
        )
    for question_id, uses in Counter(ids).items():
        if type(question_id) is not int:
            raise InputError(f"EvalAI needs integer question ids, not {brief(question_id)}")
        if uses > 1:
            raise InputError(f"EvalAI needs one answer a question, but id {question_id} has {uses}")
    rows = read_table(questions, {"question_id": ["question_id"]}, required=["question_id"])
    wanted = [str(question_id) for _, (question_id,) in rows]
    _require_same_ids(wanted, list(map(str, ids)), f"EvalAI needs exactly the questions of {questions}")


def _require_same_ids(wanted: Collection[str], given: Collection[str], context: str) -> None:
    wanted_set, given_set = set(wanted), set(given)
    faults = []
    if missing := [question_id for question_id in wanted if question_id not in given_set]:
        faults.append(
            f"answers are missing for {len(missing):,} of {len(wanted):,} questions {_some(missing)}"
        )
    if unknown := [question_id for question_id in given if question_id not in wanted_set]:
        faults.append(f"{len(unknown):,} of {len(given):,} answers have an unknown id {_some(unknown)}")
    if faults:
        raise InputError(f"{context}: {'; '.join(faults)}")


def _some(ids: Sequence[str]) -> str:
    return f"(question_id {', '.join(ids[:3])}{', ...' if len(ids) > 3 else ''})"


def _write_json(file: TextIO, rows: Iterable[Mapping[str, object]]) -> int:
    count = 0
    file.write("[")
    for count, row in enumerate(rows, 1):
        file.write((",\n" if count > 1 else "\n") + json.dumps(dict(row), ensure_ascii=False))
    file.write("\n]\n")
    return count


def _write_json_lines(file: TextIO, rows: Iterable[Mapping[str, object]]) -> int:
    count = 0
    for row in rows:
        file.write(json.dumps(dict(row), ensure_ascii=False) + "\n")
        count += 1
    return count


def _write_csv(file: TextIO, rows: Iterable[Mapping[str, object]]) -> int:
    count = 0
    for count, row in enumerate(rows, 1):
        if count == 1:
            # All text is quoted, so that it survives a reader that splits on semicolons or trims spaces.
            writer = csv.DictWriter(file, list(row), quoting=csv.QUOTE_NONNUMERIC)
            file.write(",".join(row) + "\r\n")
        writer.writerow({name: _neutralise(value) for name, value in row.items()})
    return count


def _neutralise(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _restore(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


_WRITERS = {".json": _write_json, ".jsonl": _write_json_lines, ".csv": _write_csv}
