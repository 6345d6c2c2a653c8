"""kill -9, Ctrl-C and SIGTERM. The same command must end exactly as an unbroken run does."""

import signal
from functools import partial

import pytest
from faults import (
    before_replacing,
    die,
    die_inside_next_large_write,
    during_step,
    interrupt_with_closed_output,
    signal_group,
)
from runs import models, outcome, run, soak, succeed


def test_kills_mid_epoch_and_mid_write_resume_to_the_same_bits(long_command, unbroken, tmp_path):
    command = long_command(tmp_path)
    assert run(command, partial(during_step, 3, die)).code == -signal.SIGKILL

    second = run(command, partial(during_step, 8, die_inside_next_large_write))
    assert second.code == -signal.SIGXFSZ
    assert "resumed at step 2" in second.output
    assert any("tmp" in path.name for path in tmp_path.iterdir())

    assert "resumed at step 7" in succeed(command).output
    assert outcome(tmp_path) == outcome(unbroken)


def test_a_kill_at_each_write_that_ends_an_epoch_changes_nothing(long_command, unbroken, tmp_path):
    command = long_command(tmp_path)
    for name in (
        "run.json",
        "resume.safetensors",
        "last/model.safetensors",
        "epoch_0001/model.safetensors",
        "best/model.safetensors",
        "epoch_0002/config.json",
        "curves.png",
        "rows.json",
        "report.html",
        "metrics.json",
    ):
        assert run(command, partial(before_replacing, name, 1, die)).code == -signal.SIGKILL, name
    succeed(command)
    assert outcome(tmp_path) == outcome(unbroken)


def test_random_kills(long_command, tmp_path):
    assert soak(long_command, tmp_path, kills=4) >= 1


def test_signals_save_first_with_any_number_of_loading_threads(long_command, unbroken, tmp_path):
    for step, number, workers in [(2, signal.SIGINT, 3), (5, signal.SIGTERM, 0), (7, signal.SIGTERM, 1)]:
        command = long_command(tmp_path, "run.save_seconds=1000", f"run.num_workers={workers}")
        stopped = run(command, partial(during_step, step, partial(signal_group, number)))
        assert stopped.code == 130, stopped.output
        assert f"Stopped and saved at step {step}." in stopped.output
        assert "Traceback" not in stopped.output
    assert "resumed at step 7" in succeed(command).output
    assert outcome(tmp_path) == outcome(unbroken)


def test_ctrl_c_saves_though_nothing_reads_the_output(command, tmp_path):
    same = command(tmp_path, "run.save_seconds=1000", "run.log_freq=1")
    assert run(same, partial(during_step, 4, interrupt_with_closed_output)).code != 0
    assert "resumed at step 4" in succeed(same).output


@pytest.mark.parametrize("lost", ["resume.safetensors", "log.jsonl"])
def test_losing_a_file_does_not_restart_over_the_best_model(long_command, tmp_path, lost):
    command = long_command(tmp_path)
    run(command, partial(during_step, 7, die))
    saved = models(tmp_path)
    (tmp_path / lost).unlink()
    refused = run(command)
    assert refused.code == 1
    assert lost in refused.output and "model.checkpoint" in refused.output
    assert "best/model.safetensors" in saved and models(tmp_path) == saved


def test_kills_around_calibration_and_unvalidated_epochs_change_nothing(command, tmp_path):
    options = ("datasets.coco_vqa.calibration_share=0.5", "run.max_epoch=3", "run.validate_every=2")
    assert "set aside" in succeed(command(tmp_path / "unbroken", *options)).output
    same = command(tmp_path / "broken", *options)
    for name in ("last/model.safetensors", "best/model.safetensors", "curves.png", "metrics.json"):
        assert run(same, partial(before_replacing, name, 1, die)).code == -signal.SIGKILL, name
    succeed(same)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")
