"""The `datasets:` section of a recipe. The names that LAVIS has are kept."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from lavis_hybridprompt.config import Settings, UserPath
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource, open_regions
from lavis_hybridprompt.data.sample import draw_sample, sample_location
from lavis_hybridprompt.errors import InputError

logger = logging.getLogger(__name__)

_OF_THE_RUN = (
    *("answers", "max_answers", "closed_answers", "topics"),
    *("shots", "val_share", "calibration_share", "regions"),
)
"""The keys that hold for all the data sets, whichever of them gives one."""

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
    optional: bool = False
    """Leave the split out if its file is not there."""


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
        named = ((name, files) for name, files in self.build_info.annotations if files)
        return {name: f.storage for name, f in named if not f.optional or f.storage[0].exists()}

    def check_files_exist(self) -> None:
        for path in (path for paths in self.files.values() for path in paths if not path.exists()):
            raise InputError(f"{path}: no such file. {self.if_missing}".strip())

    def split(self, name: str) -> SplitFiles:
        """With the data set's images, columns and encoding where it has none of its own."""
        files: SplitFiles = getattr(self.build_info.annotations, name)
        return files.changed(
            images=files.images or self.build_info.images.storage,
            columns=files.columns or self.columns,
            encoding=files.encoding or self.encoding,
        )

    def read(self, split: str, files: SplitFiles | None = None) -> list[Record]:
        """`files` are by default that split's."""
        files = files or self.split(split)
        read = partial(read_records, images=files.images, columns=files.columns, encoding=files.encoding)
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


class AOKVQASettings(DataSettings):
    """Its direct answers, as LAVIS takes them: the choices belong to its other task."""

    columns: dict[str, str] = Field(default={"choices": "", "choice_index": ""})

    def read(self, split: str, files: SplitFiles | None = None) -> list[Record]:
        rows = super().read(split, files)
        if split == "train":
            return rows
        # Its own accuracy counts all ten answers, where VQA's leaves each out in turn.
        return [
            replace(row, weights=tuple((answer, min(1, n / 3)) for answer, n in Counter(row.answers).items()))
            if len(row.answers) > 1
            else row
            for row in rows
        ]


class Datasets(Settings):
    """By the names of LAVIS's builders. All are trained on together, and each is scored by itself."""

    coco_vqa: DataSettings | None = None
    ok_vqa: DataSettings | None = None
    aok_vqa: AOKVQASettings | None = None
    gqa: DataSettings | None = None
    vg_vqa: DataSettings | None = None

    @property
    def named(self) -> dict[str, DataSettings]:
        return {name: settings for name, settings in self if settings}

    @property
    def main_name(self) -> str | None:
        """The first with a val split, which then chooses the best epoch. Else with test, else with train."""
        splits = ("val", "test", "train")
        return next((name for s in splits for name, data in self.named.items() if s in data.files), None)

    @property
    def main(self) -> DataSettings:
        """With the keys that hold for the whole run."""
        return self.named.get(self.main_name or "", DataSettings()).changed(**dict(self._run_settings()))

    def _run_settings(self) -> Iterator[tuple[str, object]]:
        for data in self.named.values():
            yield from ((key, getattr(data, key)) for key in _OF_THE_RUN if key in data.model_fields_set)

    @model_validator(mode="after")
    def _check_run_settings(self) -> "Datasets":
        first: dict[str, object] = {}
        for key, value in self._run_settings():
            if first.setdefault(key, value) != value:
                raise ValueError(f"{key} holds for all the data sets, but two give different values")
        return self

    def make_ready(self) -> None:
        """Draw the built-in sample if it is named, and check that every file is there."""
        files = (paths[0] for data in self.named.values() for paths in data.files.values())
        if any(sample_location() in path.parents for path in files):
            logger.info("Using the built-in sample: generated scenes, not real VQA data.")
            draw_sample()
        for data in self.named.values():
            data.check_files_exist()
            for split, named in data.build_info.annotations:
                if named and split not in data.files:
                    logger.info("The %s split is left out, since %s is not there.", split, named.storage[0])

    def read(self) -> dict[str, list[Record]]:
        self.make_ready()
        named = self.named.items()
        return self.joined({name: {split: data.read(split) for split in data.files} for name, data in named})

    def joined(self, rows: dict[str, dict[str, list[Record]]]) -> dict[str, list[Record]]:
        """From rows by data set and split: one train, the main set's val and test, and such as gqa_val."""
        splits: dict[str, list[Record]] = {}
        for name, own in rows.items():
            for split, records in own.items():
                plain = split == "train" or name == self.main_name
                splits.setdefault(split if plain else f"{name}_{split}", []).extend(records)
        return splits
