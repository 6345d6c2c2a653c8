"""Where each row of a huge TSV starts, so that one row can be read without the rest."""

import hashlib
import json
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import cache_folder, write_text

KEY_LIMIT = 4096
# Far above any real row; it keeps a file with no line ends out of memory.
ROW_LIMIT = 1 << 26
SCAN_BUFFER = 1 << 20

Offsets = dict[str, tuple[int, int]]
"""For each key: its row, counted from 1, and the byte at which that row starts."""


def row_offsets(path: Path) -> Offsets:
    """From the cache, or else from the `.lineidx` beside the file, or else from one pass over it."""
    listing = path.with_suffix(".lineidx")
    stats = [file.stat() for file in (path, listing) if file.exists()]
    identity = json.dumps([str(path.resolve()), [(stat.st_size, stat.st_mtime_ns) for stat in stats]])
    cached = cache_folder() / "region-offsets" / f"{hashlib.sha256(identity.encode()).hexdigest()}.json"
    with suppress(OSError, ValueError):
        return {key: (row, start) for key, (row, start) in json.loads(cached.read_bytes()).items()}
    offsets = _by_key(path, _listed_starts(path, listing) or _scanned_starts(path))
    with suppress(OSError):  # A read-only cache costs time, nothing more.
        write_text(cached, json.dumps(offsets))
    return offsets


def read_key(file: BinaryIO, start: int) -> str:
    """The first cell of the row at `start`; empty for a blank line."""
    file.seek(start)
    return file.readline(KEY_LIMIT).split(b"\t")[0].decode("utf-8-sig").strip()


def read_row(path: Path, key: str, start: int) -> list[bytes]:
    with path.open("rb") as file:
        if read_key(file, start) != key:
            raise InputError("the file has changed since it was indexed")
        file.seek(start)
        return file.readline(ROW_LIMIT).rstrip(b"\r\n").split(b"\t")


def _listed_starts(path: Path, listing: Path) -> list[int] | None:
    """The `.lineidx`, if its offsets are starts of rows that run from the file's first to its last."""
    try:
        starts = [int(number) for number in listing.read_bytes().split()]
    except (OSError, ValueError):
        return None
    size = path.stat().st_size
    if starts[:1] != [0] or any(start >= end for start, end in pairwise([*starts, size])):
        return None
    with path.open("rb") as file:
        for start in starts[1:]:
            file.seek(start - 1)
            if file.read(1) != b"\n":
                return None
        file.readline()
        return starts if file.tell() == size else None


def _scanned_starts(path: Path) -> list[int]:
    starts = [0]
    with path.open("rb", buffering=SCAN_BUFFER) as file:
        for line in file:
            starts.append(starts[-1] + len(line))
    return starts[:-1]


def _by_key(path: Path, starts: list[int]) -> Offsets:
    offsets: Offsets = {}
    with path.open("rb") as file:
        for row, start in enumerate(starts, 1):
            try:
                key = read_key(file, start)
            except UnicodeDecodeError as error:
                raise InputError(f"{path}, row {row}: the key is not UTF-8 text") from error
            if key in offsets:
                raise InputError(f"{path}, row {row}: the key '{key}' is also in row {offsets[key][0]}")
            if key:
                offsets[key] = row, start
    return offsets
