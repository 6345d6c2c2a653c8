"""Rows of JSON and JSON Lines files, one at a time: parsed whole, VQA v2's annotations take gigabytes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from lavis_hybridprompt.data.text_files import (
    MAX_ROW_CHARS,
    TOO_LONG,
    CountKnown,
    Faults,
    Row,
    brief,
    is_too_long,
    open_text,
    read_lines,
)
from lavis_hybridprompt.errors import InputError

ROW_LISTS = ("questions", "annotations", "data", "rows")
"""The keys under which a file that is one object may hold its rows."""
KEY_COLUMN = "(key)"
"""In an object of rows, the column that holds each one's key."""


class DecimalText(str):
    """A JSON number that has a point or an exponent, as the file spells it: 2.50 is not 2.5."""


# An object becomes a tuple of (key, value) pairs, so that a repeated key can be seen. NaN, which data
# frames write for an empty cell, is no value.
DECODER = json.JSONDecoder(object_pairs_hook=tuple, parse_float=DecimalText, parse_constant=lambda _: None)

_SPACE = re.compile(r"\s*")
_COMMA = re.compile(r"\s*,\s*")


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
        self.path = path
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
            self._read(4 * MAX_ROW_CHARS)

    def value(self) -> object:
        self.peek()
        return self._decode()

    def items(self) -> Iterator[object]:
        """The values of the list that starts here."""
        for _ in self._entries("[", "]"):
            yield self.value()
            # The same, more quickly, while the next value is sure to start in memory.
            while (comma := _COMMA.match(self._text, self._at)) and comma.end() < len(self._text):
                self._at = comma.end()
                yield self._decode() if len(self._text) - self._at > MAX_ROW_CHARS else self.value()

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
        return InputError(f"{self.path}, line {line}: {cause}, {place}")

    def _read(self, size: int) -> None:
        more = self._file.read(size)
        if "\0" in more[:2]:
            raise UnicodeError
        self._lines_dropped += self._text.count("\n", 0, self._at)
        self._text, self._at, self._all_read = self._text[self._at :] + more, 0, not more

    def _decode(self) -> object:
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                ran_out = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 10
                if ran_out and is_too_long(self._text[self._at :]):
                    raise self.error(f"a value is {TOO_LONG}") from None
                if self._all_read or not ran_out:
                    self._at = error.pos
                    raise self.error(json_fault(error)) from None
                self._read(len(self._text))  # The row holds an image.
            except (ValueError, RecursionError) as error:
                raise self.error(json_fault(error)) from None
        if end - self._at > MAX_ROW_CHARS and is_too_long(self._text[self._at : end]):
            raise self.error(f"a value is {TOO_LONG}")
        self._at = end
        return value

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


def read_json_rows(
    path: Path, count_known: CountKnown, faults: Faults, encoding: str | None
) -> Iterator[Row]:
    """Rows are numbered by their place in the list."""
    with open_text(path, encoding) as file:
        yield from object_rows(enumerate(_row_values(JsonStream(file, path), count_known), 1), faults)


def read_json_lines(
    path: Path, count_known: CountKnown, faults: Faults, encoding: str | None
) -> Iterator[Row]:
    with open_text(path, encoding) as file:
        # Plain JSON, or indented objects, under the wrong name.
        plain = re.match(r"\s*(\[|\{[ \t]*[\r\n])", file.read(1000))
        file.seek(0)
        if plain:
            yield from read_json_rows(path, count_known, faults, encoding)
        else:
            yield from object_rows(_line_values(read_lines(file, path), faults), faults)


def read_json_member(path: Path, name: str, encoding: str | None = None) -> object:
    """One value from a file that is one object, wherever among the rows it stands. None if there is none."""
    with open_text(path, encoding) as file:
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


def object_rows(values: Iterable[tuple[int, object]], faults: Faults) -> Iterator[Row]:
    for number, value in values:
        if type(value) is not tuple:
            faults.add(number, 'a row must be an object, such as {"image": "a.jpg", ...}')
        elif value:
            names, cells = zip(*value, strict=False)
            yield number, names, cells


def rows_of_columns(
    columns: Sequence[tuple[str, Any]], source: object
) -> Iterator[tuple[tuple[str, Any], ...]]:
    """A table that is given as a list for each column."""
    if len({len(cells) for _, cells in columns}) > 1:
        lengths = ", ".join(f"{brief(name)} has {len(cells):,}" for name, cells in columns[:10])
        raise InputError(f"{source}: the columns differ in length: {lengths}")
    names = [name for name, _ in columns]
    for cells in zip(*(cells for _, cells in columns), strict=True):
        yield tuple(zip(names, cells, strict=True))


def _line_values(lines: Iterable[str], faults: Faults) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(lines, 1):
        if text := line.lstrip("\ufeff").strip():  # Files joined end to end may each start with a BOM.
            try:
                value, end = DECODER.raw_decode(text)
                if end < len(text):
                    raise json.JSONDecodeError("Extra data", text, end)
            except (ValueError, RecursionError) as error:
                faults.add(number, f"{json_fault(error)}; write one object a line")
            else:
                yield number, value


def _row_values(stream: JsonStream, count_known: CountKnown) -> Iterator[object]:
    if stream.peek() == "[":
        yield from stream.items()
    elif stream.peek() == "{":
        yield from _rows_in_object(stream, count_known)
    elif stream.peek():
        raise stream.error("not a JSON list of rows")
    stream.finish()


def _rows_in_object(stream: JsonStream, count_known: CountKnown) -> Iterator[object]:
    """The rows are in a list under one key, or each under its id, or the object is a table by columns."""
    row_list, keyed, named = None, False, False
    members: list[tuple[str, Any]] = []
    for key in stream.members():
        is_list = stream.peek() == "["
        if is_list and key.casefold() in ROW_LISTS and "image" not in dict(members):
            if row_list or keyed:
                raise stream.error(f"both '{row_list or 'an id'}' and '{key}' hold rows; keep one of them")
            row_list = key
            yield from _completed(stream.items(), dict(members))
            continue
        value = list(stream.items()) if is_list and key == "images" else stream.value()
        if keyed:
            yield _keyed_row(key, value)
            continue
        members.append((key, value))
        named = named or bool(count_known([key])) or key in ROW_LISTS
        if not (row_list or named) and type(value) is tuple and count_known(dict(value)) > 1:
            keyed = True
            for name, row in members:
                if type(row) is tuple and count_known(dict(row)):
                    yield _keyed_row(name, row)
    if not (row_list or keyed):
        yield from _rows_in_members(members, stream, count_known)


def _completed(rows: Iterator[Any], above: dict[str, Any]) -> Iterator[object]:
    """With what stands once above the rows: pandas's `columns`, or the file names in COCO's `images`."""
    lists: dict[str, list[Any]] = {key: value for key, value in above.items() if type(value) is list}
    names, images = lists.get("columns", []), lists.get("images", [])
    described = (dict(image) for image in images if type(image) is tuple)
    files = {str(image.get("id")): image["file_name"] for image in described if "file_name" in image}
    for row in rows:
        if type(row) is list and len(row) == len(names):
            row = tuple(zip(map(str, names), row, strict=True))
        elif files and type(row) is tuple and "file_name" not in (cells := dict(row)):
            row = (*row, ("file_name", files.get(str(cells.get("image_id")), cells.get("image_id"))))
        yield row


def _rows_in_members(
    members: list[tuple[str, Any]], stream: JsonStream, count_known: CountKnown
) -> Iterator[object]:
    kinds = {type(value) for _, value in members}
    named = count_known(key for key, _ in members)
    if kinds == {tuple} and not named:
        yield from (_keyed_row(key, value) for key, value in members)
    elif kinds == {tuple} and len({tuple(dict(value)) for _, value in members}) == 1:  # pandas's default
        yield from rows_of_columns(
            [(key, [cell for _, cell in value]) for key, value in members], stream.path
        )
    elif kinds == {list} and named > 1 and not stream.peek():
        yield from rows_of_columns(members, stream.path)
    else:  # The object is itself a row. Many tools save JSON Lines under the name .json.
        yield tuple(members)
        while stream.peek() == "{":
            yield stream.value()


def _keyed_row(key: str, row: object) -> object:
    return (*row, (KEY_COLUMN, key)) if type(row) is tuple else row
