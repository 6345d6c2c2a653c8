"""The probe is fitted outside the steps, so its runs need faults of their own."""

import json
import signal
from functools import partial

import pytest
import torch
from faults import before_replacing, die, during_step
from runs import outcome, run, start_ranks, succeed
from safetensors.torch import load_file

DEFAULT = ["model.template=false", "model.probe=true", "model.verified_answers=3"]
QUICK = ["model.template=false", "model.probe=true", "model.tune=prompts"]


@pytest.mark.parametrize(
    ("options", "faults"),
    [
        (DEFAULT, [partial(during_step, 1, die), partial(during_step, 3, die)]),
        (QUICK, [partial(before_replacing, name, 1, die) for name in ("resume.*", "best/model.*")]),
    ],
    ids=["default", "quick"],
)
def test_kills_around_the_probe_change_nothing(command, tmp_path, options, faults):
    succeed(command(tmp_path / "unbroken", *options))
    for fault in faults:
        assert run(command(tmp_path / "broken", *options), fault).code == -signal.SIGKILL
    assert "resumed at step" in succeed(command(tmp_path / "broken", *options)).output
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_two_processes_fit_the_probe_and_the_scores_as_one_does(command, tmp_path):
    options = [*QUICK, "run.batch_size_eval=6"]
    succeed(command(tmp_path / "one", *options))
    for process in start_ranks([command(tmp_path / "two", *options)] * 2):
        assert process.wait().code == 0, process.output
    one, two = (load_file(tmp_path / name / "best/model.safetensors") for name in ("one", "two"))
    assert one["probe.weights"].any() and one["confidence"][1] > 0
    torch.testing.assert_close(one, two, atol=1e-3, rtol=1e-3)
    metrics = json.loads((tmp_path / "two/metrics.json").read_text())
    assert metrics["accuracy"] > metrics["accuracy_before"]
