"""The answers of a long prediction so far, so that an interrupted one goes on where it stopped."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from lavis_hybridprompt.errors import InputError


class Journal:
    def __init__(self, file: IO[bytes], identity: str) -> None:
        self._file = file
        self._offsets: dict[int, int] = {}
        header = identity.encode() + b"\n"
        file.seek(0)
        end = len(header) if file.readline() == header else 0
        for line in file if end else ():
            try:
                place, _ = json.loads(line[: line.index(b"\n")])
            except (ValueError, TypeError):  # cut short, or garbled by a power cut
                break
            self._offsets[place] = end
            end += len(line)
        file.truncate(end)
        if not end:
            file.write(header)

    def __contains__(self, place: int) -> bool:
        return place in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, place: int, row: dict[str, Any]) -> None:
        self._offsets[place] = self._file.seek(0, 2)
        self._file.write(f"{json.dumps([place, row])}\n".encode())
        self._file.flush()

    def rows(self) -> Iterator[dict[str, Any]]:
        """In order of place, read back one at a time."""
        for place in sorted(self._offsets):
            self._file.seek(self._offsets[place])
            yield json.loads(self._file.readline())[1]


@contextmanager
def journal_for(output: Path, identity: str) -> Iterator[Journal]:
    """Earlier answers count only if `identity` is the same. The journal goes once the block succeeds."""
    output.parent.mkdir(parents=True, exist_ok=True)
    path, lock = (output.with_name(f".{output.name}.{suffix}") for suffix in ("partial", "lock"))
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is writing {output} right now.") from None
    worth_keeping = True
    try:
        with held, path.open("ab+") as file:
            journal = Journal(file, identity)
            try:
                yield journal
            finally:
                worth_keeping = len(journal) > 0
            worth_keeping = False
    finally:
        if not worth_keeping:
            path.unlink(missing_ok=True)
            lock.unlink(missing_ok=True)
