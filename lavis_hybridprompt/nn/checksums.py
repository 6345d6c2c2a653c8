"""Naming pretrained weights by their content, and noticing damage to the files beside them."""

import hashlib
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from lavis_hybridprompt.files import cache_folder, write_text

SIDE_FILES = ("config.json", "vocab.txt", "tokenizer.json")
ONNX_SIDE_FILES = ("inference.yml",)
DIGITS = 16
_SETTLED_SECONDS = 60


def side_files(weights: Path) -> tuple[str, ...]:
    """Stored checksums cover exactly these, in this order."""
    return ONNX_SIDE_FILES if weights.suffix == ".onnx" else SIDE_FILES


def checksum(weights: Path) -> str:
    """`DIGITS` for the weights, then as many for the side files. Earlier releases stored the first half."""
    side = hashlib.sha256()
    for path in filter(Path.is_file, map(weights.with_name, side_files(weights))):
        content = path.read_bytes().replace(b"\r\n", b"\n")  # git converts line ends on Windows
        side.update(f"{path.name} {len(content)}\n".encode() + content)
    status = weights.stat()
    changed = max(status.st_mtime_ns, status.st_ctime_ns)
    state = repr((weights.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return _weights_digest(weights, state, changed) + side.hexdigest()[:DIGITS]


def is_damaged(path: Path) -> bool:
    """Whether a side file is blank, holds zero bytes, or differs from the hash that the hub gave for it."""
    content = path.read_bytes()
    if not content or b"\0" in content:
        return True
    # The hub's cache links to blobs that are named by git's hash, or by SHA-256 if they are large.
    blob = path.readlink() if path.is_symlink() else Path()
    if blob.parent.name != "blobs" or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", blob.name):
        return False
    git = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
    return blob.name not in (git.hexdigest(), hashlib.sha256(content).hexdigest())


@cache
def _weights_digest(path: Path, state: str, changed_ns: int) -> str:
    """Reading gigabytes takes seconds, so the result is kept for as long as the file's `state` lasts."""
    note = cache_folder() / "checksums" / hashlib.sha256(state.encode()).hexdigest()
    with suppress(OSError, ValueError):
        if re.fullmatch(f"[0-9a-f]{{{DIGITS}}}", noted := note.read_text(encoding="ascii")):
            return noted
    # A new file can change again within one tick of the file system's clock, or be lost in a power cut.
    settled = time.time() - changed_ns / 1e9 > _SETTLED_SECONDS
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    if settled:
        with suppress(OSError):
            write_text(note, digest.hexdigest()[:DIGITS])
    return digest.hexdigest()[:DIGITS]
