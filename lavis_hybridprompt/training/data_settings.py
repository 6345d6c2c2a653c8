"""The `datasets:` section of a recipe. The names that LAVIS has are kept."""

from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from lavis_hybridprompt.config import Settings, UserPath
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource, open_regions
from lavis_hybridprompt.errors import InputError

UserPaths = Annotated[
    list[UserPath], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class SplitFiles(Settings):
    storage: UserPaths = Field(min_length=1)
    """For train, files of rows. For val and test, as in LAVIS: rows, answer list, questions, annotations."""
    references: UserPath | None = None
    """The official annotation file, if it does not lie beside its questions."""
    images: UserPath | None = None
    columns: dict[str, str] | None = None
    encoding: str | None = None
    """These three replace the data set's, for this split."""


class Annotations(Settings):
    train: SplitFiles | None = None
    val: SplitFiles | None = None
    test: SplitFiles | None = None

    @model_validator(mode="after")
    def _check_positions(self) -> "Annotations":
        for files in (self.val, self.test):
            if files and len(files.storage) not in (1, 2, 4):
                raise ValueError(
                    "val and test take rows, then an answer list, then questions and annotations"
                )
        return self


class ImageFolder(Settings):
    storage: UserPath | None = None


class BuildInfo(Settings):
    annotations: Annotations = Field(default_factory=Annotations)
    images: ImageFolder = Field(default_factory=ImageFolder)


class RegionFiles(Settings):
    storage: UserPath
    sizes: UserPath | None = None
    tag_names: UserPath | None = None
    tags: UserPaths | None = None
    coco_tags: bool = False
    detector: str | None = None

    def open(self) -> RegionSource:
        return open_regions(self.storage, **{key: value for key, value in self if key != "storage"})


class DataSettings(Settings):
    build_info: BuildInfo = Field(default_factory=BuildInfo)
    if_missing: str = ""
    """What to tell a user who lacks these files."""
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str | None = None
    answers: UserPath | None = None
    max_answers: int = Field(default=3129, ge=0, le=100_000)
    closed_answers: bool = False
    """Answer only from the training answers. A given answer list is always closed."""
    topics: UserPath | None = None
    shots: PositiveInt | None = None
    val_share: float = Field(default=0.2, gt=0, lt=1)
    calibration_share: float | None = Field(default=None, ge=0, le=0.5)
    """Set aside to fit on in place of val. By default a fifth if val is too small, else none."""
    regions: RegionFiles | None = None

    @property
    def files(self) -> dict[str, list[Path]]:
        return {name: files.storage for name, files in self.build_info.annotations if files}

    def check_files_exist(self) -> None:
        for path in (path for paths in self.files.values() for path in paths if not path.exists()):
            raise InputError(f"{path}: no such file. {self.if_missing}".strip())

    def read(self, split: str) -> list[Record]:
        files: SplitFiles = getattr(self.build_info.annotations, split)
        images, columns = files.images or self.build_info.images.storage, files.columns or self.columns
        read = partial(read_records, images=images, columns=columns, encoding=files.encoding or self.encoding)
        if split == "train":
            return [
                row
                for path in files.storage
                for row in read(path, annotations=files.references, need_answers=True)
            ]
        return read(
            files.storage[0], annotations=files.storage[3] if len(files.storage) > 3 else files.references
        )

    @property
    def answer_list(self) -> Path | None:
        return next(iter(self._answer_lists()), None)

    def _answer_lists(self) -> set[Path]:
        positional = {paths[1] for name, paths in self.files.items() if name != "train" and len(paths) > 1}
        return positional | ({self.answers} if self.answers else set())

    @model_validator(mode="after")
    def _check_answer_lists(self) -> "DataSettings":
        if len(self._answer_lists()) > 1:
            raise ValueError("a model has one answer list, but several are named")
        return self
