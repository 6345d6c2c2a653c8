"""Rows of Excel workbooks, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data.cells import Unreadable
from lavis_hybridprompt.data.csv_rows import HEADER_WITHIN_LINES
from lavis_hybridprompt.data.text_files import TOO_LONG, CountKnown, Faults, Row, brief, is_too_long
from lavis_hybridprompt.errors import InputError

MAX_COMPRESSION = 100
MAX_SHEET_ROWS = 1 << 20  # Excel's own

_ALWAYS_UNPACKED_BYTES = 20_000_000
_AS_TEXT = "format the column as text and type it again"
_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_NUMBER_PART = re.compile(rf"{_LITERAL}|(?P<digits>[#0][#0,]*(?:\.[0#]*)?|\.[0#]+)|.")
_DATE_PART = re.compile(rf"{_LITERAL}|am/pm|y+|m+|d+|h+|s+|.", re.IGNORECASE)
# These two follow the reader's own country, so the file does not say how they look.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}
_GUESSED_DATES = ("d-mmm", "mmm-yy")
_DATE_CODES = {"yy": "%y", "yyyy": "%Y", "mm": "%m", "mmm": "%b", "mmmm": "%B", "dd": "%d", "ddd": "%a"}
_DATE_CODES |= {"dddd": "%A", "ss": "%S", "am/pm": "%p"}


def read_workbook_rows(path: Path, count_known: CountKnown, faults: Faults) -> Iterator[Row]:
    """Those of the one visible sheet whose header has the most known names, numbered as it shows them."""
    with _open(path) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        headers = [_find_header(sheet, count_known) for sheet in sheets]
        best = max((score for score, _ in headers), default=(0, False))
        found = [(sheet, row) for sheet, (score, row) in zip(sheets, headers, strict=True) if score == best]
        if best[0] and len(found) > 1:
            titles = " and ".join(brief(sheet.title) for sheet, _ in found[:5])
            raise InputError(f"{path}: the sheets {titles} each hold rows; hide all but the one to read")
        for sheet, start in found[:1]:
            rows = (row for row in _filled_rows(sheet, MAX_SHEET_ROWS) if row[0] >= start)
            _, header = next(rows, (0, []))
            names = tuple(str(name).strip() for name in header)
            for number, cells in rows:
                if is_too_long(",".join(map(str, cells))):
                    faults.add(number, TOO_LONG)
                elif cells != header:
                    yield number, names, (cells + [""] * len(names))[: len(names)]


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    import openpyxl

    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > max(_ALWAYS_UNPACKED_BYTES, MAX_COMPRESSION * path.stat().st_size):
                raise InputError(f"{path}: it unpacks to over the limit of {MAX_COMPRESSION} times its size")
            # It warns of each feature that it could not save again.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(
                openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            ) as book:
                yield book
    except InputError:
        raise
    except Exception as error:  # A damaged workbook raises many kinds of error.
        cause = getattr(error, "strerror", None) or (
            f"damaged, locked with a password, or not a workbook ({brief(str(error))}); "
            "save it again as .xlsx or as 'CSV UTF-8'"
        )
        raise InputError(f"{path}: {cause}") from None


def _find_header(sheet: Any, count_known: CountKnown) -> tuple[tuple[int, bool], int]:
    best, found = (0, False), 1
    for number, cells in _filled_rows(sheet, HEADER_WITHIN_LINES):
        names = [str(cell) for cell in cells if cell]
        score = (count_known(names) if len(names) > 1 else 0, len(names) > 1)
        if score > best:
            best, found = score, number
    return best, found


def _filled_rows(sheet: Any, limit: int) -> Iterator[tuple[int, list[object]]]:
    sheet.reset_dimensions()  # Some writers state a wrong size.
    for number, row in enumerate(islice(sheet.iter_rows(), limit + 1), 1):
        if number > MAX_SHEET_ROWS:
            raise ValueError(f"over {MAX_SHEET_ROWS:,} rows")
        cells = [_shown(cell) for cell in row]
        while cells and not str(cells[-1]).strip():
            cells.pop()
        if cells:
            yield number, cells


def _shown(cell: Any) -> object:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return Unreadable(f"is the spreadsheet error {value}")
    if isinstance(value, str):  # The format spells a carriage return, and the like, as _x000D_.
        return re.sub("_x(00[0-9A-F]{2})_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _shown_number(value, cell.number_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + f":{seconds:02}" * ("s" in cell.number_format)
    return _shown_date(value, cell.number_format)


def _shown_number(value: float, style: str) -> object:
    """`50%`, `2.50`, `007` and `$5` are all stored as bare numbers, beside a style."""
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    sections = style.split(";")
    own_sign = value < 0 and len(sections) > 1
    parts = list(_NUMBER_PART.finditer(sections[own_sign]))
    marks = {part[0] for part in parts}
    patterns = [part["digits"] for part in parts if part["digits"]]
    if not patterns or marks & {"E", "e"}:
        return plain
    if len(patterns) > 1 or "?" in marks or patterns[0].endswith(",") or abs(value) > 1e15:
        return Unreadable(f"is the number {plain} in the style {brief(style)}; {_AS_TEXT}")
    whole, _, decimals = patterns[0].partition(".")
    number = abs(Decimal(plain)) * (100 if "%" in marks else 1)
    number = number.quantize(Decimal(10) ** -min(len(decimals), 10), ROUND_HALF_UP)
    units, _, fraction = format(number, ",f" if "," in whole else "f").partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = units.zfill(whole.count("0")) + (fraction and f".{fraction}")
    text = "".join(digits if part["digits"] else _literal(part[0]) for part in parts).strip()
    # Red is no sign once the cell is text.
    return f"-{text}" if value < 0 and not (own_sign and set("-(") & set(text)) else text


def _shown_date(value: date | time, style: str) -> object:
    if style.replace("\\", "") in _GUESSED_DATES:
        return Unreadable(
            f"became the date {value:%Y-%m-%d}, as 1/2 or 3-4 does in a spreadsheet; {_AS_TEXT}"
        )
    if isinstance(value, time):
        value = datetime.combine(date.min, value)
    moment = value if isinstance(value, datetime) else datetime.combine(value, time.min)
    if style == "yyyy-mm-dd h:mm:ss" and moment.time() == time.min:  # How scripts write a day.
        style = "yyyy-mm-dd"
    parts = _DATE_PART.findall(_LOCAL_DATES.get(style, style).split(";")[0])
    codes = [part.lower() for part in parts]
    hour = (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour
    numbers = {"h": hour, "m": moment.month, "d": moment.day, "s": moment.second}
    shown = []
    for index, (part, code) in enumerate(zip(parts, codes, strict=True)):
        if code in ("m", "mm") and ":" in codes[max(index - 1, 0) : index + 2]:
            shown.append(f"{moment.minute:0{len(code)}}")
        elif code in _DATE_CODES:
            shown.append(moment.strftime(_DATE_CODES[code]))
        else:
            shown.append(f"{numbers[code[0]]:0{len(code)}}" if code[0] in numbers else _literal(part))
    return "".join(shown)


def _literal(part: str) -> str:
    if part.startswith("["):  # A currency, as in [$€-407]; or a colour or a country, which show nothing.
        return part[2:-1].partition("-")[0] if part.startswith("[$") else ""
    return "" if part[0] in "_*" else part.strip('"').removeprefix("\\")
