"""Training commands as real processes, forked from a server that has already imported the package."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from safetensors.torch import load_file
from small_models import DEVICE

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["warm_start"])
_PATIENCE = 180


def train_command(data, weights, folder, *options):
    """On `squares`: five steps in a plain epoch, the last one short, and a save after each."""
    files = [str(data / "train.json"), "--val", str(data / "val.json"), "-o", str(folder)]
    model = ["model.arch=hybrid_prompt", f"model.weights={weights}", "model.precision=float32"]
    run = [f"run.device={DEVICE}", "run.max_epoch=1", "run.batch_size_train=8", "run.save_seconds=0"]
    rates = ["run.init_lr=1e-3", "run.head_lr=1e-3"]
    return ["train", *files, *model, *run, *rates, "datasets.coco_vqa.calibration_share=0", *options]


def ensemble_command(rows, blip, smolvlm, folder, *options):
    """The default recipe, with a save after each step. From 150 rows on, it stops early and fits its mix."""
    model = [f"model.weights={blip}", f"model.smolvlm_weights={smolvlm}", "model.precision=float32"]
    run = [f"run.device={DEVICE}", "run.batch_size_train=64", "run.save_seconds=0"]
    return ["train", str(rows), "-o", str(folder), *model, *run, *options]


class Process:
    """`hybridprompt` or train.py, leading its own process group. It first calls `fault`, if there is one."""

    def __init__(self, command, fault=None, environment=()):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        arguments = (command, fault, {**os.environ, **dict(environment)}, self._output.name)
        self._process = _SERVER.Process(target=_main, args=arguments)
        # The first start launches the server, which takes its import path from the environment.
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        with patch.dict(os.environ, PYTHONPATH=path, OMP_NUM_THREADS="1"):
            self._process.start()

    @property
    def output(self):
        return Path(self._output.name).read_text()

    @property
    def code(self):
        return self._process.exitcode

    def wait(self):
        self._process.join(_PATIENCE)
        if self.code is None:
            self.kill()
            raise TimeoutError(self.output)
        return self

    def wait_for(self, text):
        """Until the process prints `text`, or ends."""
        deadline = time.monotonic() + _PATIENCE
        while self.code is None and text not in self.output:
            assert time.monotonic() < deadline, self.output
            time.sleep(0.005)
        return self

    def kill(self):
        if self.code is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        return self


def _main(command, fault, environment, output):
    from lavis_hybridprompt.cli import launcher, main

    os.setsid()
    os.environ.update(environment)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.__stdout__, sys.__stderr__):
        os.dup2(descriptor, stream.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if fault:
        fault()
    (launcher if command[0] == "--cfg-path" else main).main(command)


def run(command, fault=None):
    return Process(command, fault).wait()


def succeed(command):
    process = run(command)
    assert process.code == 0, process.output
    return process


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "MASTER_ADDR": "127.0.0.1",
}


def start_ranks(commands, faults=(None, None)):
    """One process for each command. NCCL lets them share a GPU if each has a host name of its own."""
    group = {**LOOPBACK, "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(len(commands))}
    return [
        Process(command, fault, {**group, "RANK": str(rank), "NCCL_HOSTID": f"rank-{rank}"})
        for rank, (command, fault) in enumerate(zip(commands, faults, strict=True))
    ]


def copy_with_paths(source, target, old, new):
    """Copy a folder, changing a path wherever its JSON files name it."""
    shutil.copytree(source, target)
    for path in target.rglob("*.json*"):
        path.write_text(path.read_text().replace(str(old), str(new)))


def models(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("model.safetensors")}


def log_of(folder, event=None):
    entries = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [entry for entry in entries if event in (None, entry["event"])]


def outcome(folder):
    """Everything that an interruption must not change, down to the bit."""
    metrics = json.loads((folder / "metrics.json").read_text())
    state = load_file(folder / "resume.safetensors")
    return {
        "models": models(folder),
        "optimizer": {name: t.numpy().tobytes() for name, t in state.items() if name.startswith("optimizer")},
        "metrics": {key: value for key, value in metrics.items() if key != "train_seconds"},
        "decisions": [
            {key: value for key, value in entry.items() if key != "predictions"}
            for entry in log_of(folder)
            if entry["event"] != "train"
        ],
        "files": sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.name != ".lock"),
    }


def soak(command_for, folder, kills, seed=0):
    """Kill runs at random moments until `kills` have landed, and return how many runs that took.

    After each kill every saved model must open, and each run must end as an unbroken one does.
    """
    from lavis_hybridprompt.store.model_folder import StoredModel

    rng, unbroken = random.Random(seed), Process(command_for(folder / "unbroken"))
    unbroken.wait_for("Run folder")
    started = time.monotonic()
    assert unbroken.wait().code == 0, unbroken.output
    seconds, expected = time.monotonic() - started, outcome(folder / "unbroken")
    runs = 0
    while kills:
        runs += 1
        broken, saved = folder / f"run_{runs}", set()
        while kills and not (broken / "metrics.json").exists():
            process = Process(command_for(broken)).wait_for("Run folder")
            time.sleep(rng.uniform(0, seconds / 2))
            assert process.kill().code in (0, -signal.SIGKILL), process.output
            kills -= process.code != 0
            saved |= {name for name in ("best", "last") if (broken / name / "model.safetensors").exists()}
            for name in saved:
                assert StoredModel.open(broken / name).tensors()
        succeed(command_for(broken))
        assert outcome(broken) == expected, f"{broken} differs from the unbroken run"
    return runs
