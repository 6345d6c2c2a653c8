"""A run on disk. Every file is replaced in one step, so a kill at any moment leaves it whole."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import append_line, remove_leftovers, write_json, write_text
from lavis_hybridprompt.nn.checkpoint import same_weights
from lavis_hybridprompt.store import migrations, model_folder
from lavis_hybridprompt.store.tensor_files import read_checked, write_tensors

Entry = dict[str, Any]
Identity = Mapping[str, Mapping[str, Any]]
"""By section, everything that decides a run's result."""

_SECTIONS = ("model", "run", "data")
_ROW = ("image", "question", "answers", "topic", "choices", "weights")
_GO_ON = "To go on from last/, train into a new folder with model.checkpoint."


@dataclass
class ResumeState:
    """Random numbers are drawn from the seed and the step, so they need no state."""

    step: int = 0
    seconds: float = 0.0
    model: Mapping[str, Tensor] = field(default_factory=dict)
    optimizer: Mapping[str, Tensor] = field(default_factory=dict)
    """Named `parameter:quantity`."""


def job_id(identity: Identity) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def first_difference(stored: Identity, identity: Identity) -> str | None:
    """Between a stored run and this one. A setting that the stored run's release lacked makes none."""
    for section, values in json.loads(json.dumps(identity)).items():
        for key, old in stored.get(section, {}).items():
            new = values.get(key, old)
            if not (same_weights(new, old) if key in model_folder.WEIGHT_KEYS else new == old):
                return f"{section}.{key} " + (
                    "differs" if section == "data" else f"was {old}, and is now {new}"
                )
    return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last, self.results = path / "best", path / "last", path / "result"
        self.state_file, self.curves = path / "resume.safetensors", path / "curves.png"
        self._identity, self._metrics = path / "run.json", path / "metrics.json"
        self._log, self._snapshots = path / "log.jsonl", path / "snapshots"
        self.report, self._rows = path / "report.html", path / "rows.json"

    @classmethod
    def of_model(cls, folder: Path) -> "RunFolder":
        """The run that a model folder lies in, if it still does."""
        return cls(folder.parent.parent if folder.parent.name == "snapshots" else folder.parent)

    @contextmanager
    def claim(self, identity: Identity, given: Sequence[str] = ()) -> Iterator[None]:
        """Hold the folder for this run, if it is free and no other run's."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is using {self.path} right now.") from None
        try:
            is_new = not self._identity.exists()
            self._check_identity(identity, given)
            models = (self.best, self.last, *self._snapshots.glob("epoch_*"))
            for folder in (self.path, self.results, *models):
                remove_leftovers(folder)
            for folder in models:
                model_folder.follow_weights(folder, identity["model"])
            try:
                yield
            except InputError:
                if is_new and not self.entries():  # refused before its first result: the folder is free again
                    self._log.unlink(missing_ok=True)
                    self._identity.unlink()
                raise
        finally:
            lock.release()
            if made and not self._identity.exists():
                with suppress(OSError):
                    Path(lock.lock_file).unlink(missing_ok=True)
                    for folder in made:
                        folder.rmdir()

    def _check_identity(self, identity: Identity, given: Sequence[str]) -> None:
        if stored := self.identity():
            if difference := first_difference(stored, identity):
                raise InputError(f"{self.path} holds another run: {difference}. Choose another folder.")
            return
        own = (self.best, self.last, self._snapshots, self.results, self._metrics, self._log, self.curves)
        files = (*own, self.state_file, self.report, self._rows, self.path / model_folder.WEIGHTS)
        if taken := [path.name for path in files if path.exists()]:
            raise InputError(f"{self.path} already holds {taken[0]} and is not a run. Choose another folder.")
        write_json(self._identity, {"format": model_folder.FORMAT, **identity, "given": given})

    def identity(self) -> dict[str, Any] | None:
        """What the run began with, and under `given` the settings that were not defaults."""
        if not self._identity.exists():
            return None
        stored = model_folder.read_json(self._identity)
        try:
            model_folder.check_format(stored["format"], self._identity)
            stored = migrations.run(stored) if stored["format"] in migrations.FORMATS else stored
            sections = {name: {**stored[name]} for name in _SECTIONS}
            return {**stored, **sections, "model": model_folder.found_from(stored["model"], self.path)}
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self._identity} is damaged, or is not of this package.") from error

    def save_rows(self, records: Sequence[Record], digests: Mapping[str, str]) -> None:
        """For updates and the explain page. They stay out of the model folders, which are passed on."""
        rows = [{"digest": digests[r.image], **{key: getattr(r, key) for key in _ROW}} for r in records]
        write_json(self._rows, {"run": str(self.path.absolute()), "rows": rows})

    def rows(self) -> list[tuple[Record, str]]:
        """The rows that the run learnt from, each with its image's digest. Other folders have none."""
        if not (self._identity.exists() and self._rows.exists()):
            return []
        stored, rows = model_folder.read_json(self._rows), []
        try:
            for number, row in enumerate(stored["rows"], 1):
                image = self._followed(row["image"], stored["run"])
                fields = {"topic": row["topic"], "source": str(self._rows), "row": number}
                fields |= {"choices": tuple(row["choices"]), "weights": tuple(map(tuple, row["weights"]))}
                record = Record(number, image, row["question"], tuple(row["answers"]), **fields)
                rows.append((record, row["digest"]))
        except (KeyError, TypeError) as error:
            raise InputError(f"{self._rows} is damaged.") from error
        return rows

    def _followed(self, image: str, old_path: str) -> str:
        """Where an image is now, if it has moved with the run."""
        with suppress(ValueError, OSError):  # on Windows, no relative path leads to another drive
            moved = os.path.normpath(self.path.absolute() / os.path.relpath(image, old_path))
            if not Path(image).exists() and Path(moved).exists():
                return moved
        return image

    def metrics(self) -> Entry | None:
        """Present only once the run has finished."""
        return model_folder.read_json(self._metrics) if self._metrics.exists() else None

    def finish(self, metrics: Entry) -> None:
        write_json(self._metrics, metrics)

    def save_state(self, state: ResumeState) -> None:
        tensors = {
            f"{part}/{name}": t for part in ("model", "optimizer") for name, t in getattr(state, part).items()
        }
        numbers = {"format": model_folder.FORMAT, "step": state.step, "seconds": state.seconds}
        write_tensors(self.state_file, tensors, {key: str(value) for key, value in numbers.items()})

    def load_state(self, answers: int) -> ResumeState:
        # Starting again would overwrite the models, so once there are any, a missing state is an error.
        if not any(path.exists() for path in (self.state_file, self.best, self.last)):
            return ResumeState()
        try:
            tensors, metadata = read_checked(self.state_file)
        except InputError as error:
            raise InputError(f"{error} {_GO_ON}") from None
        model, optimizer = (
            {name.removeprefix(part): t.clone() for name, t in tensors.items() if name.startswith(part)}
            for part in ("model/", "optimizer/")
        )
        if "format" not in metadata:
            model, optimizer = migrations.state(
                (self.identity() or {})["old_model"], model, optimizer, answers
            )
        return ResumeState(int(metadata["step"]), float(metadata["seconds"]), model, optimizer)

    def log(self, entry: Entry) -> None:
        append_line(self._log, json.dumps(entry))

    def entries(self) -> list[Entry]:
        """A line that a crash cut short is dropped."""
        lines = self._log.read_bytes().split(b"\n")[:-1] if self._log.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            raise InputError(f"{self._log} is damaged. {_GO_ON}") from None

    def rewind_log(self, step: int) -> list[Entry]:
        """Forget the steps after the saved state, which will be taken again."""
        kept = [entry for entry in self.entries() if entry["step"] <= step]
        if step and not kept:
            raise InputError(f"{self._log}, which says which model is best, is missing or empty. {_GO_ON}")
        write_text(self._log, "".join(json.dumps(entry) + "\n" for entry in kept))
        return kept

    def snapshots(self) -> list[Path]:
        return sorted(path.parent for path in self._snapshots.glob(f"epoch_*/{model_folder.WEIGHTS}"))

    def save_snapshot(self, model: Ensemble, epoch: int, keep: int) -> None:
        model_folder.save_model(model, self._snapshots / f"epoch_{epoch:04d}")
        for old in sorted(self._snapshots.glob("epoch_*"))[:-keep]:  # also any that a kill left half deleted
            shutil.rmtree(old)
