"""Rows of CSV and TSV files as spreadsheets and scripts save them."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from lavis_hybridprompt.data.text_files import (
    MAX_ROW_CHARS,
    MAX_ROW_CHARS_WITH_IMAGE,
    TOO_LONG,
    CountKnown,
    Faults,
    Row,
    is_too_long,
    open_text,
    read_lines,
    row_error,
)

SEPARATORS = ",\t;|"
HEADER_WITHIN_LINES = 50

_QUOTING = 'put a cell that holds a separator or a quote in double quotes, and write "" for a quote inside'
_WELL_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def read_csv_rows(path: Path, count_known: CountKnown, faults: Faults, encoding: str | None) -> Iterator[Row]:
    """Rows are numbered as a spreadsheet shows them."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS_WITH_IMAGE))
    with open_text(path, encoding) as file:
        lines = read_lines(file, path)
        head: list[str] = []
        for line in islice(lines, HEADER_WITHIN_LINES):
            head.append(line)
            if len(line) > MAX_ROW_CHARS:  # It holds an image, so the header is behind us.
                break
        separator, start = _find_header(head, count_known)
        rows = _split(chain(head[start:], lines), separator, path, first_number=start + 1)
        _, header = next(rows, (0, []))
        names = tuple(name.strip() for name in header)
        width = max((index for index, name in enumerate(names, 1) if name), default=0)
        # A row may stop early, but only after the last column that is read.
        least = max((index for index, name in enumerate(names, 1) if count_known([name])), default=width)
        for number, cells in rows:
            if not len(cells) == width == len(names):
                if len(cells) < least or len(cells) > len(names) or "".join(cells[width:]).strip():
                    remedy = _QUOTING if len(cells) > width else "keep the separator of each empty cell"
                    faults.add(number, f"{len(cells)} cells under {width} column names; {remedy}")
                    continue
                cells += [""] * (len(names) - len(cells))
            # Files joined end to end repeat the header, and perhaps the BOM.
            if cells[-1] != header[-1] or [cells[0].lstrip("\ufeff"), *cells[1:]] != header:
                yield number, names, cells


def _find_header(lines: Sequence[str], count_known: CountKnown) -> tuple[str, int]:
    """The separator and line that show the most known column names; failing that, the first with several."""
    best, found = (0, False), (SEPARATORS[0], 0)
    for index, line in enumerate(lines):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
                several = sum(bool(cell.strip()) for cell in cells) > 1
                score = (count_known(cells) if several else 0, several)
                if score > best:
                    best, found = score, (separator, index)
    return found


def _split(
    lines: Iterator[str], separator: str, path: Path, first_number: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty."""
    number = first_number
    try:
        for cells in (_loosely_quoted if separator in "\t|" else _quoted)(lines, separator):
            text = "".join(cells)
            if len(text) > MAX_ROW_CHARS and is_too_long(",".join(cells)):
                raise row_error(path, number, TOO_LONG)
            if text and not text.isspace():
                yield number, cells
            number += 1
    except csv.Error as error:
        raise row_error(path, number, f"an unclosed or stray quote ({error}); {_QUOTING}") from None


def _quoted(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _loosely_quoted(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    """Scripts join cells with tabs or bars and quote nothing, so a quote there may be only text.

    It is, if its line has all the cells and the quotes would break the row or swallow the next one.
    """
    taken: list[str] = []
    returned: deque[str] = deque()

    def take() -> str:
        taken.append(returned.popleft() if returned else next(lines, ""))
        return taken[-1]

    width = 0
    while line := returned.popleft() if returned else next(lines, ""):
        cells = line.rstrip("\r\n").split(separator)
        if '"' in line:
            taken[:] = [line]
            try:
                quoted = next(_quoted(chain([line], iter(take, "")), separator))
                if len(taken) > 1 and all(text.count(separator) + 1 == width for text in taken):
                    raise csv.Error
                cells = quoted
            except csv.Error:
                if len(cells) != width:
                    raise
                cells = [
                    cell[1:-1].replace('""', '"') if _WELL_QUOTED.fullmatch(cell) else cell for cell in cells
                ]
                returned.extendleft(filter(None, reversed(taken[1:])))
        width = width or len(cells)
        yield cells
