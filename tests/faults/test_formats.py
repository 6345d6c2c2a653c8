"""Every release opens what earlier ones saved. scripts/make_format_fixture.py records a new format."""

import json
from pathlib import Path

import pytest
from runs import copy_with_paths, succeed

from lavis_hybridprompt.pipeline.model_folder import FORMAT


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
