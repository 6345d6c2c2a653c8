"""Reading predictions, ours or another tool's."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from lavis_hybridprompt.data.cells import as_id, as_question, as_text, unguarded
from lavis_hybridprompt.data.image_cells import is_base64_image
from lavis_hybridprompt.data.json_rows import KEY_COLUMN
from lavis_hybridprompt.data.records import QuestionId
from lavis_hybridprompt.data.tables import (
    MissingColumnError,
    Source,
    fold,
    is_delimited,
    pick_columns,
    read_rows,
)
from lavis_hybridprompt.data.text_files import Faults
from lavis_hybridprompt.errors import InputError, did_you_mean

_PREDICTION_NAMES = ("prediction", "pred", "predicted", "predicted_answer", "pred_answer", "model_answer")
COLUMNS = {
    "question_id": ("question_id", KEY_COLUMN),
    "image": ("image",),
    "question": ("question",),
    "score": ("score",),
    "answer": (*_PREDICTION_NAMES, "answer"),
}
"""The names under which each column is found, best first. Beside a `prediction`, `answer` is the truth."""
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
    answer_column: str
    """The file's name for it."""

    @property
    def name(self) -> str:
        return _name(self.file)

    def image_path(self, name: str) -> str:
        """Where an image's name leads, seen from the file."""
        return os.path.normpath(self._folder / name.replace("\\", "/"))

    @cached_property
    def _folder(self) -> Path:
        return (self.file.parent if self.file else Path()).resolve()


def read_predictions(
    source: Source, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Predictions:
    """`columns` maps our column names to the file's, or to "" for none. Bad rows are reported together."""
    mapped = {"answer" if ours == "prediction" else ours: theirs for ours, theirs in (columns or {}).items()}
    for ours in mapped.keys() - COLUMNS.keys():
        raise InputError(f"unknown column '{ours}' of the predictions; {did_you_mean(ours, COLUMNS)}")
    spellings: dict[str, Sequence[str]] = {**COLUMNS, "rival": _PERHAPS_PREDICTIONS}
    spellings |= {ours: (theirs,) if theirs else () for ours, theirs in mapped.items()}
    expected = [ours for ours, theirs in mapped.items() if theirs]

    file = source if isinstance(source, Path) else None
    name, delimited = _name(file), is_delimited(source)
    rows, answer_column = [], ""
    try:
        with Faults(name) as faults:
            table = read_rows(source, chain(*spellings.values()), faults, encoding)
            for row, found, cells in pick_columns(table, name, spellings, ["answer"], expected, faults):
                answer_column = answer_column or found["answer"]
                if "rival" in found and "answer" not in mapped and fold(answer_column) == "answer":
                    raise _unclear(name, answer_column, found["rival"])
                if fold(found["answer"]) != fold(answer_column):
                    raise _unclear(f"{name}, row {row}", answer_column, found["answer"])
                try:
                    rows.append(_prediction(row, cells, delimited=delimited))
                except InputError as error:
                    faults.add(row, error)
    except MissingColumnError as error:
        missing = MissingColumnError(
            name, error.column, mapped.get(error.column, error.column), error.present
        )
        raise InputError(
            f"{missing}. Name the right one with {NAME_THE_COLUMN.format(error.column)}"
        ) from None
    return Predictions(rows, file, answer_column)


def _name(file: Path | None) -> str:
    return str(file or "the predictions")


def _unclear(place: str, one: str, other: str) -> InputError:
    return InputError(
        f"{place}: the predictions may be in '{one}' or in '{other}', and the other may be the truth. "
        f"Name the one to score with {NAME_THE_COLUMN.format('answer')}"
    )


def _prediction(row: int, cells: Sequence[object], *, delimited: bool) -> Prediction:
    question_id, image, question, score, answer, _ = map(unguarded, cells) if delimited else cells
    text = as_text(answer, "answer")
    return Prediction(
        row,
        as_id(question_id, delimited=delimited),
        as_text(image, "image").strip() if isinstance(image, str) and not is_base64_image(image) else "",
        as_question(question) if question else "",
        text if text.strip() else None,
        _confidence(score),
    )


def _confidence(cell: object) -> float | None:
    value = math.nan
    if cell is not None:
        with suppress(ValueError):
            value = float(str(cell).replace(",", "."))
    return value if 0 <= value <= 1 else None
