"""Frozen image features on disk. An entry is only ever a copy of what the encoder would give."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import cache_folder
from lavis_hybridprompt.store.tensor_files import read_checked, write_tensors

DEFAULT_GB = 20.0
_VERSION = 1
"""Raise it when decoding or an encoder's arithmetic changes."""
_SPARE_DISK_BYTES = 5 << 30
_HEADER_BYTES = 512
_MARGIN = 1.25
"""The need is judged from one image, and others may have more tiles or regions."""


def _tensors(visual: Visual) -> dict[str, torch.Tensor]:
    return {name: part for name, part in vars(visual).items() if isinstance(part, torch.Tensor)}


def entry_bytes(visual: Visual) -> int:
    return (
        sum(part.nbytes for part in _tensors(visual).values())
        + 2 * len(json.dumps(visual.tags))
        + _HEADER_BYTES
    )


def affordable_gb(needed_gb: float) -> float:
    """A bound that holds the data, unless that would take over half of the disk's free space."""
    folder, wanted = cache_folder() / "features", max(DEFAULT_GB, _MARGIN * needed_gb)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        room = shutil.disk_usage(folder).free + sum(size for _, size, _ in _entries(folder))
        return max(0.0, min(wanted, room / 2e9, (room - _SPARE_DISK_BYTES) / 1e9))
    return wanted


def _entries(folder: Path) -> Iterator[tuple[float, int, Path]]:
    """Each one's time of last use, size and path. Other processes may be deleting some."""
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            yield status.st_mtime, status.st_size, path


class FeatureCache:
    """Keyed by the image's content and the encoder's identity, and bounded in size.

    Room is made only from entries that this run has not used. Epochs read their images in a cycle,
    so evicting the run's own entries would turn every read into a miss.
    """

    def __init__(self, limit_gb: float = DEFAULT_GB) -> None:
        self._folder = cache_folder() / "features"
        self._limit = int(limit_gb * 1e9)
        self._opened = time.time() - 1  # file times are coarser than the clock
        self._size = 0
        self._oldest_last: list[tuple[float, int, Path]] = []
        self._until_recount = 0

    def get(self, identity: str, digest: str) -> Visual | None:
        path = self._path(identity, digest)
        try:
            tensors, metadata = read_checked(path)
        except InputError:
            return None
        with suppress(OSError):
            os.utime(path)
        return Visual(**tensors, tags=tuple(json.loads(metadata["tags"])))

    def put(self, identity: str, digest: str, visual: Visual) -> None:
        """A full or read-only disk only makes the run slower."""
        metadata = {"tags": json.dumps(visual.tags)}
        with suppress(OSError):
            if self._make_room(entry_bytes(visual)):
                write_tensors(self._path(identity, digest), _tensors(visual), metadata, durable=False)

    def _path(self, identity: str, digest: str) -> Path:
        name = f"{_VERSION} torch {torch.__version__} {identity} {digest}"
        return self._folder / hashlib.sha256(name.encode()).hexdigest()[:40]

    def _make_room(self, needed: int) -> bool:
        if self._until_recount <= 0:
            self._count()
        while self._size + needed > self._limit and self._oldest_last:
            _, size, path = self._oldest_last.pop()
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < self._opened:
                    path.unlink()
                    self._size -= size
        if self._size + needed > self._limit or shutil.disk_usage(self._folder).free < _SPARE_DISK_BYTES:
            return False
        self._size += needed
        self._until_recount -= needed
        return True

    def _count(self) -> None:
        """Other processes write here too, so it is counted again after each fiftieth of the limit."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._oldest_last = sorted(_entries(self._folder), reverse=True)
        self._size = sum(size for _, size, _ in self._oldest_last)
        self._until_recount = self._limit // 50
