"""In format 2, `blip_vqa` was LAVIS's own class. Its models and stopped runs open on our layers."""

import json
from pathlib import Path

import pytest
from runs import copy_with_paths

from lavis_hybridprompt import load, train

HERE = Path(__file__).parent


@pytest.fixture
def home(tmp_path):
    """A run stopped at step 7 of 10, with its answers then, and a tensor of an unbroken run's end."""
    home = tmp_path / "fixture"
    copy_with_paths(HERE / "format_2", home, "<fixture>", home)
    copy_with_paths(HERE / "format_2_blip_vqa", home / "baseline", "<fixture>", home)
    return home


def recorded(home, key):
    return json.loads((home / "baseline/expected.json").read_text())[key]


def test_its_model_answers_as_it_did(home):
    expected = recorded(home, "answers")
    rankings = load(home / "baseline/best").ask(home / "images/val_0.png", list(expected), 3)
    for ranking, old in zip(rankings, expected.values(), strict=True):
        assert dict(ranking) == pytest.approx(dict(old), abs=1e-4)


def test_its_stopped_run_ends_as_an_unbroken_one_did(home, caplog):
    model = [
        f"model.weights={home}/weights",
        "model.arch=blip_vqa",
        "model.precision=float32",
        "model.dropout=0",
    ]
    run = ["run.device=cpu", "run.max_epoch=2", "run.batch_size_train=8", "run.init_lr=1e-3"]
    with caplog.at_level("INFO", "lavis_hybridprompt"):
        metrics = train(home / "train.json", home / "baseline", val=home / "val.json", options=[*model, *run])
    assert "resumed at step 7" in caplog.text and metrics["steps"] == 10
    bias = load(home / "baseline/last").model.networks["blip_vqa"].backbone.embeddings.norm.bias
    assert bias.tolist() == pytest.approx(recorded(home, "last_embedding_norm_bias"), abs=1e-6)
