import json
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from small_models import DEVICE

import lavis_hybridprompt as hp


@pytest.fixture(scope="session")
def kinds(tiny_blip, tiny_smolvlm, tiny_bert, tiny_detector):
    """The options for each kind of model, on tiny weights."""
    blip = [f"model.weights={tiny_blip}"]
    regions = [f"model.weights={tiny_bert}", f"model.detector={tiny_detector}", "model.region_width=32"]
    return {
        "ensemble": [*blip, f"model.smolvlm_weights={tiny_smolvlm}", "model.tiles=1"],
        "quick": [*blip, "model.experts=[probe]"],
        "few_shot": [*blip, "model.experts=[blip,probe,verification]"],
        "hybrid_prompt": [*blip, "model.arch=hybrid_prompt"],
        "regions": [*regions, "model.arch=hybrid_prompt", "model.backbone=regions"],
        "tcf": [*regions, "model.arch=tcf"],
        "blip_vqa": [*blip, "model.arch=blip_vqa"],
    }


@pytest.fixture(scope="session")
def trained(kinds, tmp_path_factory):
    """`trained(kind, rows, *options)` gives a new run's metrics and folder. A path as kind is an update."""
    home, numbers = tmp_path_factory.mktemp("runs"), count()

    def trained(kind, rows, *options, **arguments):
        model = [f"model.checkpoint={kind}"] if isinstance(kind, Path) else kinds[kind]
        folder = home / str(next(numbers))
        options = [*model, "model.precision=float32", f"run.device={DEVICE}", *options]
        with patch("lavis_hybridprompt.training.results.draw"):  # it takes longer than a tiny epoch
            hp.train(rows, folder, options=options, **arguments)
        return json.loads((folder / "metrics.json").read_text()), folder

    return trained
