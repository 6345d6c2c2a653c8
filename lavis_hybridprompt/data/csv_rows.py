"""Rows of CSV and TSV files as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from lavis_hybridprompt.data.text_files import MAX_ROW_CHARS, TOO_LONG, Row, open_text, read_lines, row_error

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50

_QUOTING = 'put a cell that holds a separator or a quote in double quotes, and write "" for a quote inside'


def read_csv_rows(path: Path, count_known: Callable[[Sequence[str]], int]) -> Iterator[Row]:
    """Rows are numbered as a spreadsheet shows them. `count_known` counts the column names among cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    with open_text(path) as file:
        lines = read_lines(file, path)
        head = list(islice(lines, HEADER_WITHIN_LINES))
        separator, start = _find_header(head, count_known)
        rows = _split(chain(head[start:], lines), separator, path, first_number=start + 1)
        _, header = next(rows, (0, []))
        names = tuple(name.strip() for name in header)
        width = max((index for index, name in enumerate(names, 1) if name), default=0)
        for number, cells in rows:
            if cells == header:  # Files joined end to end repeat it.
                continue
            if not width <= len(cells) <= len(names) or "".join(cells[width:]).strip():
                raise row_error(path, number, f"{len(cells)} cells under {width} column names; {_QUOTING}")
            yield number, names, cells


def _find_header(lines: Sequence[str], count_known: Callable[[Sequence[str]], int]) -> tuple[str, int]:
    """The separator and line that show the most known column names; failing that, the first with several."""
    best, found = (0, False), (SEPARATORS[0], 0)
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                several = sum(bool(cell.strip()) for cell in cells) > 1
                score = (count_known(cells) if several else 0, several)
                if score > best:
                    best, found = score, (separator, index)
    return found


def _split(
    lines: Iterable[str], separator: str, path: Path, first_number: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty."""
    number = first_number
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            text = "".join(cells)
            if len(text) > MAX_ROW_CHARS:
                raise row_error(path, number, TOO_LONG)
            if text.strip():
                yield number, cells
            number += 1
    except csv.Error as error:
        raise row_error(path, number, f"an unclosed or stray quote ({error}); {_QUOTING}") from None
