"""The `datasets:` and `run:` sections of a recipe. The names that LAVIS has are kept."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from lavis_hybridprompt.config import AdversarialSettings, Settings
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource, open_regions
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB

# LAVIS would resolve a relative path inside its own installation.
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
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
    """These two replace the data set's, for this split."""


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
    annotations: Annotations
    images: ImageFolder = Field(default_factory=ImageFolder)


class RegionFiles(Settings):
    storage: UserPath
    sizes: UserPath | None = None
    tag_names: UserPath | None = None
    detector: str | None = None

    def open(self) -> RegionSource:
        return open_regions(self.storage, sizes=self.sizes, tag_names=self.tag_names, detector=self.detector)


class DataSettings(Settings):
    build_info: BuildInfo
    if_missing: str = ""
    """What to tell a user who lacks these files."""
    columns: dict[str, str] = Field(default_factory=dict)
    answers: UserPath | None = None
    max_answers: int = Field(default=3129, ge=1, le=100_000)
    topics: UserPath | None = None
    shots: PositiveInt | None = None
    val_share: float = Field(default=0.2, gt=0, lt=1)
    calibration_share: float = Field(default=0.1, ge=0, le=0.5)
    regions: RegionFiles | None = None

    @property
    def files(self) -> dict[str, list[Path]]:
        return {name: files.storage for name, files in self.build_info.annotations if files}

    def check_files_exist(self) -> None:
        for path in (path for paths in self.files.values() for path in paths if not path.is_file()):
            raise InputError(f"{path}: no such file. {self.if_missing}".strip())

    def read(self, split: str) -> list[Record]:
        files: SplitFiles = getattr(self.build_info.annotations, split)
        images, columns = files.images or self.build_info.images.storage, files.columns or self.columns
        read = partial(read_records, images=images, columns=columns)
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


class RunSettings(Settings):
    task: Literal["hybrid_vqa"] = "hybrid_vqa"
    runner: Literal["hybrid_runner"] = "hybrid_runner"
    lr_sched: Literal["hybrid_warmup_cosine"] = "hybrid_warmup_cosine"
    output_dir: UserPath = Field(default=Path("output"), validate_default=True)
    evaluate: bool = False
    device: str = "auto"
    seed: int = Field(default=42, ge=0, lt=2**32)

    max_epoch: PositiveInt | None = None
    """By default, chosen from the amount of data."""
    max_steps: PositiveInt | None = None
    """The plain stage's length in optimizer steps. With max_epoch too, the shorter one holds."""
    batch_size_train: PositiveInt = 16
    """For each process."""
    accum_grad_iters: PositiveInt = 1
    init_lr: float | None = Field(default=None, gt=0)
    """The peak rate of the backbone or its adapters; by default, one that suits `model.tune`."""
    head_lr: float = Field(default=1e-3, gt=0)
    min_lr: float = Field(default=0.0, ge=0)
    warmup_steps: NonNegativeInt | None = None
    """By default, a tenth of the steps."""
    weight_decay: float = Field(default=0.01, ge=0)
    max_grad_norm: float = Field(default=5.0, gt=0)
    adversarial: AdversarialSettings = Field(default_factory=AdversarialSettings)
    validate_every: PositiveInt = 1
    """In epochs. The last is always validated."""
    keep_snapshots: NonNegativeInt = 0
    """How many of the latest epochs to keep for averaging."""

    batch_size_eval: PositiveInt = 64
    num_workers: NonNegativeInt = 0
    log_freq: PositiveInt = 10
    save_seconds: float = Field(default=300.0, ge=0)
    cache_gb: float = Field(default=DEFAULT_GB, ge=0)
    sharded_optimizer: bool = False
    timeout_minutes: float = Field(default=30.0, gt=0)
    """How long one process waits for the others."""

    @model_validator(mode="before")
    @classmethod
    def _explain_resume(cls, values: object) -> object:
        if isinstance(values, Mapping) and "resume_ckpt_path" in values:
            raise ValueError(
                "resume_ckpt_path is not used: the same command resumes by itself, "
                "and model.checkpoint names a model to evaluate or start from"
            )
        return values

    def that_shape_results(self, world_size: int) -> dict[str, object]:
        """The settings that a resumed run must share with its start."""
        free = {
            "output_dir",
            "device",
            "batch_size_train",
            "accum_grad_iters",
            "batch_size_eval",
            "num_workers",
        }
        free |= {"log_freq", "save_seconds", "cache_gb", "sharded_optimizer", "timeout_minutes"}
        global_batch = self.batch_size_train * self.accum_grad_iters * world_size
        return {**self.model_dump(exclude=free), "global batch size": global_batch}
