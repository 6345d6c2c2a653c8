"""Markdown tables that also line up in a terminal."""

import unicodedata
from collections.abc import Sequence


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is set flush left, as names are; the others flush right, as figures are."""
    cells = [[one_line(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(_width, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(_line(row, widths) for row in (cells[0], rule, *cells[1:]))


def one_line(text: str) -> str:
    """Blank out line breaks and terminal escapes, which names from users' files can hold."""
    return "".join(character if character.isprintable() else " " for character in text)


def interval_text(interval: Sequence[float], *, signed: bool = False) -> str:
    return " to ".join(points_text(end, signed=signed) for end in interval)


def points_text(points: float, *, signed: bool = False) -> str:
    return f"{points:+.1f}" if signed else f"{points:.1f}"


def questions_text(count: int) -> str:
    return f"{count:,} question{'' if count == 1 else 's'}"


def _line(row: Sequence[str], widths: Sequence[int]) -> str:
    gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
    figures = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
    return f"| {' | '.join([row[0] + gaps[0], *figures])} |"


def _width(text: str) -> int:
    """Terminal columns: none for a combining mark, two for an East Asian character."""
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
