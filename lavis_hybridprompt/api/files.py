"""How the interface names users' files, and what it may write over."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

from lavis_hybridprompt.data.predictions import check_prediction_path, holds_predictions
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

PathLike = str | Path
DataLike = Union[PathLike, "Data", Iterable[Any]]


@dataclass(frozen=True)
class Data:
    """Questions, with what is needed to read them. A plain path, or plain rows, will do where nothing is."""

    path: PathLike | Iterable[Any]
    """A file, a folder with a metadata file, a list of dicts, a DataFrame or a `datasets.Dataset`."""
    images: PathLike | None = None
    """The folder that image paths start from; by default the file's, or for rows the current one."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """From our column names to the file's."""
    annotations: PathLike | None = None
    """An official annotation file, if it does not lie beside its questions."""
    encoding: str | None = None
    """That of a text file which is not UTF-8."""
    _records: list[Record] = field(default_factory=list, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.path, Iterator):  # It could be read only once.
            object.__setattr__(self, "path", list(self.path))

    @classmethod
    def of(cls, data: DataLike) -> "Data":
        return data if isinstance(data, Data) else cls(data)

    @property
    def file(self) -> Path | None:
        """The file or folder; None for rows in memory."""
        return Path(self.path) if isinstance(self.path, str | os.PathLike) else None

    def records(self, *, need_answers: bool = False) -> list[Record]:
        """Read once. Only rows that lack a needed answer are read again, for the error that says why."""
        if not self._records or (need_answers and not all(record.answers for record in self._records)):
            images, annotations = (Path(path) if path else None for path in (self.images, self.annotations))
            self._records[:] = read_records(
                self.file or self.path,
                images=images,
                columns=self.columns,
                annotations=annotations,
                encoding=self.encoding,
                need_answers=need_answers,
            )
        return list(self._records)


def check_predictions_output(output: Path, *inputs: PathLike | None) -> None:
    """Only earlier predictions may be replaced, and never those that are being read."""
    check_prediction_path(output)
    refuse_inputs(output, *inputs)
    if output.exists() and output.stat().st_size and not holds_predictions(output):
        raise InputError(f"{output} is not untouched output of predict; delete it or choose another name.")


def refuse_inputs(output: Path, *inputs: PathLike | None) -> None:
    if output.exists() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input. Choose another name.")
