"""Each step's losses, as the release of format 2 gave them. A change here changes users' results."""

import json
from pathlib import Path

import pytest
from runs import log_of

EXPECTED = json.loads(Path(__file__).with_name("seeded_losses.json").read_text())
ADVERSARIAL = ["run.adversarial.epochs=1", "run.adversarial.steps=2"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("hybrid_prompt", [*ADVERSARIAL, "model.topic_cues=false"]),
        ("regions", ["model.topic_cues=false"]),
        ("tcf", ADVERSARIAL),
        ("few_shot", []),
        ("blip_vqa", ["model.dropout=0"]),
    ],
)
def test_a_seed_gives_the_recorded_losses(trained, squares, kind, options):
    run = ["run.max_epoch=2", "run.batch_size_train=12", "run.log_freq=1", "run.device=cpu"]
    _, folder = trained(kind, squares / "train.json", *run, *options, val=squares / "val.json")
    for entry, expected in zip(log_of(folder, "train"), EXPECTED[kind], strict=True):
        assert entry["losses"] == pytest.approx(expected, abs=1e-4), entry["step"]
