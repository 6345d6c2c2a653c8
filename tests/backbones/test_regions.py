"""Importing UNITER and Oscar+, against forward passes written from their key layouts."""

import re

import pytest
import torch
from region_reference import FEATURES, mlm_logits, oscar_states, oscar_weights, uniter_states, uniter_weights
from small_models import STORED_REGIONS, ensemble_of, hybrid_prompt, random_regions, rank, tcf
from tiny import VOCABULARY

from lavis_hybridprompt.backbones.base import TextInput
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Questions

CASED_WORDS = 28996


def ids_of(text):
    return [VOCABULARY.index(token) for token in text.split()]


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def save_oscar(folder, weights):
    torch.save(dict(weights), folder / "pytorch_model.bin")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    return folder


@pytest.fixture(scope="module", params=["weight and bias", "gamma and beta"])
def uniter(request, tmp_path_factory):
    """One file of half-precision tensors with nothing beside it, as released."""
    weights, path = uniter_weights(CASED_WORDS), tmp_path_factory.mktemp("uniter") / "uniter-base.pt"
    old = {"weight": "gamma", "bias": "beta"} if request.param == "gamma and beta" else {}
    pattern = re.compile(r"(?<=[Nn]orm\.)\w+$")
    torch.save({pattern.sub(lambda m: old.get(m[0], m[0]), n): t.half() for n, t in weights.items()}, path)
    return weights, hybrid_prompt(path, ("red", "Paris"), **STORED_REGIONS)


def test_uniter_keeps_the_case_of_words(uniter):
    tokenizer = uniter[1].backbone.tokenizer
    assert tokenizer.size == CASED_WORDS
    assert [tokenizer.token(index) for index in tokenizer.encode("Is Paris red")] == ["Is", "Paris", "red"]


@torch.no_grad()
def test_uniter_matches_its_reference(uniter):
    weights, model = uniter
    tokenizer, visuals = (
        model.backbone.tokenizer,
        [random_regions(10, FEATURES), random_regions(23, FEATURES)],
    )
    texts = [
        (tokenizer.cls, *tokenizer.encode(t), tokenizer.sep) for t in ("Is this Paris?", "the bus is red")
    ]
    inputs = [TextInput(1, (), texts), TextInput(0, (), texts[:1])]
    for text_input, row in zip(inputs, model.backbone.read(inputs, visuals).texts, strict=True):
        for ids, states in zip(text_input.texts, row, strict=True):
            assert_close(states, uniter_states(weights, ids, visuals[text_input.image]))


@torch.no_grad()
def test_an_untrained_answer_head_gives_uniters_mlm_logits_at_a_masked_slot(uniter):
    weights, model = uniter
    tokenizer, visual = model.backbone.tokenizer, random_regions(10, FEATURES)
    plain = hybrid_prompt(
        model.settings.weights, ("red", "Paris"), prompt_concatenation=False, **STORED_REGIONS
    )
    before, after = tokenizer.encode("the bus is"), tokenizer.encode("color")
    states = uniter_states(weights, (tokenizer.cls, *before, tokenizer.mask, *after, tokenizer.sep), visual)
    expected = mlm_logits(weights, states[1 + len(before)])[list(tokenizer.encode("red Paris"))]
    (ranking,) = rank(plain, Questions([visual], [0], ["what color is the bus?"]), 2)
    assert dict(ranking) == pytest.approx(
        dict(zip(("red", "Paris"), expected.softmax(0).tolist(), strict=True)), abs=1e-4
    )


@pytest.mark.parametrize("region_norm", [True, False])
@torch.no_grad()
def test_tcf_on_oscar_matches_its_reference(tmp_path, region_norm):
    weights = oscar_weights(len(VOCABULARY), region_norm=region_norm)
    model = tcf(save_oscar(tmp_path, weights))
    model.classifier.initialise(0.1)
    visuals = [random_regions(60, FEATURES, ("Cat;dog", "fire hydrant")), random_regions(4, FEATURES)]
    logits = model(Questions(visuals, [0, 1], ["What is this?", "Is it red?"]))

    inputs = [
        (ids_of("[CLS] what is this ? [SEP] cat dog fire hydrant [SEP]"), [0] * 6 + [1] * 5),
        (ids_of("[CLS] is it red ? [SEP]"), [0] * 6),
    ]
    first = torch.stack([oscar_states(weights, *text, v)[0] for text, v in zip(inputs, visuals, strict=True)])
    assert_close(logits, model.classifier(weights.linear("bert.pooler.dense", first).tanh()))


def test_a_checkpoint_with_a_vqa_head_and_no_mlm_head_starts_the_answer_head_level(tmp_path):
    weights = oscar_weights(len(VOCABULARY), region_norm=True)
    weights.add_linear("classifier", outputs=3129)
    save_oscar(tmp_path, {name: t for name, t in weights.items() if not name.startswith("cls.")})
    model = hybrid_prompt(tmp_path, **STORED_REGIONS)
    assert not model.amc(torch.randn(2, 128)).any()
    assert not ensemble_of(model).can_answer


def test_pretrained_region_layers_are_frozen_and_new_ones_train(tmp_path, build):
    save_oscar(tmp_path, oscar_weights(len(VOCABULARY), region_norm=True))
    pretrained = hybrid_prompt(tmp_path, tune="prompts", **STORED_REGIONS)
    assert not any(p.requires_grad for p in pretrained.backbone.parameters())
    assert all(p.requires_grad for p in build("regions", tune="prompts").backbone.regions.parameters())


def test_features_of_another_width_are_refused(build):
    with pytest.raises(InputError, match="are 20 wide, but this model takes 12"):
        rank(build("tcf"), Questions([random_regions(3, 20)], [0], ["What is this?"]))


def test_a_model_of_another_detectors_features_refuses_pixels(build):
    with pytest.raises(InputError, match="--regions"):
        build("tcf").vision(torch.zeros(1, 3, 480, 480))
