"""Writing files so that a crash never leaves half of one."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEMPORARY_NAMES = (f".*.{'[0-9a-f]' * 8}.tmp", f".tmp{'[0-9A-Za-z]' * 6}")
"""Ours, and those that safetensors makes on its way to ours."""


def cache_folder() -> Path:
    return user_cache_path("lavis-hybridprompt")


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it once the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with _naming(path):
            yield temporary
            if durable:
                _flush(temporary, os.O_RDWR)
        temporary.replace(path)
        if durable:
            with suppress(OSError):  # not every file system can flush a folder
                _flush(path.parent, os.O_RDONLY)
    finally:
        temporary.unlink(missing_ok=True)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed writes left behind. No other process may be writing there."""
    for pattern in _TEMPORARY_NAMES:
        for leftover in folder.glob(pattern):
            leftover.unlink()


def append_line(path: Path, line: str) -> None:
    """A crash can cut this line short, but cannot harm earlier ones."""
    with _naming(path):
        with path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        _flush(path, os.O_RDWR)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's error for a full disk names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in _OUT_OF_ROOM:
            error.filename = str(path)
        raise
