"""Opening a user's text file, and the size limit that every format shares."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from lavis_hybridprompt.errors import InputError

MAX_ROW_CHARS = 1_000_000
TOO_LONG = f"longer than the limit of {MAX_ROW_CHARS:,} characters"

Row = tuple[int, tuple[str, ...], Sequence[object]]
"""A row's number, its column names and its values."""


def row_error(path: Path, row: int, cause: object) -> InputError:
    return InputError(f"{path}, row {row}: {cause}")


def brief(value: object) -> str:
    """A value as an error message quotes it: short, with control characters spelled out."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: not UTF-8 text; save it again as UTF-8 (in a spreadsheet, choose 'CSV UTF-8')"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_lines(file: TextIO, path: Path) -> Iterator[str]:
    """The file's lines. An endless one is refused without being read into memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{path}, line {number}: {TOO_LONG}")
        if "\0" in line:
            raise InputError(f"{path}, line {number}: holds a NUL byte; save the file as UTF-8 text")
        yield line
