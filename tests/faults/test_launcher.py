"""train.py under torch's launcher, as users type it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from runs import LOOPBACK, free_port

TRAIN = Path(__file__).parents[2] / "train.py"
RECIPE = """
model: {weights: weights, precision: float32}
datasets:
  coco_vqa:
    build_info:
      annotations: {train: {storage: data/train.json}, val: {storage: data/val.json}}
run: {output_dir: output, device: cpu, batch_size_train: 4, log_freq: 1, save_seconds: 1000}
"""


@pytest.fixture
def launch(squares, tiny_blip, tmp_path):
    """Starts a node, which has a folder of its own for its data, weights, cache and output."""
    started, port = [], free_port()

    def start(rank, nodes, *options):
        home = tmp_path / f"node_{rank}"
        shutil.copytree(squares, home / "data")
        shutil.copytree(tiny_blip, home / "weights")
        (home / "recipe.yaml").write_text(RECIPE)
        group = f"--nnodes {nodes} --node_rank {rank} --master_addr 127.0.0.1 --master_port {port}".split()
        script = [str(TRAIN), "--cfg-path", "recipe.yaml", "--options", *options]
        with (home / "out").open("w") as out, (home / "log").open("w") as log:
            node = subprocess.Popen(
                [sys.executable, "-m", "torch.distributed.run", *group, *script],
                cwd=home,
                env={**os.environ, **LOOPBACK, "XDG_CACHE_HOME": str(home / "cache"), "OMP_NUM_THREADS": "1"},
                stdout=out,
                stderr=log,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        started.append(node)
        return node, home

    yield start
    for node in started:
        node.terminate()
        node.wait()


def test_two_nodes_need_no_shared_folder(launch):
    (first, home), (second, other_home) = (launch(rank, 2, "run.max_epoch=1") for rank in range(2))
    assert (first.wait(300), second.wait(300)) == (0, 0), (home / "log").read_text()
    metrics = json.loads((home / "out").read_text())
    folder = Path(metrics["folder"])
    assert folder.parent == home / "output" and metrics["steps"] == 5
    assert len(json.loads((folder / "result" / "val_vqa_result.json").read_text())) == 12
    assert not (other_home / "output").exists() and not (other_home / "out").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_to_the_launcher_saves_first(launch, number):
    from lavis_hybridprompt.store.run_folder import RunFolder

    # 36 steps in the epoch, so that the signal arrives inside it.
    node, home = launch(0, 1, "run.max_epoch=9", "run.batch_size_train=1", "run.num_workers=1")
    deadline = time.monotonic() + 300
    while "step 1/" not in (home / "log").read_text():
        assert node.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
        time.sleep(0.005)
    node.send_signal(number)
    node.wait(60)
    saved = re.search(r"Stopped and saved at step (\d+)", (home / "log").read_text())
    assert saved, (home / "log").read_text()
    assert RunFolder(next((home / "output").iterdir())).load_state(0).step == int(saved[1])
