"""The feature cache makes a run faster, and never makes it different."""

import os
import shutil

from runs import Process, outcome, train_command


def test_a_cold_warm_damaged_or_absent_cache_gives_the_same_run(squares, tiny_blip, tmp_path):
    data, cache = shutil.copytree(squares, tmp_path / "data"), tmp_path / "cache"

    def trained(name, *options):
        command = train_command(data, tiny_blip, tmp_path / name, *options)
        process = Process(command, environment={"XDG_CACHE_HOME": str(cache)}).wait()
        assert process.code == 0, process.output
        return outcome(tmp_path / name)

    def entries():
        return {path: path.stat().st_ino for path in cache.glob("*/features/*")}

    cold, written = trained("cold"), entries()
    assert len(written) == 16
    assert trained("warm") == cold
    assert entries() == written

    cut, flipped, *_ = written
    os.truncate(cut, 300)
    flipped.write_bytes(flipped.read_bytes()[:-8] + bytes(8))
    assert trained("damaged") == cold
    assert {path for path, inode in entries().items() if inode != written[path]} == {cut, flipped}

    image = data / "images" / "train_0.png"
    status = image.stat()
    shutil.copy(data / "images" / "train_1.png", image)
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))
    edited = trained("edited")
    assert edited != cold
    assert edited == trained("uncached", "run.cache_gb=0")
