"""Every release opens what earlier ones saved. scripts/make_format_fixture.py records a new format."""

import json
import shutil
from pathlib import Path

import pytest
from runs import copy_with_paths, models, run, succeed

from lavis_hybridprompt.store.model_folder import FORMAT

_SHARED = """model.weights={home}/weights model.precision=float32 run.device=cpu run.max_epoch=2
run.batch_size_train=8 run.save_seconds=0 run.init_lr=1e-3 run.head_lr=1e-3"""
_NONE_ASIDE = "datasets.coco_vqa.calibration_share=0"
OPTIONS = {
    1: f"{_SHARED} {_NONE_ASIDE}",
    2: f"{_SHARED} {_NONE_ASIDE} model.tune=adapters model.probe=true model.verified_answers=3",
}
"""As each run was begun. From format 3 on, the fixture has them in options.json."""


def copy_of(version, tmp_path):
    """Tiny weights, data, a run stopped at step 7 of 10, and its best model's answers."""
    recorded, home = Path(__file__).with_name(f"format_{version}"), tmp_path / "fixture"
    if version == FORMAT and not recorded.exists():
        pytest.skip("this format is not released yet")
    copy_with_paths(recorded, home, "<fixture>", home)
    if version in OPTIONS:
        (home / "options.json").write_text(
            json.dumps([o.format(home=home) for o in OPTIONS[version].split()])
        )
    return home


@pytest.fixture(params=range(1, FORMAT + 1))
def home(request, tmp_path):
    return copy_of(request.param, tmp_path)


def its_command(home, *more):
    files = [home / "train.json", "--val", home / "val.json", "-o", home / "run"]
    return ["train", *map(str, files), *json.loads((home / "options.json").read_text()), *more]


def answers_of(model, home):
    questions = [row["question"] for row in json.loads((home / "answers.json").read_text())]
    ask = ["ask", str(home / "images" / "val_0.png"), *questions, "--model", str(model)]
    return [row["answers"] for row in json.loads(succeed([*ask, "--top-k", "3", "--json"]).output)]


def test_a_saved_model_answers_as_it_did(home):
    expected = json.loads((home / "answers.json").read_text())
    for answers, old in zip(answers_of(home / "run" / "best", home), expected, strict=True):
        assert answers == [pytest.approx(answer, abs=1e-4) for answer in old["answers"]]


def test_its_command_resumes_a_stopped_run_and_another_does_not(home):
    saved = models(home / "run")
    refused = run(its_command(home, "model.adapter_rank=4"))
    assert refused.code == 1 and "model.adapter_rank was" in refused.output
    assert models(home / "run") == saved

    assert "resumed at step 7" in succeed(its_command(home)).output
    assert json.loads((home / "run" / "metrics.json").read_text())["steps"] == 10
    assert models(home / "run") != saved
    assert all(answers_of(home / "run" / name, home) for name in ("best", "last"))


def test_a_saved_model_can_be_updated(home):
    rows = json.loads((home / "train.json").read_text())
    (home / "new.json").write_text(json.dumps([{**rows[0], "answer": "cat"}, *rows[1:9]]))
    files = [home / "new.json", "--val", home / "val.json", "-o", home / "update"]
    succeed(["train", *map(str, files), f"model.checkpoint={home / 'run'}", "run.max_steps=1"])
    old, new = (json.loads((home / name / "best/answers.json").read_text()) for name in ("run", "update"))
    assert new == [*old, "cat"]


def test_a_setting_that_an_earlier_release_ignored_may_stay_in_the_command(tmp_path):
    """With the probe, format 2 set no rows aside."""
    home, share = copy_of(2, tmp_path), "datasets.coco_vqa.calibration_share=0.5"
    stored = json.loads((home / "run/run.json").read_text())
    stored["data"]["calibration_share"] = 0.5
    (home / "run/run.json").write_text(json.dumps(stored))
    output = succeed(its_command(home, share)).output
    assert "resumed at step 7" in output and "set aside" not in output


def test_train_py_finds_its_run_of_format_1_under_output_dir(tmp_path):
    home = copy_of(1, tmp_path)
    folder = shutil.move(home / "run", home / "output" / "0123456789ab")
    files = {split: {"storage": str(home / f"{split}.json")} for split in ("train", "val")}
    recipe = {"datasets": {"coco_vqa": {"build_info": {"annotations": files}}}}
    (home / "recipe.yaml").write_text(json.dumps({**recipe, "run": {"output_dir": str(folder.parent)}}))
    options = json.loads((home / "options.json").read_text())
    command = ["--cfg-path", str(home / "recipe.yaml"), "--options"]

    for left_out in ("run.init_lr=1e-3", _NONE_ASIDE):
        assert "resumed" not in succeed([*command, *(o for o in options if o != left_out)]).output
    assert "resumed at step 7" in succeed([*command, *options]).output
    assert (folder / "metrics.json").exists() and len(list(folder.parent.iterdir())) == 3
