"""Rows of JSON and JSON Lines files, one at a time: parsed whole, VQA v2's annotations take gigabytes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from lavis_hybridprompt.data.text_files import (
    MAX_ROW_CHARS,
    TOO_LONG,
    Row,
    brief,
    open_text,
    read_lines,
    row_error,
)
from lavis_hybridprompt.errors import InputError

ROW_LISTS = ("questions", "annotations", "data", "rows")
"""The keys under which a file that is one object may hold its rows."""


class DecimalText(str):
    """A JSON number that has a point or an exponent, as the file spells it: 2.50 is not 2.5."""


# An object becomes a tuple of (key, value) pairs, so that a repeated key can be seen. NaN, which data
# frames write for an empty cell, is no value.
DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_float=DecimalText, parse_constant=lambda _: None)

_SPACE = re.compile(r"\s*")


def json_fault(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})"
    return "holds a number with too many digits"


class JsonStream:
    """Walks the outer list or object of a file, and leaves each value inside to the standard decoder."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._file = file
        self._path = path
        self._text = ""
        self._at = 0
        self._lines_dropped = 0
        self._all_read = False

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end. A whole row is in memory after it."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._all_read or len(self._text) - self._at > MAX_ROW_CHARS:
                return self._text[self._at : self._at + 1]
            more = self._file.read(4 * MAX_ROW_CHARS)
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._text, self._at, self._all_read = self._text[self._at :] + more, 0, not more

    def value(self) -> object:
        self.peek()
        try:
            value, end = DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            ran_out = error.msg.startswith("Unterminated") or error.pos - self._at > MAX_ROW_CHARS
            if ran_out and len(self._text) - self._at > MAX_ROW_CHARS:
                raise self.error(f"a value is {TOO_LONG}") from None
            self._at = error.pos
            raise self.error(json_fault(error)) from None
        except (ValueError, RecursionError) as error:
            raise self.error(json_fault(error)) from None
        if end - self._at > MAX_ROW_CHARS:
            raise self.error(f"a value is {TOO_LONG}")
        self._at = end
        return value

    def items(self) -> Iterator[object]:
        """The values of the list that starts here."""
        for _ in self._entries("[", "]"):
            yield self.value()

    def members(self) -> Iterator[str]:
        """The keys of the object that starts here. The caller reads each one's value."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise self.error("not valid JSON (expected a name in double quotes)")
            key = str(self.value())
            self._take(":")
            yield key

    def finish(self) -> None:
        if self.peek():
            raise self.error("not valid JSON (text after the end)")

    def error(self, cause: str) -> InputError:
        line = self._lines_dropped + self._text.count("\n", 0, self._at) + 1
        ahead = self._text[self._at : self._at + 30]
        place = f"at {brief(ahead)}" if ahead else "at the end of the file"
        return InputError(f"{self._path}, line {line}: {cause}, {place}")

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            comma = "',' or " if mark in "]}" else ""
            raise self.error(f"not valid JSON (expected {comma}'{mark}')")
        self._at += 1


def read_json_rows(path: Path) -> Iterator[Row]:
    """Rows are numbered by their place in the list."""
    with open_text(path) as file:
        for number, value in enumerate(_row_values(JsonStream(file, path)), 1):
            yield _as_row(path, number, value)


def read_json_lines(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        if JsonStream(file, path).peek() == "[":  # Plain JSON under the wrong name.
            yield from read_json_rows(path)
            return
        file.seek(0)
        for number, line in enumerate(read_lines(file, path), 1):
            if line.isspace():
                continue
            try:
                value = DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                raise row_error(path, number, f"{json_fault(error)}; write one object a line") from None
            yield _as_row(path, number, value)


def read_json_member(path: Path, name: str) -> object:
    """One value from a file that is one object, wherever among the rows it stands. None if there is none."""
    with open_text(path) as file:
        stream = JsonStream(file, path)
        if stream.peek() == "{":
            for key in stream.members():
                if key == name:
                    return stream.value()
                if stream.peek() == "[":
                    for _ in stream.items():
                        pass
                else:
                    stream.value()
    return None


def _row_values(stream: JsonStream) -> Iterator[object]:
    if stream.peek() == "[":
        yield from stream.items()
    elif stream.peek() == "{":
        yield from _rows_in_object(stream)
    elif stream.peek():
        raise stream.error("not a JSON list of rows")
    stream.finish()


def _rows_in_object(stream: JsonStream) -> Iterator[object]:
    row_list = None
    others = []
    for key in stream.members():
        if key.casefold() not in ROW_LISTS or stream.peek() != "[":
            others.append((key, stream.value()))
        elif row_list:
            raise stream.error(f"both '{row_list}' and '{key}' hold rows; keep one of them")
        else:
            row_list = key
            yield from stream.items()
    if not row_list:
        # The object was itself a row. Many tools save JSON Lines under the name .json.
        yield tuple(others)
        while stream.peek() == "{":
            yield stream.value()


def _as_row(path: Path, number: int, value: object) -> Row:
    if not isinstance(value, tuple):
        raise row_error(path, number, 'a row must be an object, such as {"question_id": 1, ...}')
    names, values = zip(*value, strict=True) if value else ((), ())
    return number, names, values
