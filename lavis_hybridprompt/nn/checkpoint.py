"""Finding, reading and renaming pretrained weights. Nothing here runs code from a file."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.mapping import map_safetensors

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_SIDE_FILES = ("config.json", "vocab.txt", "tokenizer.json")
_HUB_NAME = re.compile(r"[\w-][\w.-]*(/[\w.-]+)?")
_WEIGHT_SUFFIXES = (".bin", ".pt", ".pth", ".safetensors")

Renames = Sequence[tuple[str, str | None]]
"""Patterns for the start of a foreign name, each with our name for it, or None to drop the tensor."""


@dataclass(frozen=True)
class Checkpoint:
    file: Path
    source: str
    """`name@revision` for the hub or `path@digest` for local weights; `find` accepts it again."""

    @classmethod
    def find(cls, source: str) -> "Checkpoint":
        name, revision = split_source(source)
        path = Path(name).expanduser()
        if not path.exists():
            if not _HUB_NAME.fullmatch(name) or name.endswith(_WEIGHT_SUFFIXES):
                raise InputError(f"{name}: no such weights. Set model.weights to a local copy or a hub name.")
            folder = hub_folder(name, revision, (*_SIDE_FILES, WEIGHT_FILES[0]))
            return cls(folder / WEIGHT_FILES[0], f"{name}@{folder.name}")
        files = [path] if path.is_file() else [path / n for n in WEIGHT_FILES if (path / n).is_file()]
        if not files:
            raise InputError(f"{path} holds neither {' nor '.join(WEIGHT_FILES)}.")
        status = files[0].stat()
        digest = _digest(files[0].resolve(), status.st_size, status.st_mtime_ns)
        if revision and revision != digest:
            raise InputError(f"{files[0]} is not the file that this model was trained from.")
        return cls(files[0], f"{path.resolve()}@{digest}")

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


def hub_folder(name: str, revision: str | None, files: Sequence[str]) -> Path:
    """A hub snapshot whose last listed file exists. A cached one is used without the network."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(name, files[-1], revision=revision)
    if isinstance(cached, str) and Path(cached).with_name(files[0]).is_file():
        return Path(cached).parent
    try:
        folder = Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=list(files)))
        (folder / files[-1]).stat()
    except Exception as error:  # the hub's client raises many unrelated types
        raise InputError(
            f"{name} is no local path, and its {files[-1]} could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give the path of a local copy."
        ) from error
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


@cache
def _digest(path: Path, size: int, modified: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()[:16]
