"""Commands as a user types them, and tiny trained runs. Name this module in `pytest_plugins`."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest
from small_models import DEVICE


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Command:
    """Runs in this process, so any error that would reach a user as a traceback fails the test."""

    def __init__(self, main):
        self._main = main

    def result(self, *words):
        out, err, code = io.StringIO(), io.StringIO(), 0
        with redirect_stdout(out), redirect_stderr(err):
            try:
                self._main([str(word) for word in words])
            except SystemExit as stop:
                code = stop.code
        return Result(code, out.getvalue(), err.getvalue())

    def __call__(self, *words):
        result = self.result(*words)
        assert result.code == 0, result.err
        return result

    def json(self, *words):
        return json.loads(self(*words, "--json").out)

    def refuses(self, *words):
        """The message, which must be short."""
        result = self.result(*words)
        assert result.code != 0
        assert not result.out
        message = result.err.partition("error: ")[2].strip()
        assert 0 < len(message) < 1000, result.err
        return message


@pytest.fixture(scope="session")
def hybridprompt():
    from lavis_hybridprompt.cli.main import main

    return Command(main)


@pytest.fixture(scope="session")
def train_py():
    from lavis_hybridprompt.cli.launcher import main

    return Command(main)


@pytest.fixture(scope="session")
def on_blip(tiny_blip):
    return [
        f"model.weights={tiny_blip}",
        "model.precision=float32",
        "run.max_epoch=1",
        f"run.device={DEVICE}",
    ]


@pytest.fixture(scope="session")
def on_both(on_blip, tiny_smolvlm):
    """For the ensemble, which `train` makes by default."""
    return [*on_blip, f"model.smolvlm_weights={tiny_smolvlm}"]


@pytest.fixture(scope="session")
def on_regions(on_blip, tiny_bert, tiny_detector):
    weights = [f"model.weights={tiny_bert}", f"model.detector={tiny_detector}"]
    return [*on_blip, *weights, "model.backbone=regions", "model.region_width=32"]


@pytest.fixture(scope="session")
def blip_run(hybridprompt, on_blip, squares, tmp_path_factory):
    """HybridPrompt after three epochs, with a snapshot of each. Tests must not change it."""
    run = tmp_path_factory.mktemp("blip_run")
    data = [squares / "train.json", "--val", squares / "val.json"]
    settings = ["model.arch=hybrid_prompt", "run.max_epoch=3", "run.keep_snapshots=3"]
    hybridprompt("train", *data, "-o", run, *on_blip, *settings)
    return run


@pytest.fixture(scope="session")
def ensemble_run(hybridprompt, on_both, squares, tmp_path_factory):
    """The default model. Tests must not change it."""
    run = tmp_path_factory.mktemp("ensemble_run")
    hybridprompt("train", squares / "train.json", "--val", squares / "val.json", "-o", run, *on_both)
    return run


@pytest.fixture(scope="session")
def tcf_run(hybridprompt, on_regions, squares, tmp_path_factory):
    run = tmp_path_factory.mktemp("tcf_run")
    data = [squares / "train.json", "--val", squares / "val.json"]
    hybridprompt("train", *data, "-o", run, *on_regions, "model.arch=tcf")
    return run


@pytest.fixture(scope="session")
def picture(squares):
    return squares / "images/val_0.png"


@pytest.fixture
def write_rows(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text(json.dumps(rows, default=str))
        return tmp_path / name

    return write


@pytest.fixture
def tiny_defaults(monkeypatch, tiny_blip, tiny_smolvlm, tiny_bert, tiny_detector):
    """The default weights' names lead to tiny ones, and no other name reaches the hub."""
    from lavis_hybridprompt.nn.checkpoint import Checkpoint

    find = Checkpoint.find
    tiny = {
        "Salesforce/blip-vqa-base": tiny_blip,
        "HuggingFaceTB/SmolVLM-500M-Instruct": tiny_smolvlm,
        "bert-base-uncased": tiny_bert,
        "facebook/detr-resnet-50": tiny_detector,
    }
    monkeypatch.setattr(Checkpoint, "find", lambda source: find(str(tiny.get(source, source))))
    monkeypatch.setattr("lavis_hybridprompt.nn.checkpoint.hub_folder", None)
