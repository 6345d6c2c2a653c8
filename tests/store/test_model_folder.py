import json
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.store.model_folder import StoredModel, save_model
from lavis_hybridprompt.text import answer_key

pytest_plugins = ["user_fixtures"]

SWITCHES = ("answer_verification", "soft_prompts", "topic_classification", "prompt_concatenation")


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    answers=st.lists(st.text(max_size=8), min_size=1, max_size=5, unique_by=answer_key),
    choices=st.fixed_dictionaries(
        {
            "tune": st.sampled_from(["adapters", "all", "prompts"]),
            "prior": st.sampled_from(["decoder", "none"]),
            "soft_prompt_length": st.integers(0, 3),
            **dict.fromkeys(SWITCHES, st.booleans()),
        }
    ),
)
def test_a_saved_model_answers_as_before(tiny_blip, tmp_path_factory, answers, choices):
    torch.manual_seed(0)
    chosen = HybridPromptSettings(weights=str(tiny_blip), precision="float32", **choices)
    model = HybridPrompt(chosen, Vocabulary.untrained(answers)).eval()
    for tensor in model.trained_state().values():
        tensor += torch.rand_like(tensor) / 10
    folder = tmp_path_factory.mktemp("model")
    save_model(model, folder)
    loaded = StoredModel.open(folder).build().eval()
    assert (loaded.settings.model_dump(), loaded.vocabulary) == (
        model.settings.model_dump(),
        model.vocabulary,
    )
    questions = Questions(model.vision(torch.rand(1, 3, 32, 32)), [0], ["What color is it?"])
    assert loaded.rank(questions, 5) == model.rank(questions, 5)


@pytest.fixture
def folder(blip_run, tmp_path):
    return shutil.copytree(blip_run / "best", tmp_path / "model")


@pytest.mark.parametrize("name", ["config.json", "answers.json", "topics.json", "model.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"[1]", b"{}", b"null", b'"abcdefg"', b"\xff"])
def test_a_damaged_file_is_a_message(folder, name, content):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=str(folder)):
        StoredModel.open(folder).build()


@pytest.mark.parametrize(
    ("version", "changes", "expected"),
    [
        (99, {}, "format 99.*Upgrade"),
        (1, {"soft_prompt_length": 33}, "does not fit"),
        (1, {"arch": "vilt"}, "unknown 'vilt'"),
        (1, {"weights": "/absent/weights"}, "no such weights"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, version, changes, expected):
    model = json.loads((folder / "config.json").read_text())["model"]
    (folder / "config.json").write_text(json.dumps({"format": version, "model": model | changes}))
    with pytest.raises(InputError, match=expected):
        StoredModel.open(folder).build()


def test_a_run_opens_as_its_best_and_a_folder_of_runs_lists_them(blip_run, tmp_path):
    assert StoredModel.open(blip_run).folder == blip_run / "best"
    (tmp_path / "abc").symlink_to(blip_run)
    with pytest.raises(InputError, match=f"one of its runs: {tmp_path}/abc"):
        StoredModel.open(tmp_path)
