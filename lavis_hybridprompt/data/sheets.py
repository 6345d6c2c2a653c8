"""Writing CSV files and workbooks in which users' text stays text."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data.cells import FORMULA, unguarded
from lavis_hybridprompt.errors import InputError

NEEDS_GUARD = re.compile(rf"(?!-[0-9]+(?:\.[0-9]+)?$)(?:{FORMULA.pattern})")
"""Text that gets an apostrophe in a CSV file. A negative number is harmless."""
MAX_WORKBOOK_ROWS = 1_048_575

_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_EXACT_IN_EXCEL = 10**11
"""Longer integers are shown as 1.2E+11, and past 15 digits they are rounded."""
_COLUMN_WIDTHS = (12, 60)
_ROWS_FOR_WIDTHS = 200

Rows = Sequence[Mapping[str, object]]


def write_csv(path: Path, rows: Rows) -> None:
    names = _column_names(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(names)
        # All text is quoted, so that it survives a reader that splits on semicolons or trims spaces.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_neutralised(_flat(row.get(name))) for name in names] for row in rows)


def write_workbook(path: Path, rows: Rows) -> None:
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    check_workbook_size(len(rows))
    book, names = Workbook(write_only=True), _column_names(rows)
    sheet = book.create_sheet("predictions")
    sheet.freeze_panes = "A2"
    narrowest, widest = _COLUMN_WIDTHS
    for number, name in enumerate(names, 1):
        longest = max(len(str(row.get(name))) for row in rows[:_ROWS_FOR_WIDTHS])
        sheet.column_dimensions[get_column_letter(number)].width = min(max(longest + 2, narrowest), widest)

    def cell(value: object) -> Any:
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < _EXACT_IN_EXCEL):
            return value
        written = WriteOnlyCell(sheet)
        written.number_format = "@"  # A correction such as 1/2 or 007 must not become a date or a number.
        if value is not None:
            text = str(value) if unguarded(value) == value else f"'{value}"  # Readers take one off.
            written.value = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
            written.data_type = "s"
        return written

    sheet.append(list(map(cell, names)))
    for row in rows:
        sheet.append([cell(_flat(row.get(name))) for name in names])
    book.save(path)


def check_workbook_size(rows: int) -> None:
    if rows > MAX_WORKBOOK_ROWS:
        raise InputError(
            f"{rows:,} rows do not fit a workbook, which holds {MAX_WORKBOOK_ROWS:,}; write .csv"
        )


def _column_names(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _flat(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple | dict) else value


def _neutralised(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and NEEDS_GUARD.match(value) else value
