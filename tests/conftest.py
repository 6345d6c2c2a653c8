import os
from pathlib import Path

import pytest

pytest_plugins = ["model_fixtures"]


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("HYBRIDPROMPT_DATA")
    if not folder:
        pytest.skip("set HYBRIDPROMPT_DATA to the folder of real VQA data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ocr_weights():
    """The real ones, as settings."""
    from lavis_hybridprompt.config import OCR_WEIGHTS
    from lavis_hybridprompt.nn.checkpoint import ONNX_FILES, Checkpoint

    if folder := os.environ.get("HYBRIDPROMPT_OCR"):
        return {key: str(Path(folder, key).resolve()) for key in OCR_WEIGHTS}
    return {key: str(Checkpoint.find(name, ONNX_FILES).file.parent) for key, name in OCR_WEIGHTS.items()}


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Our caches start empty; downloaded weights stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        hub = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(hub)))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_blip(tmp_path_factory):
    from tiny import write_tiny_blip

    return write_tiny_blip(tmp_path_factory.mktemp("blip"))


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tiny import write_tiny_bert

    return write_tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    from tiny_detector import write_tiny_detector

    return write_tiny_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """A folder with train.json (36 questions) and val.json (12)."""
    from tiny import write_questions

    folder = tmp_path_factory.mktemp("squares")
    write_questions(folder, "train", 12)
    write_questions(folder, "val", 4)
    return folder
