"""Reading predictions, ours or another tool's."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lavis_hybridprompt.data.cells import MAX_QUESTION_CHARS, MAX_TEXT_CHARS, as_id, as_prose, as_text
from lavis_hybridprompt.data.records import QuestionId
from lavis_hybridprompt.data.sheets import restored
from lavis_hybridprompt.data.tables import MissingColumnError, Source, is_delimited, read_table
from lavis_hybridprompt.errors import InputError, did_you_mean

COLUMNS = {
    "question_id": ("question_id",),
    "image": ("image",),
    "question": ("question",),
    "score": ("score",),
    "answer": ("answer",),
    "prediction": ("prediction", "pred", "predicted", "predicted_answer", "pred_answer", "model_answer"),
}
"""Beside a `prediction` column, `answer` holds the truth."""
NAME_THE_COLUMN = "--prediction-column {}=NAME"

_PERHAPS_PREDICTIONS = (
    "response",
    "output",
    "model_output",
    "model_response",
    "generated_text",
    "completion",
)


class Prediction(NamedTuple):
    row: int
    question_id: QuestionId | None
    image: str
    """As the file spells it. Like `question`, it is empty where the file has none."""
    question: str
    answer: str | None
    """None is an abstention."""
    score: float | None
    """The model's confidence, if the file gives one from 0 to 1."""


@dataclass(frozen=True)
class Predictions:
    rows: list[Prediction]
    file: Path | None
    answer_columns: Sequence[str]
    """The names under which the answers were sought."""

    @property
    def name(self) -> str:
        return str(self.file or "the predictions")

    def image_path(self, name: str) -> str:
        """Where an image's name leads, seen from the file."""
        return os.path.normpath(self._folder / name.replace("\\", "/"))

    @cached_property
    def _folder(self) -> Path:
        return (self.file.parent if self.file else Path()).resolve()


def read_predictions(source: Source, columns: Mapping[str, str] | None = None) -> Predictions:
    """`columns` maps our column names to the file's."""
    mapped = {
        "answer" if ours == "prediction" else ours: (theirs,) for ours, theirs in (columns or {}).items()
    }
    for name in mapped.keys() - COLUMNS.keys():
        raise InputError(f"unknown column '{name}' of the predictions; {did_you_mean(name, COLUMNS)}")
    source = list(source) if isinstance(source, Iterator) else source
    names: dict[str, Sequence[str]] = {**COLUMNS, **mapped}
    if "answer" in mapped or _has_column(source, names, "prediction"):
        names["answer"] = mapped.get("answer", COLUMNS["prediction"])
        names["prediction"] = ()
    else:
        names["prediction"] = (*COLUMNS["prediction"], *_PERHAPS_PREDICTIONS)

    predictions = Predictions([], source if isinstance(source, Path) else None, names["answer"])
    delimited = predictions.file is not None and is_delimited(predictions.file)
    try:
        for row, cells in read_table(source, names, required=["answer"], expected=mapped):
            try:
                predictions.rows.append(_prediction(row, cells, delimited=delimited))
            except InputError as error:
                raise InputError(f"{predictions.name}, row {row}: {error}") from None
    except MissingColumnError as error:
        raise InputError(f"{error}. Name the right one with {NAME_THE_COLUMN.format(error.column)}") from None
    return predictions


def _has_column(source: Source, names: Mapping[str, Sequence[str]], column: str) -> bool:
    with suppress(MissingColumnError):
        return any(read_table(source, names, required=[column]))
    return False


def _prediction(row: int, cells: Sequence[object], *, delimited: bool) -> Prediction:
    if delimited:
        cells = [restored(cell) if isinstance(cell, str) else cell for cell in cells]
    question_id, image, question, score, answer, rival = cells
    if rival is not None:
        raise InputError(
            "'answer' may be the truth, since another column looks like a model's output. "
            f"Name the one to score with {NAME_THE_COLUMN.format('answer')}"
        )
    text = as_text(answer, "answer")
    return Prediction(
        row,
        as_id(question_id, delimited=delimited),
        image.strip() if isinstance(image, str) and len(image) <= MAX_TEXT_CHARS else "",  # else the pixels
        as_prose(question, "question", MAX_QUESTION_CHARS),
        text if text.strip() else None,
        _confidence(score),
    )


def _confidence(cell: object) -> float | None:
    value = math.nan
    if cell is not None:
        with suppress(ValueError):
            value = float(str(cell).replace(",", "."))
    return value if 0 <= value <= 1 else None
