import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import as_if_trained, ensemble, random_batch

from lavis_hybridprompt.answering.mix import Mix
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.model_folder import FORMAT, StoredModel, save_model
from lavis_hybridprompt.store.tensor_files import write_tensors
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
            **dict.fromkeys((*SWITCHES, "closed"), st.booleans()),
        }
    ),
)
def test_a_saved_model_answers_as_before(tiny_blip, tmp_path_factory, answers, choices):
    model = as_if_trained(ensemble(tiny_blip, answers, arch="hybrid_prompt", **choices))
    assert_comes_back(model, tmp_path_factory.mktemp("model"))


def assert_comes_back(model, folder):
    save_model(model, folder)
    loaded = StoredModel.open(folder).build().to(model.device).eval()
    assert loaded.settings.model_dump() == model.settings.model_dump()
    assert loaded.vocabulary == model.vocabulary
    for ours, theirs in zip(loaded.rank(random_batch(), 5), model.rank(random_batch(), 5), strict=True):
        assert [answer for answer, _ in ours] == [answer for answer, _ in theirs]
        assert [score for _, score in ours] == pytest.approx([score for _, score in theirs], rel=1e-9)


def test_a_saved_ensemble_answers_as_before(tiny_blip, tiny_smolvlm, tmp_path):
    model = as_if_trained(ensemble(tiny_blip, smolvlm_weights=str(tiny_smolvlm), tiles=2))
    model.mix = Mix({"blip": 0.7, "smolvlm": 0.2, "outside": -0.4}, 0.3, 0.9)
    assert_comes_back(model, tmp_path)


@pytest.mark.parametrize(
    ("experts", "needed"), [(["blip", "smolvlm"], False), (["smolvlm", "verification"], True)]
)
def test_a_dropped_smolvlm_is_not_loaded_if_another_expert_is_left(
    tiny_blip, tiny_smolvlm, tmp_path, experts, needed
):
    save_model(ensemble(tiny_blip, smolvlm_weights=str(tiny_smolvlm), experts=experts), tmp_path)
    assert ("smolvlm" in StoredModel.open(tmp_path).build().networks) == needed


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


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_changed_byte_or_a_zeroed_end_of_the_tensors_is_noticed(folder, share):
    file = folder / "model.safetensors"
    whole = file.read_bytes()
    place = int(share * len(whole))
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for damaged in (flipped, whole[:place].ljust(len(whole), b"\0")):
        file.write_bytes(damaged)
        with pytest.raises(InputError, match=r"model\.safetensors.*damaged"):
            StoredModel.open(folder).build()


def test_reordered_answers_are_noticed(folder):
    (folder / "answers.json").write_text(json.dumps(json.loads((folder / "answers.json").read_text())[::-1]))
    with pytest.raises(InputError, match=r"answers\.json was changed"):
        StoredModel.open(folder).build()


def test_other_tensors_in_place_of_the_models_are_refused(folder):
    write_tensors(folder / "model.safetensors", {})
    with pytest.raises(InputError, match="does not hold a model"):
        StoredModel.open(folder).build()


@pytest.mark.parametrize(
    ("version", "changes", "expected"),
    [
        (99, {}, "format 99.*Upgrade"),
        (FORMAT, {"soft_prompt_length": 33}, "does not fit"),
        (FORMAT, {"arch": "vilt"}, "unknown 'vilt'"),
        (FORMAT, {"weights": "/absent/weights"}, "no such weights"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, version, changes, expected):
    config = json.loads((folder / "config.json").read_text())
    config |= {"format": version, "model": config["model"] | changes}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=expected):
        StoredModel.open(folder).build()


def test_a_run_opens_as_its_best_and_a_folder_of_runs_lists_them(blip_run, tmp_path):
    assert StoredModel.open(blip_run).folder == blip_run / "best"
    (tmp_path / "abc").symlink_to(blip_run)
    with pytest.raises(InputError, match=f"one of its runs: {tmp_path}/abc"):
        StoredModel.open(tmp_path)
