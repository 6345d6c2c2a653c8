"""A run's log, as TensorBoard's event files."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.run_folder import Entry


def check_installed() -> None:
    if find_spec("tensorboard") is None:
        raise InputError("run.tensorboard needs the package tensorboard: pip install tensorboard")


class TensorBoard:
    """Each start writes the `earlier` entries anew, so steps that a crash undid do not show twice."""

    def __init__(self, folder: Path, earlier: Sequence[Entry]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._writer = SummaryWriter(folder)
        for entry in earlier:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        numbers: dict[str, float] = {name: entry[name] for name in ("lr", "accuracy") if name in entry}
        numbers |= {f"loss/{name}": loss for name, loss in entry.get("losses", {}).items()}
        for name, value in numbers.items():
            self._writer.add_scalar(f"{entry['event']}/{name}", value, entry["step"])
        self._writer.flush()
