"""The ensemble decides as it goes: tiles, experts, length, the best epoch. A resumed run decides alike."""

import json
import shutil
import signal
from functools import partial

import pytest
import torch
from faults import before_replacing, die, during_pass, during_step
from runs import ensemble_command, log_of, outcome, run, start_ranks, succeed
from safetensors.torch import load_file
from tiny import write_questions

QUICK = "model.experts=[probe]"
ALL_EXPERTS = "model.experts=[blip,smolvlm,probe,verification,hybrid_prompt]"


def at_write(name, nth=1):
    return partial(before_replacing, name, nth, die)


def at_pass(title, nth=1):
    return partial(during_pass, title, nth, die)


def at_step(number):
    return partial(during_step, number, die)


def survive(command, faults):
    for fault in faults:
        killed = run(command, fault)
        assert killed.code == -signal.SIGKILL, f"{fault}\n{killed.output}"
    return succeed(command)


@pytest.fixture(scope="module")
def default(tiny_blip, tiny_smolvlm, tmp_path_factory):
    """`default(folder, *options)`: on enough rows to stop early, with validation held out of them."""
    rows = write_questions(tmp_path_factory.mktemp("many"), "train", 55)
    return partial(ensemble_command, rows, tiny_blip, tiny_smolvlm)


@pytest.fixture(scope="module")
def whole(default, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    succeed(default(folder))
    return folder


def test_kills_in_each_part_of_the_default_recipe_change_nothing(default, whole, tmp_path):
    ends = [entry["step"] for entry in log_of(whole, "validation")]
    steps = json.loads((whole / "metrics.json").read_text())["steps"]
    assert len(ends) > 2 and steps > ends[-1] + 1, "the run needs two epochs and a closing one"
    faults = [
        at_pass("Held-out loss", 2),  # while tiles are chosen
        at_pass("Fitting the probe"),
        at_step(2),
        at_pass("Held-out loss"),
        at_write("best/model.safetensors"),
        at_write("curves.png"),  # the epoch's decision is logged, and no step has followed
        at_step(ends[1] + 2),
        at_step(ends[-1] + 1),
        at_step(ends[-1] + 2),
        at_pass("Fitting the probe"),
        at_write("best/model.safetensors"),
        at_write("report.html"),
        at_write("metrics.json"),
    ]
    assert f"resumed at step {steps}" in survive(default(tmp_path), faults).output
    assert outcome(tmp_path) == outcome(whole)


@pytest.mark.parametrize(
    ("options", "faults"),
    [
        ([QUICK], [at_write("resume.*"), at_write("best/model.*"), at_write("best/model.*", 2)]),
        (
            [ALL_EXPERTS, "model.tiles=1", "model.dropout=0.1", "run.max_epoch=3", "run.validate_every=2"],
            [
                at_step(1),
                at_write("last/model.*"),
                at_step(7),
                at_write("last/model.*"),
                at_write("rows.json"),
            ],
        ),
    ],
    ids=["quick", "every expert"],
)
def test_kills_change_nothing_with_other_experts(default, tmp_path, options, faults):
    succeed(default(tmp_path / "unbroken", *options))
    assert "resumed at step" in survive(default(tmp_path / "broken", *options), faults).output
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_an_update_survives_kills_and_a_move_of_all_its_files(tiny_blip, tiny_smolvlm, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    options = ["run.max_epoch=2", "run.batch_size_train=16", "model.tiles=1"]
    succeed(
        ensemble_command(write_questions(here, "old", 8), tiny_blip, tiny_smolvlm, here / "old", *options)
    )
    write_questions(here / "new", "new", 6)

    def update(home, name):
        start = f"model.checkpoint={home / 'old'}"
        return ensemble_command(home / "new/new.json", tiny_blip, tiny_smolvlm, home / name, start, *options)

    assert "24 of the checkpoint's rows" in succeed(update(here, "unbroken")).output
    for fault in (at_pass("Fitting the probe"), at_step(2), at_write("best/model.*"), at_step(5)):
        assert run(update(here, "broken"), fault).code == -signal.SIGKILL
    shutil.move(here, there)
    assert "resumed at step" in survive(update(there, "broken"), [at_write("rows.json")]).output
    assert outcome(there / "broken") == outcome(there / "unbroken")


def test_two_processes_resume_the_ensemble_to_the_same_bits(default, tmp_path):
    def together(name, faults=(None, None)):
        options = ["run.batch_size_train=32", "run.sharded_optimizer=true", "run.batch_size_eval=12"]
        ranks = [process.wait() for process in start_ranks([default(tmp_path / name, *options)] * 2, faults)]
        return [process.code for process in ranks], "".join(process.output for process in ranks)

    codes, output = together("unbroken")
    assert codes == [0, 0], output
    ends = [entry["step"] for entry in log_of(tmp_path / "unbroken", "validation")]
    for faults in [
        (None, at_pass("Held-out loss", 2)),
        (at_write("best/model.*"), None),
        (None, at_step(ends[-1] + 2)),
    ]:
        codes, output = together("broken", faults)
        assert sorted(codes) == [-signal.SIGKILL, 1] and "Traceback" not in output, output
    codes, output = together("broken")
    assert codes == [0, 0], output
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_two_processes_fit_the_probe_and_the_mix_as_one_does(default, tmp_path):
    options = [QUICK, "run.batch_size_eval=6"]
    succeed(default(tmp_path / "one", *options))
    for process in start_ranks([default(tmp_path / "two", *options)] * 2):
        assert process.wait().code == 0, process.output
    one, two = (load_file(tmp_path / name / "best/model.safetensors") for name in ("one", "two"))
    assert one["probe.weights"].any() and one["calibration.bias"] != 0
    torch.testing.assert_close(one, two, atol=1e-3, rtol=1e-3)
    metrics = json.loads((tmp_path / "two/metrics.json").read_text())
    assert metrics["accuracy"] > metrics["accuracy_before"]
