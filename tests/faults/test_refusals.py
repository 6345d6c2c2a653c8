"""Faults that end in a clear error, with earlier work intact."""

import math
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
from faults import die, during_step, freeze, limit_file_size, poison_gradients
from runs import Process, models, outcome, run, succeed, train_command
from safetensors.torch import load_file
from tiny import write_questions


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(process, *words):
    assert process.code == 1, process.output
    assert "Traceback" not in process.output
    error = process.output.splitlines()[-1]
    assert error.startswith("error: ") and all(word in error for word in words), error


@pytest.fixture(scope="module")
def killed_at_step_7(long_command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    assert run(long_command(folder), partial(during_step, 7, die)).code == -signal.SIGKILL
    return folder


@pytest.fixture
def halfway(killed_at_step_7, tmp_path):
    return shutil.copytree(killed_at_step_7, tmp_path / "run")


def test_a_finished_run_exits_0_and_changes_nothing(long_command, unbroken):
    before = contents(unbroken)
    assert "already finished" in succeed(long_command(unbroken)).output
    assert contents(unbroken) == before


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("run.seed=7", "another run"),
        ("run.head_lr=0.5", "run.head_lr was 0.001, and is now 0.5"),
        ("model.dropout=0.2", "model.dropout"),
        ("run.accum_grad_iters=2", "global batch size"),
        ("run.evaluate=true", "run.evaluate"),
    ],
)
def test_other_settings_are_refused(long_command, halfway, option, named):
    before = contents(halfway)
    assert_refused(run(long_command(halfway, option)), named)
    assert contents(halfway) == before


@pytest.mark.parametrize("edited", ["train.json", "images/val_0.png"])
def test_other_data_is_refused(long_command, squares, halfway, tmp_path, edited):
    data = shutil.copytree(squares, tmp_path / "data")
    write_questions(tmp_path / "other", "train", 12, seed=1)
    write_questions(tmp_path / "other", "val", 4, seed=1)
    shutil.copy(tmp_path / "other" / edited, data / edited)
    moved = [word.replace(str(squares), str(data)) for word in long_command(halfway)]
    assert_refused(run(moved), "another run: data.", "differs")


def test_a_second_run_at_the_same_time_is_refused(long_command, halfway):
    first = Process(long_command(halfway), partial(during_step, 7, freeze)).wait_for("frozen")
    try:
        before = contents(halfway)
        assert_refused(run(long_command(halfway)), "Another run is using")
        assert contents(halfway) == before
    finally:
        first.kill()


def test_a_model_folder_is_not_trained_into(command, halfway):
    before = models(halfway)
    assert_refused(run(command(halfway / "best")), "model.safetensors", "not a run")
    assert models(halfway) == before


def test_a_full_disk_names_the_file_and_the_run_goes_on_later(long_command, unbroken, halfway):
    command, state = long_command(halfway), (halfway / "resume.safetensors").read_bytes()
    assert_refused(run(command, partial(during_step, 7, limit_file_size)), "resume.safetensors", "too large")
    assert (halfway / "resume.safetensors").read_bytes() == state
    assert not [path for path in halfway.rglob("*") if "tmp" in path.name]
    assert "resumed at step 6" in succeed(command).output
    assert outcome(halfway) == outcome(unbroken)


def test_a_non_finite_step_stops_before_it_reaches_the_weights(long_command, halfway):
    saved = models(halfway)
    stopped = run(long_command(halfway), partial(during_step, 8, partial(poison_gradients, math.nan)))
    assert_refused(stopped, "not finite at step 8")
    assert models(halfway) == saved
    assert all(tensor.isfinite().all() for tensor in load_file(halfway / "resume.safetensors").values())


def test_a_rate_that_diverges_is_a_clear_error(command, tmp_path):
    assert_refused(run(command(tmp_path, "run.init_lr=1e30", "run.head_lr=1e30")), "not finite", "lower")


def test_after_a_truncated_state_the_advice_works(long_command, halfway, tmp_path):
    saved = models(halfway)
    os.truncate(halfway / "resume.safetensors", 100_000)
    assert_refused(run(long_command(halfway)), "resume.safetensors", "truncated", "model.checkpoint")
    succeed(long_command(tmp_path / "new", f"model.checkpoint={halfway / 'last'}", "run.max_steps=1"))
    assert models(halfway) == saved


def test_a_truncated_model_is_named(squares, halfway):
    os.truncate(halfway / "best" / "model.safetensors", 5000)
    asked = run(["ask", str(squares / "images" / "val_0.png"), "What is it?", "--model", str(halfway)])
    assert_refused(asked, "best/model.safetensors", "truncated")


def test_an_image_that_vanishes_under_a_loading_thread_is_named(squares, tiny_blip, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    command = train_command(data, tiny_blip, tmp_path / "run", "run.max_epoch=2", "run.num_workers=1")
    vanish = partial(os.remove, data / "images" / "val_1.png")
    assert_refused(run(command, partial(during_step, 2, vanish)), "val_1.png")


def test_without_network_or_cached_weights_the_error_says_what_to_do(squares, tmp_path):
    command = train_command(squares, "Salesforce/blip-vqa-base", tmp_path / "run")
    empty = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
    ended = subprocess.run(
        [sys.executable, "-m", "lavis_hybridprompt", *command],
        env={**os.environ, **empty},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert "Salesforce/blip-vqa-base" in ended.stderr and "local copy" in ended.stderr
    assert not (tmp_path / "run").exists()
