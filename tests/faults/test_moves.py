"""A stopped run goes on after its files have moved, and under a release with other defaults."""

import json
import shutil
import signal
from functools import partial

import pytest
from faults import change_default, die, during_step
from runs import outcome, run, succeed, train_command


def ask(model, data):
    return run(["ask", str(data / "images/val_0.png"), "What color is it?", "--model", str(model)])


@pytest.mark.parametrize("weights_now", ["there/weights", "elsewhere/renamed"])
def test_a_run_resumes_after_it_has_moved_with_its_data_and_weights(
    squares, tiny_blip, tmp_path, weights_now
):
    here, there = shutil.copytree(squares, tmp_path / "here"), tmp_path / "there"
    weights, options = (
        shutil.copytree(tiny_blip, here / "weights"),
        ["run.max_epoch=2", "run.keep_snapshots=2"],
    )
    succeed(train_command(here, weights, tmp_path / "unbroken", *options))
    killed = run(train_command(here, weights, here / "run", *options), partial(during_step, 7, die))
    assert killed.code == -signal.SIGKILL

    shutil.move(here, there)
    (tmp_path / "elsewhere").mkdir()
    weights = (there / "weights").rename(tmp_path / weights_now)
    assert "resumed at step 6" in succeed(train_command(there, weights, there / "run", *options)).output
    assert outcome(there / "run") == outcome(tmp_path / "unbroken")
    for model in ("best", "snapshots/epoch_0001"):
        assert ask(there / "run" / model, there).code == 0


def test_other_weights_in_the_same_place_are_refused(squares, tiny_blip, tmp_path):
    weights = shutil.copytree(tiny_blip, tmp_path / "weights")
    command = train_command(squares, weights, tmp_path / "run")
    run(command, partial(during_step, 3, die))
    file = weights / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + bytes(4))
    refused = run(command)
    assert refused.code == 1 and "model.weights was" in refused.output


@pytest.mark.parametrize("by", ["train", "train.py"])
def test_a_run_keeps_the_defaults_that_it_began_with(long_command, unbroken, squares, tmp_path, by):
    output = tmp_path / "output"
    command = long_command(output / "run")
    if by == "train.py":
        files = {split: {"storage": str(squares / f"{split}.json")} for split in ("train", "val")}
        recipe = {"datasets": {"coco_vqa": {"build_info": {"annotations": files}}}}
        (tmp_path / "recipe.yaml").write_text(json.dumps({**recipe, "run": {"output_dir": str(output)}}))
        command = [
            "--cfg-path",
            str(tmp_path / "recipe.yaml"),
            "--options",
            *(w for w in command if "=" in w),
        ]
    assert run(command, partial(during_step, 3, die)).code == -signal.SIGKILL

    resumed = run(command, partial(change_default, "weight_decay", 0.5))
    assert resumed.code == 0 and "resumed at step 2" in resumed.output, resumed.output
    (folder,) = output.iterdir()
    assert outcome(folder)["models"] == outcome(unbroken)["models"]

    without_dropout = run([word for word in command if word != "model.dropout=0.1"])
    if by == "train":
        assert without_dropout.code == 1 and "model.dropout was 0.1" in without_dropout.output
    else:
        assert without_dropout.code == 0 and len(list(output.iterdir())) == 2
