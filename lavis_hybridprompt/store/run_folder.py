"""A run on disk. Every file is replaced in one step, so a kill at any moment leaves it whole."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import append_line, remove_leftovers, write_json, write_text
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.store import model_folder
from lavis_hybridprompt.store.tensor_files import read_checked, write_tensors

Entry = dict[str, Any]
Identity = Mapping[str, Mapping[str, Any]]
"""By section, everything that decides a run's result."""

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
    # Later settings count only where they are used, so that runs of format 1 keep their folders.
    unused = model_folder.AS_IN_FORMAT_1.items()
    named = {**identity, "model": dict(item for item in identity["model"].items() if item not in unused)}
    return hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()[:12]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last, self.results = path / "best", path / "last", path / "result"
        self.state_file, self.curves = path / "resume.safetensors", path / "curves.png"
        self._identity, self._metrics = path / "run.json", path / "metrics.json"
        self._log, self._snapshots = path / "log.jsonl", path / "snapshots"

    @contextmanager
    def claim(self, identity: Identity) -> Iterator[None]:
        """Hold the folder for this run, if it is free and no other run's."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is using {self.path} right now.") from None
        try:
            self._check_identity(json.loads(json.dumps(identity)))
            for folder in (self.path, self.best, self.last, self.results, *self._snapshots.glob("epoch_*")):
                remove_leftovers(folder)
            yield
        finally:
            lock.release()

    def _check_identity(self, identity: Identity) -> None:
        if not self._identity.exists():
            own = (self.best, self.last, self._snapshots, self.results, self._metrics, self._log, self.curves)
            files = (*own, self.state_file, self.path / model_folder.WEIGHTS)
            if taken := [path.name for path in files if path.exists()]:
                raise InputError(
                    f"{self.path} already holds {taken[0]} and is not a run. Choose another folder."
                )
            write_json(self._identity, {"format": model_folder.FORMAT, **identity})
            return
        stored = model_folder.read_json(self._identity)
        model_folder.check_format(stored.get("format"), self._identity)
        stored["model"] = model_folder.migrated_settings(stored.get("model", {}))
        for section, values in identity.items():
            for key, old in stored.get(section, {}).items():
                if key in values and values[key] != old:
                    change = "differs" if section == "data" else f"was {old}, and is now {values[key]}"
                    raise InputError(
                        f"{self.path} holds another run: {section}.{key} {change}. Choose another folder."
                    )

    def predates_few_shot_defaults(self) -> bool:
        return self._identity.exists() and model_folder.read_json(self._identity).get("format") == 1

    def metrics(self) -> Entry | None:
        """Present only once the run has finished."""
        return model_folder.read_json(self._metrics) if self._metrics.exists() else None

    def finish(self, metrics: Entry) -> None:
        write_json(self._metrics, metrics)

    def save_state(self, state: ResumeState) -> None:
        tensors = {
            f"{part}/{name}": t for part in ("model", "optimizer") for name, t in getattr(state, part).items()
        }
        write_tensors(self.state_file, tensors, {"step": str(state.step), "seconds": str(state.seconds)})

    def load_state(self) -> ResumeState:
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
        return ResumeState(
            int(metadata["step"]), float(metadata["seconds"]), model_folder.migrated_tensors(model), optimizer
        )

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

    def save_snapshot(self, model: AnswerModel, epoch: int, keep: int) -> None:
        model_folder.save_model(model, self._snapshots / f"epoch_{epoch:04d}")
        for old in sorted(self._snapshots.glob("epoch_*"))[:-keep]:  # also any that a kill left half deleted
            shutil.rmtree(old)
