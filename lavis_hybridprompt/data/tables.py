"""Named columns out of any supported source. Questions, annotations and predictions all come through here."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data import memory_rows
from lavis_hybridprompt.data.csv_rows import read_csv_rows
from lavis_hybridprompt.data.json_rows import read_json_lines, read_json_rows
from lavis_hybridprompt.data.parquet_rows import read_parquet_rows
from lavis_hybridprompt.data.text_files import MAX_COUNTED_FAULTS, Faults, Row, brief
from lavis_hybridprompt.data.workbook_rows import read_workbook_rows
from lavis_hybridprompt.errors import InputError

DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")

Source = Path | Iterable[Any]
"""A file, a folder as Hugging Face's `datasets` writes it, or rows: dicts, a DataFrame or a Dataset."""

_NAME_GAPS = re.compile(r"[\s_\ufeff-]+")
_SHARD_NUMBER = re.compile(r"-?\d+(-of-\d+.*)?$")


class MissingColumnError(InputError):
    def __init__(self, place: object, column: str, spelling: str, present: Sequence[str]) -> None:
        self.column = column
        self.present = present
        listed = ", ".join(brief(name) for name in present[:30] if name) or "none"
        super().__init__(f"{place}: no '{spelling}' column; the columns are {listed}")


def is_delimited(source: Source) -> bool:
    """Whether the source is of a kind in which every value is text: CSV, TSV or a workbook."""
    return isinstance(source, Path) and source.suffix.lower() in DELIMITED_SUFFIXES + WORKBOOK_SUFFIXES


def source_name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else memory_rows.NAME


@lru_cache(maxsize=1 << 10)
def fold(name: str) -> str:
    """`Question ID`, `question_id` and `questionId` are one name."""
    return _NAME_GAPS.sub("", name).casefold()


def read_table(
    path: Source,
    columns: Mapping[str, Sequence[str]],
    required: Collection[str],
    expected: Collection[str] = (),
    encoding: str | None = None,
) -> Iterator[tuple[int, list[object]]]:
    """Each row's number and its values in the order of `columns`, with None for a column that it lacks.

    `columns` gives the names that each column may have in the file, best first. Every row must have the
    `required` columns, and at least one row the `expected` ones.
    """
    with Faults(source_name(path)) as faults:
        rows = read_rows(path, [name for names in columns.values() for name in names], faults, encoding)
        for number, _, values in pick_columns(rows, source_name(path), columns, required, expected, faults):
            yield number, list(values)


def column_names(path: Source, likely: Sequence[str], encoding: str | None = None) -> tuple[str, ...]:
    """Those of the first row. `likely` names help to find a header."""
    with Faults(source_name(path)) as faults:
        return next((names for _, names, _ in read_rows(path, likely, faults, encoding)), ())


def read_rows(source: Source, likely: Iterable[str], faults: Faults, encoding: str | None) -> Iterator[Row]:
    """Whole rows. Those that cannot be made out go to `faults`."""
    known = set(map(fold, likely))

    def count_known(cells: Iterable[str]) -> int:
        return len(known.intersection(fold(cell[:200]) for cell in cells))

    if not isinstance(source, Path):
        return memory_rows.read_memory_rows(source, faults)
    if source.is_dir():
        return _shard_rows(source, faults)
    suffix = source.suffix.lower()
    if suffix == ".json":
        return read_json_rows(source, count_known, faults, encoding)
    if suffix in (".jsonl", ".ndjson"):
        return read_json_lines(source, count_known, faults, encoding)
    if suffix in DELIMITED_SUFFIXES:
        return read_csv_rows(source, count_known, faults, encoding)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook_rows(source, count_known, faults)
    if suffix == ".parquet":
        return read_parquet_rows(source, faults)
    if not source.exists():
        raise InputError(f"{source}: No such file or directory")
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{source}: save this spreadsheet as .xlsx or as 'CSV UTF-8'")
    raise InputError(f"{source}: give a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file")


def pick_columns(
    rows: Iterable[Row],
    source: str,
    columns: Mapping[str, Sequence[str]],
    required: Collection[str],
    expected: Collection[str],
    faults: Faults,
) -> Iterator[tuple[int, Mapping[str, str], Sequence[object]]]:
    """As `read_table`, with the name under which each column was found."""
    pickers: dict[tuple[str, ...], tuple[dict[str, str], list[str], Callable[[Any], Any]]] = {}
    unseen = [*required, *expected]
    lacking: list[tuple[int, str]] = []  # The rows are at fault only if others have the column.
    for number, names, values in rows:
        picker = pickers.get(names)
        if picker is None:
            places = {column: _locate(source, names, spellings) for column, spellings in columns.items()}
            found = {column: names[place] for column, place in places.items() if place >= 0}
            unseen = [column for column in unseen if column not in found]
            absent = [column for column in required if column not in found]
            picker = pickers[names] = found, absent, _getter(list(places.values()))
        found, absent, pick = picker
        if not absent:
            yield number, found, pick((*values, None))
            continue
        lacking.append((number, absent[0]))
        if len(lacking) == MAX_COUNTED_FAULTS:
            unseen = [column for column in unseen if column in required]
            break
    for column in unseen if pickers else ():
        raise MissingColumnError(source, column, (*columns[column], column)[0], next(iter(pickers)))
    for number, column in lacking:
        faults.add(number, f"no '{columns[column][0]}' column, which other rows have")
    if not (pickers or faults):
        raise InputError(
            f"{source}: no rows; it needs the columns {', '.join(required)} and at least one row"
        )


def table_in(folder: Path) -> Path:
    """The metadata file of an image folder. A folder of Parquet shards is a table as it is."""
    found = [folder / name for name in METADATA_FILES if (folder / name).is_file()]
    if len(found) > 1:
        raise InputError(f"{folder}: it holds both {found[0].name} and {found[1].name}; give the one to read")
    return found[0] if found else folder


def _shard_rows(folder: Path, faults: Faults) -> Iterator[Row]:
    shards = sorted(path for path in folder.glob("*.parquet") if not path.name.startswith("."))
    if not shards:
        within = sorted(path for name in (*METADATA_FILES, "*.parquet") for path in folder.glob(f"*/{name}"))
        remedy = f"; give a folder within it, such as {within[0].parent}" if within else ""
        raise InputError(f"{folder}: a folder needs a metadata.csv, metadata.jsonl or Parquet files{remedy}")
    splits = sorted({_SHARD_NUMBER.sub("", shard.stem) for shard in shards})
    if len(splits) > 1:
        raise InputError(
            f"{folder}: it holds {' and '.join(splits[:5])}; give one file, or a folder of one split"
        )
    number = 0
    for shard in shards:
        for row in read_parquet_rows(shard, faults, before=number):
            number = row[0]
            yield row


def _getter(places: Sequence[int]) -> Callable[[Any], Sequence[object]]:
    return itemgetter(*places) if len(places) > 1 else lambda values: (values[places[0]],)


def _locate(source: str, names: Sequence[str], spellings: Sequence[str]) -> int:
    """The place of the column, or -1."""
    for spelling in spellings:
        places = [index for index, name in enumerate(names) if fold(name) == fold(spelling)]
        if len(places) > 1:
            raise InputError(f"{source}: {len(places)} columns are named '{spelling}'; rename or remove one")
        if places:
            return places[0]
    return -1
