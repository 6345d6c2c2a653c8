"""Finding, reading and renaming pretrained weights. Nothing here runs code from a file."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from torch import Tensor, nn

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checksums import (
    DIGITS,
    ONNX_SIDE_FILES,
    SIDE_FILES,
    checksum,
    is_damaged,
    side_files,
)
from lavis_hybridprompt.nn.mapping import map_safetensors

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
ONNX_FILES = (*ONNX_SIDE_FILES, "inference.onnx")
"""As PaddlePaddle publishes a model."""
_HUB_FILES = (*SIDE_FILES, WEIGHT_FILES[0])
_HUB_NAME = re.compile(r"[\w-][\w.-]*(/[\w.-]+)?")
_COMMIT_DIGITS = 40
_WEIGHT_SUFFIXES = (".bin", ".onnx", ".pt", ".pth", ".safetensors")

Renames = Sequence[tuple[str, str | None]]
"""Patterns for the start of a foreign name, each with our name for it, or None to drop the tensor."""


@dataclass(frozen=True)
class Checkpoint:
    file: Path
    source: str
    """`name@revision` for the hub or `path@checksum` for local weights; `find` accepts it again."""

    @classmethod
    def find(cls, source: str, files: Sequence[str] = _HUB_FILES) -> "Checkpoint":
        """`files` are those to fetch from the hub, the weights last."""
        name, pin = split_source(source)
        if _on_hub(name, pin):
            folder = hub_folder(name, pin, files)
            return cls(folder / files[-1], f"{name}@{folder.name}")
        path = Path(name).expanduser()
        if not path.exists():
            raise InputError(f"{name}: no such weights. Name a local copy, or a model on the hub.")
        file = _weights_in(path)
        if file is None:
            wanted = f"no {files[-1]}" if files == ONNX_FILES else f"neither {' nor '.join(WEIGHT_FILES)}"
            raise InputError(f"{path} holds {wanted}.")
        if damaged := _damaged(file.parent, side_files(file)):
            raise InputError(f"{damaged[0]} is damaged. Copy or download it again.")
        found = checksum(file)
        if pin and not found.startswith(pin[:DIGITS]):
            raise InputError(f"{file} is not the file that this model was trained from.")
        if pin and not found.startswith(pin):
            raise InputError(
                f"One of {', '.join(side_files(file))} in {file.parent} was changed, added or removed "
                "since this model was trained. Restore the folder as it was."
            )
        return cls(file, f"{path.resolve()}@{pin or found}")

    @property
    def config(self) -> dict[str, Any]:
        path = self.file.with_name("config.json")
        try:
            return json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error}).") from error

    def tensors(self) -> dict[str, Tensor]:
        """Memory-mapped where the format allows, so that weights are read only when used."""
        try:
            if self.file.suffix == ".safetensors":
                return map_safetensors(self.file)
            loaded = torch.load(self.file, map_location="cpu", weights_only=True)
            return dict(loaded.get("model", loaded))
        except Exception as error:  # torch.load raises nearly any type on a damaged file
            raise InputError(
                f"{self.file} is not a plain file of weights: it is damaged, an error page, or holds "
                "Python objects. Download it again and set model.weights to the local copy."
            ) from error

    def renamed(self, renames: Renames) -> dict[str, Tensor]:
        rules = [(re.compile(pattern), ours) for pattern, ours in renames]
        renamed = {}
        for theirs, tensor in self.tensors().items():
            name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", theirs))
            for pattern, ours in rules:
                if match := pattern.match(name):
                    if ours is not None:
                        renamed[match.expand(ours) + name[match.end() :]] = tensor.float()
                    break
            else:
                raise InputError(f"{self.file} does not fit this backbone: unknown tensor {theirs}.")
        return renamed

    @contextmanager
    def expecting_tensors(self) -> Iterator[None]:
        """Turn a missing tensor, or one with too few dimensions, into a message."""
        try:
            yield
        except KeyError as error:
            raise InputError(f"{self.file} does not fit this backbone: no tensor for {error}.") from error
        except InputError:
            raise
        except (IndexError, ValueError) as error:
            raise InputError(
                f"{self.file} does not fit this backbone: a tensor has the wrong shape."
            ) from error


def split_source(source: str) -> tuple[str, str | None]:
    pinned = re.fullmatch(r"(.+)@([0-9a-f]{16,64})", source)
    return (pinned[1], pinned[2]) if pinned else (source, None)


def same_weights(a: str, b: str) -> bool:
    """Whether two sources have the same content, wherever it lies. Nothing is downloaded."""
    if a == b:
        return True
    first, second = _checksum_of(a), _checksum_of(b)
    return bool(first and second and (first.startswith(second) or second.startswith(first)))


def relocated(source: str, old_home: Path | None, new_home: Path) -> str:
    """Where a run's local weights lie, now that it is in `new_home`; `source` if they are not found."""
    name, pin = split_source(source)
    if not pin or _on_hub(name, pin):
        return source
    # Weights with changed side files come second, so that `find` can say what is wrong with them.
    for wanted in (pin, pin[:DIGITS]):
        for place in _places(name, old_home, new_home.resolve()):
            with suppress(OSError):
                if (file := _weights_in(place)) and checksum(file).startswith(wanted):
                    return f"{place.resolve()}@{pin}"
    return source


def hub_folder(name: str, revision: str | None, files: Sequence[str]) -> Path:
    """A hub snapshot whose last listed file exists. A sound, cached one is used without the network."""
    import huggingface_hub

    folder = _cached_snapshot(name, revision, files)
    try:
        if folder is None:
            folder = Path(
                huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=list(files))
            )
            (folder / files[-1]).stat()
    except Exception as error:  # the hub's client raises many unrelated types
        raise InputError(
            f"{name} is no local path, and its {files[-1]} could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give the path of a local copy."
        ) from error
    for path in _damaged(folder, files):
        with suppress(Exception):
            huggingface_hub.hf_hub_download(name, path.name, revision=folder.name, force_download=True)
        if _damaged(folder, [path.name]):
            raise InputError(f"{path} is damaged, and could not be fetched again. Check the network.")
    return folder


def check_fit(expected: Mapping[str, Tensor], given: Mapping[str, Tensor], origin: object) -> None:
    """Demand the same names and shapes, naming the first difference."""
    for problem, names in (("lacks", expected.keys() - given), ("has the unknown", given.keys() - expected)):
        if names:
            raise InputError(f"{origin} does not fit this model: it {problem} tensor {min(names)}.")
    for name, tensor in expected.items():
        if tensor.shape != given[name].shape:
            raise InputError(
                f"{origin} does not fit this model: {name} has the shape {list(given[name].shape)}, "
                f"but the model and its answer list need {list(tensor.shape)}."
            )


def load_frozen(module: nn.Module, tensors: Mapping[str, Tensor], origin: object) -> None:
    check_fit(module.state_dict(), tensors, origin)
    module.requires_grad_(False)
    module.load_state_dict(tensors, assign=True)


def _on_hub(name: str, pin: str | None) -> bool:
    if not _HUB_NAME.fullmatch(name) or name.endswith(_WEIGHT_SUFFIXES):
        return False
    return len(pin) == _COMMIT_DIGITS if pin else not Path(name).exists()


def _weights_in(path: Path) -> Path | None:
    names = (*WEIGHT_FILES, ONNX_FILES[-1])
    return next(filter(Path.is_file, [path, *(path / name for name in names)]), None)


def _damaged(folder: Path, files: Sequence[str]) -> list[Path]:
    paths = (folder / name for name in files if not name.endswith(_WEIGHT_SUFFIXES))
    return [path for path in paths if path.is_file() and is_damaged(path)]


def _cached_snapshot(name: str, revision: str | None, files: Sequence[str]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # a name that the hub does not allow
        cached = try_to_load_from_cache(name, files[-1], revision=revision)
        if isinstance(cached, str) and Path(cached).with_name(files[0]).is_file():
            return Path(cached).parent
    return None


def _checksum_of(source: str) -> str | None:
    name, pin = split_source(source)
    if _on_hub(name, pin):
        folder = _cached_snapshot(name, pin, WEIGHT_FILES[:1]) or _cached_snapshot(name, pin, ONNX_FILES)
    elif pin:
        return pin
    else:
        folder = Path(name).expanduser()
    file = _weights_in(folder) if folder else None
    return checksum(file) if file else None


def _places(name: str, old_home: Path | None, new_home: Path) -> Iterator[Path]:
    """The stored path, the same place as seen from the run, then each ending of the path near the run."""
    yield Path(name)
    if old_home is not None:
        with suppress(ValueError):  # on Windows, no relative path leads to another drive
            yield Path(os.path.normpath(new_home / os.path.relpath(name, old_home)))
    parts = PureWindowsPath(name).parts[1:]  # splits at either kind of slash
    for folder in (new_home, *new_home.parents):
        for start in range(len(parts)):
            yield folder.joinpath(*parts[start:])
