import os
import time
from pathlib import Path

import pytest

from lavis_hybridprompt.nn import checksums
from lavis_hybridprompt.nn.checksums import checksum


@pytest.fixture
def weights(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "cache_folder", lambda: tmp_path / "cache")
    (tmp_path / "model.bin").write_bytes(b"first")
    return tmp_path / "model.bin"


@pytest.fixture
def restart(monkeypatch, weights):
    """Gives the checksum that a new process finds some seconds later, and whether it read the weights."""
    now, open_path, opened = time.time(), Path.open, []
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.append(path) or open_path(path, *a, **k))

    def restart(seconds):
        monkeypatch.setattr(time, "time", lambda: now + seconds)
        checksums._weights_digest.cache_clear()
        opened.clear()
        return checksum(weights), weights in opened

    return restart


def test_weights_are_read_at_each_start_only_while_they_are_new(restart):
    sums, read = zip(*map(restart, (1, 2, 600, 601)), strict=True)
    assert len(set(sums)) == 1 and read == (True, True, True, False)


def test_a_change_that_keeps_the_size_and_date_is_noticed(weights, restart):
    before, status = restart(600)[0], weights.stat()
    time.sleep(0.02)  # a tick of the file system's clock
    weights.write_bytes(b"other")
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert restart(700)[0] != before


@pytest.mark.parametrize("content", [b"", b"\0" * 16, b"\xff"])
def test_a_damaged_note_is_ignored(restart, tmp_path, content):
    before, _ = restart(600)
    (note,) = (tmp_path / "cache" / "checksums").iterdir()
    note.write_bytes(content)
    assert restart(700) == (before, True)


def test_a_cache_that_cannot_be_written_is_no_obstacle(restart, tmp_path):
    (tmp_path / "cache").touch()
    assert restart(600) == restart(700)
