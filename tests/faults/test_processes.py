"""Two gloo processes against one."""

import json
import math
import os
import signal
from functools import partial

import pytest
import torch
from faults import count_answered, die, during_step, freeze, poison_gradients, run_out_of_memory, signal_group
from runs import outcome, start_ranks, succeed
from safetensors.torch import load_file

HALF = "run.batch_size_train=4"
SHARDED = "run.sharded_optimizer=true"


def together(command, faults=(None, None)):
    return [process.wait() for process in start_ranks([command, command], faults)]


def succeed_together(command, faults=(None, None)):
    ranks = together(command, faults)
    assert [process.code for process in ranks] == [0, 0], ranks[0].output + ranks[1].output
    assert "Warning" not in ranks[0].output + ranks[1].output
    return ranks


def assert_same_updates(folder, other):
    """Adam's moments are compared too, since its update would hide a gradient that is wrongly scaled."""
    ours, theirs = (load_file(run / "resume.safetensors") for run in (folder, other))
    assert ours.keys() == theirs.keys()
    for kind in ("model/", ":exp_avg", ":exp_avg_sq"):
        names = [name for name in ours if name.startswith(kind) or name.endswith(kind)]
        a, b = (torch.cat([state[name].flatten() for name in names]) for state in (ours, theirs))
        assert (a - b).norm() < 1e-4 * a.norm(), kind
    first, second = ((run / "log.jsonl").read_text().splitlines() for run in (folder, other))
    for a, b in zip(map(json.loads, first), map(json.loads, second), strict=True):
        assert a.get("losses", {}) == pytest.approx(b.get("losses", {}), rel=1e-4, abs=1e-4)
        assert a.get("accuracy") == b.get("accuracy")


@pytest.mark.parametrize(
    ("shared", "one", "two"),
    [
        pytest.param(
            ["run.adversarial.epochs=1", "run.adversarial.steps=2"],
            [],
            [HALF],
            id="short last batch, adversarial stage",
        ),
        pytest.param(
            ["--shots", "25"],
            ["run.batch_size_train=12"],
            ["run.batch_size_train=2", "run.accum_grad_iters=3", SHARDED],
            id="accumulation, sharded, one question in the last step",
        ),
    ],
)
def test_two_processes_make_the_updates_of_one(command, tmp_path, shared, one, two):
    shared = ["model.dropout=0", "run.max_grad_norm=1e6", "run.log_freq=1", *shared]
    succeed(command(tmp_path / "one", *one, *shared))
    succeed_together(command(tmp_path / "two", *two, *shared))
    assert_same_updates(tmp_path / "one", tmp_path / "two")


@pytest.mark.parametrize(("batch", "shares"), [(5, [6, 6]), (9, [9, 3]), (64, [12, 0])])
def test_each_question_is_scored_once(squares, unbroken, tmp_path, batch, shares):
    options = [
        f"model.checkpoint={unbroken / 'last'}",
        f"datasets.coco_vqa.build_info.annotations.val.storage={squares / 'val.json'}",
        f"run.output_dir={tmp_path}",
        f"run.batch_size_eval={batch}",
    ]
    (tmp_path / "evaluate.yaml").write_text("run: {evaluate: true, device: cpu}")
    command = ["--cfg-path", str(tmp_path / "evaluate.yaml"), "--options", *options]
    ranks = succeed_together(command, (count_answered, count_answered))
    assert [process.output.count("answered one") for process in ranks] == shares
    answers = "result/val_vqa_result.json"
    ours, theirs = (
        json.loads(file.read_text()) for file in (*tmp_path.glob(f"*/{answers}"), unbroken / answers)
    )
    assert [{**row, "image": None} for row in ours] == [{**row, "image": None} for row in theirs]


def test_a_sharded_run_survives_a_dead_rank_and_a_signal_to_one(long_command, tmp_path):
    succeed_together(long_command(tmp_path / "unbroken", HALF, SHARDED))
    command = long_command(tmp_path / "broken", HALF, SHARDED)

    main, dead = together(command, (None, partial(during_step, 3, die)))
    assert (main.code, dead.code) == (1, -signal.SIGKILL)
    assert "Another process of this run has stopped" in main.output and "Traceback" not in main.output

    stopped = together(command, (None, partial(during_step, 7, partial(signal_group, signal.SIGTERM))))
    assert [process.code for process in stopped] == [130, 130]
    assert "resumed at step 2" in stopped[0].output

    assert "resumed at step 7" in succeed_together(command)[0].output
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_a_stuck_rank_times_out_and_one_process_takes_over(command, tmp_path):
    both = command(tmp_path, HALF, SHARDED, "run.timeout_minutes=0.15")
    main, stuck = start_ranks([both, both], (None, partial(during_step, 3, freeze)))
    try:
        assert main.wait().code == 1
    finally:
        stuck.kill()
    assert "does not answer" in main.output and "Traceback" not in main.output
    assert "resumed at step 2" in succeed(command(tmp_path)).output


def test_a_non_finite_gradient_on_one_rank_stops_both(command, tmp_path):
    poison = partial(during_step, 2, partial(poison_gradients, math.inf))
    for process in together(command(tmp_path, HALF), (None, poison)):
        assert process.code == 1 and "not finite at step 2" in process.output


def test_a_process_that_fails_shows_its_own_cause(command, tmp_path):
    other, failed = together(command(tmp_path, HALF), (None, partial(during_step, 2, run_out_of_memory)))
    assert (other.code, failed.code) == (1, 1)
    assert "CUDA out of memory" in failed.output and "Another process" not in failed.output
    assert "Another process of this run has stopped" in other.output


def test_a_damaged_state_is_named_by_the_main_process(command, tmp_path):
    together(command(tmp_path, HALF), (None, partial(during_step, 3, die)))
    os.truncate(tmp_path / "resume.safetensors", 1000)
    main, other = together(command(tmp_path, HALF))
    assert (main.code, other.code) == (1, 1) and "Traceback" not in main.output + other.output
    assert "resume.safetensors" in main.output.splitlines()[-1]


def test_processes_with_other_settings_are_refused(command, tmp_path):
    for process in start_ranks([command(tmp_path), command(tmp_path, "run.head_lr=0.1")]):
        assert process.wait().code == 1 and "run.head_lr differs between processes" in process.output
    assert not any(tmp_path.iterdir())
