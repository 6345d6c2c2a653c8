"""Every release opens what earlier ones saved. scripts/make_format_fixture.py records a new format."""

import hashlib
import json
from pathlib import Path

import pytest
from runs import copy_with_paths, succeed, train_command

from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.store.model_folder import FORMAT
from lavis_hybridprompt.store.run_folder import job_id


@pytest.fixture(params=range(1, FORMAT + 1))
def home(request, tmp_path):
    """Tiny weights, data, a run stopped at step 7 of 10, and its best model's answers."""
    copy = tmp_path / "fixture"
    copy_with_paths(Path(__file__).with_name(f"format_{request.param}"), copy, "<fixture>", copy)
    return copy


def test_a_saved_model_answers_as_it_did(home):
    expected = json.loads((home / "answers.json").read_text())
    ask = ["ask", str(home / "images" / "val_0.png"), *(row["question"] for row in expected)]
    rows = json.loads(succeed([*ask, "--model", str(home / "run" / "best"), "--top-k", "3", "--json"]).output)
    for row, old in zip(rows, expected, strict=True):
        assert row["answers"] == [pytest.approx(answer, abs=1e-4) for answer in old["answers"]]


def test_a_stopped_run_resumes(home):
    # The stored settings are passed in full, since a later release may have other defaults.
    stored = json.loads((home / "run" / "run.json").read_text())
    run = {**stored["run"], "device": "cpu"}
    run["batch_size_train"] = run.pop("global batch size")
    (home / "recipe.yaml").write_text(json.dumps({"model": stored["model"], "run": run}))
    files = [home / "train.json", "--val", home / "val.json", "--recipe", home / "recipe.yaml"]
    share = f"datasets.coco_vqa.calibration_share={stored['data']['calibration_share']}"
    resumed = succeed(["train", *map(str, files), "-o", str(home / "run"), share])
    assert "resumed at step 7" in resumed.output
    assert json.loads((home / "run" / "metrics.json").read_text())["steps"] == 10


def test_the_command_that_began_a_run_of_format_1_resumes_it(tmp_path):
    """It names no model settings, so in a new folder it would get the few-shot recipe."""
    home = tmp_path / "fixture"
    copy_with_paths(Path(__file__).with_name("format_1"), home, "<fixture>", home)
    command = train_command(home, home / "weights", home / "run", "run.max_epoch=2")
    command.remove("model.tune=adapters")
    assert "resumed at step 7" in succeed(command).output


def test_a_run_of_format_1_keeps_its_folder_name():
    stored = json.loads((Path(__file__).with_name("format_1") / "run/run.json").read_text())
    del stored["format"]
    name = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()[:12]
    today = HybridPromptSettings(**stored["model"])
    assert job_id({**stored, "model": today.model_dump()}) == name
    assert job_id({**stored, "model": today.changed(probe=True).model_dump()}) != name
