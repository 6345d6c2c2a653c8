"""What every reader shares: opening text, the size of a row, and reporting bad rows."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from lavis_hybridprompt.data.embedded import BASE64_IMAGE, MAX_EMBEDDED_BYTES
from lavis_hybridprompt.errors import InputError

MAX_ROW_CHARS = 1_000_000
MAX_ROW_CHARS_WITH_IMAGE = MAX_ROW_CHARS + MAX_EMBEDDED_BYTES * 4 // 3
TOO_LONG = f"longer than the limit of {MAX_ROW_CHARS:,} characters"
MAX_LISTED_FAULTS = 20
MAX_COUNTED_FAULTS = 1_000

Row = tuple[int, tuple[str, ...], Sequence[object]]
"""A row's number, its column names and its values."""
CountKnown = Callable[[Iterable[str]], int]
"""How many of some cells are names of columns that the caller wants."""

_BASE64_RUN = re.compile(rf"{BASE64_IMAGE}[A-Za-z0-9+/=\\\r\n]*")


class NotUtf8Error(InputError):
    """A caller that takes an encoding adds how to give one."""


def row_error(source: object, row: int, cause: object) -> InputError:
    return InputError(f"{source}, row {row}: {cause}")


def listing(heading: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - MAX_LISTED_FAULTS:,} more"] if len(lines) > MAX_LISTED_FAULTS else []
    return "\n  ".join([heading, *lines[:MAX_LISTED_FAULTS], *more])


class Faults:
    """Collects bad rows, and reports them together at the end of its `with` block."""

    def __init__(self, source: object) -> None:
        self._source = source
        self._lines: list[str] = []

    def add(self, row: int, cause: object) -> None:
        line = f"row {row}: {cause}"
        if line not in self._lines[-1:]:  # A row may hold several questions.
            self._lines.append(line)
        if len(self._lines) == MAX_COUNTED_FAULTS:
            raise _TooManyFaultsError

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if not self._lines or not isinstance(error, InputError | None) or isinstance(error, NotUtf8Error):
            return
        if len(self._lines) == 1:
            message = f"{self._source}, {self._lines[0]}"
        else:
            count = f"{'at least ' if error else ''}{len(self._lines):,}"
            message = listing(f"{self._source}: {count} rows cannot be used:", self._lines)
        raise InputError(f"{message}\n{error or ''}".rstrip()) from None


class _TooManyFaultsError(InputError):
    pass


def brief(value: object) -> str:
    """A value as an error message quotes it: short, with control characters spelled out."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def is_too_long(text: str) -> bool:
    """An image in base64 does not count, since it has a limit of its own."""
    if len(text) > MAX_ROW_CHARS_WITH_IMAGE:
        return True
    return len(text) > MAX_ROW_CHARS and len(_BASE64_RUN.sub("", text)) > MAX_ROW_CHARS


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"unknown encoding {brief(encoding)}; give one such as cp1252 or utf-16") from None
    utf8 = not encoding or codecs.lookup(encoding).name == "utf-8"
    try:
        with path.open(encoding="utf-8-sig" if utf8 else encoding, newline="") as file:
            yield file
    except UnicodeError:
        if not utf8:
            raise InputError(f"{path}: not {encoding} text") from None
        raise NotUtf8Error(
            f"{path}: not UTF-8 text; save it again as UTF-8 (in a spreadsheet, choose 'CSV UTF-8')"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_lines(file: TextIO, path: Path) -> Iterator[str]:
    """The file's lines. An endless one is refused without being read into memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS_WITH_IMAGE + 1), ""), 1):
        if "\0" in line:
            kind = NotUtf8Error if number == 1 else InputError  # UTF-16 has them from the start.
            raise kind(f"{path}, line {number}: holds a NUL byte; save the file as UTF-8 text")
        if len(line) > MAX_ROW_CHARS and is_too_long(line):
            raise InputError(f"{path}, line {number}: {TOO_LONG}")
        yield line
