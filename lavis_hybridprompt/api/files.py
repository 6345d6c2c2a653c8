"""How the interface names users' files, and what it may write over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lavis_hybridprompt.data.predictions import check_prediction_path, holds_predictions
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

PathLike = str | Path


@dataclass(frozen=True)
class Data:
    """A file of questions, with what is needed to read it. A plain path will do where nothing is."""

    path: PathLike
    images: PathLike | None = None
    """The folder that image paths start from; by default, the file's."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """From our column names to the file's."""
    annotations: PathLike | None = None
    """An official annotation file, if it does not lie beside its questions."""

    @classmethod
    def of(cls, data: "PathLike | Data") -> "Data":
        return data if isinstance(data, Data) else cls(data)

    def records(self, *, need_answers: bool = False) -> list[Record]:
        images, annotations = (Path(path) if path else None for path in (self.images, self.annotations))
        return read_records(
            Path(self.path),
            images=images,
            columns=self.columns,
            annotations=annotations,
            need_answers=need_answers,
        )

    def as_split(self) -> dict[str, Any]:
        """As a recipe names a split."""
        optional = {"images": self.images, "columns": dict(self.columns), "references": self.annotations}
        return {"storage": self.path, **{key: value for key, value in optional.items() if value}}


def check_predictions_output(output: Path, *inputs: PathLike | None) -> None:
    """Only earlier predictions may be replaced, and never those that are being read."""
    check_prediction_path(output)
    refuse_inputs(output, *inputs)
    if output.exists() and output.stat().st_size and not holds_predictions(output):
        raise InputError(f"{output} exists and does not hold predictions. Choose another name.")


def refuse_inputs(output: Path, *inputs: PathLike | None) -> None:
    if output.exists() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input. Choose another name.")
