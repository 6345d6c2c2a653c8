"""Named columns out of any supported file. Questions, annotations and predictions all come through here."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data.csv_rows import read_csv_rows
from lavis_hybridprompt.data.json_rows import read_json_lines, read_json_rows
from lavis_hybridprompt.data.text_files import Row, brief
from lavis_hybridprompt.errors import InputError

DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")

Source = Path | Iterable[Any]
"""A file, a folder as Hugging Face's `datasets` writes it, or rows: dicts, a DataFrame or a Dataset."""

_NAME_GAPS = re.compile(r"[\s_-]+")


class MissingColumnError(InputError):
    def __init__(self, path: Path, row: int, column: str, spelling: str, present: Sequence[str]) -> None:
        self.column = column
        place = path if is_delimited(path) else f"{path}, row {row}"
        listed = ", ".join(brief(name) for name in present[:30] if name) or "none"
        super().__init__(f"{place}: no '{spelling}' column; the columns are {listed}")


def is_delimited(path: Path) -> bool:
    """Whether the file is of a kind in which every value is text."""
    return path.suffix.lower() in DELIMITED_SUFFIXES


def read_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    required: Collection[str],
    expected: Collection[str] = (),
) -> Iterator[tuple[int, list[object]]]:
    """Each row's number and its values in the order of `columns`, with None for a column that it lacks.

    `columns` gives the names that each column may have in the file, best first. Every row must have the
    `required` columns, and at least one row the `expected` ones.
    """
    layouts: dict[tuple[str, ...], list[int | None]] = {}
    for number, names, values in _read_rows(path, columns):
        places = layouts.get(names)
        if places is None:
            if not names:
                continue
            found = {column: _locate(path, names, spellings) for column, spellings in columns.items()}
            for column in required:
                if found[column] is None:
                    raise MissingColumnError(path, number, column, columns[column][0], names)
            expected = [column for column in expected if found[column] is None]
            places = layouts[names] = list(found.values())
        yield number, [None if place is None else values[place] for place in places]
    if not layouts:
        raise InputError(f"{path}: no rows; it needs the columns {', '.join(required)} and at least one row")
    for column in expected:
        raise MissingColumnError(path, number, column, columns[column][0], names)


def column_names(path: Path, likely: Sequence[str]) -> tuple[str, ...]:
    """Those of the first row. `likely` names help to find a header."""
    return next((names for _, names, _ in _read_rows(path, {"": likely})), ())


def _read_rows(path: Path, columns: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_json_rows(path)
    if suffix in (".jsonl", ".ndjson"):
        return read_json_lines(path)
    if is_delimited(path):
        known = {_fold(spelling) for spellings in columns.values() for spelling in spellings}
        return read_csv_rows(path, lambda cells: len(known.intersection(map(_fold, cells))))
    raise InputError(f"{path}: give a .csv, .tsv, .json or .jsonl file (save a spreadsheet as 'CSV UTF-8')")


def _locate(path: Path, names: Sequence[str], spellings: Sequence[str]) -> int | None:
    for spelling in spellings:
        places = [index for index, name in enumerate(names) if _fold(name) == _fold(spelling)]
        if len(places) > 1:
            raise InputError(f"{path}: {len(places)} columns are named '{spelling}'; rename or remove one")
        if places:
            return places[0]
    return None


def _fold(name: str) -> str:
    """`Question ID`, `question_id` and `questionId` are one name."""
    return _NAME_GAPS.sub("", name).casefold()
