"""What holds for every network on every backbone."""

import copy
from dataclasses import replace
from itertools import product

import pytest
import torch
from small_models import (
    ANSWERS,
    LABELS,
    TEXTS,
    alone,
    as_if_trained,
    ask,
    assert_same_ranking,
    best,
    ensemble_of,
    losses_of,
    rank,
    take_steps,
    trainable,
)

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn import cpu_kernels

KINDS = ["blip", "albef", "regions", "tcf", "blip_vqa", "smolvlm"]
TUNED = [*product(KINDS[:5], ["adapters", "all"]), ("smolvlm", "adapters")]
SWITCHES = [
    "answer_verification",
    "soft_prompts",
    "contrastive_samples",
    "topic_classification",
    "prompt_concatenation",
]
VARIANTS = [
    *((kind, {"tune": tune}) for kind, tune in [*TUNED, *product(KINDS[:4], ["prompts"])]),
    *((kind, {"tune": "adapters", switch: False}) for kind in KINDS[:3] for switch in SWITCHES),
    *((kind, {"tune": "all", "train_vision": True}) for kind in ("blip", "albef", "blip_vqa")),
    *((kind, {"precision": lower}) for kind in KINDS for lower in ("bfloat16", "int8")),
    ("blip", {"prior": "none", "tune": "all"}),
    ("blip", {"soft_prompt_length": 0}),
    ("tcf", {"loss": "bce"}),
]


@pytest.mark.parametrize(("kind", "settings"), VARIANTS, ids=str)
def test_training_reaches_every_trainable_parameter_and_lowers_the_loss(build, kind, settings):
    model = build(kind, **settings)
    frozen = {name: p.clone() for name, p in model.named_parameters() if not p.requires_grad}
    totals, reached = take_steps(model, 4, rate=1e-3)
    # A softmax ignores what is added to every key, so only rounding gives these a gradient.
    key_biases = {
        name for name, p in trainable(model).items() if name.endswith("key.bias") and p.grad is not None
    }
    assert trainable(model).keys() - reached - key_biases == set()
    assert totals[-1] < totals[0]
    assert all(model.get_parameter(name).equal(before) for name, before in frozen.items())


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_learns_three_questions(build, kind):
    model = build(kind)
    take_steps(model, 120, rate=3e-3)
    assert best(model, ask(model)) == ["red", "yes", "2"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_an_answer_and_its_score_do_not_depend_on_the_batch(build, kind, precision):
    model = as_if_trained(build(kind, precision=precision, dropout=0.3))
    questions = ask(model, [*TEXTS, "?", "is it red or " * 12], [0, 1, 0, 1, 1])
    for row, ranking in enumerate(rank(model, questions, 3)):
        assert_same_ranking(rank(model, alone(questions, row), 3)[0], ranking, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_scores_depend_on_the_image(build, kind):
    model = as_if_trained(build(kind))
    one, other = rank(model, ask(model, [TEXTS[0]] * 2, [0, 1]), len(ANSWERS))
    assert dict(one) != pytest.approx(dict(other), abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_activation_checkpointing_gives_the_same_gradients(build, kind):
    gradients, kept = [], []
    for recompute in (False, True):
        model = as_if_trained(build(kind, activation_checkpointing=recompute, dropout=0.1)).train()
        kept.append(0)

        def count(tensor):
            kept[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            total = sum(losses_of(model).values())
        total.backward()
        gradients.append({name: p.grad for name, p in trainable(model).items()})
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0]


@pytest.mark.parametrize(("kind", "tune"), TUNED)
def test_answers_follow_the_weights_through_steps_loading_and_copying(build, kind, tune):
    model, other = build(kind, tune=tune), build(kind, tune=tune)
    questions = ask(model)
    before, _ = rank(model, questions, 3), rank(other, questions, 3)
    take_steps(model, 2)
    after = rank(model, questions, 3)
    assert after != before
    ensemble_of(other).load_trained_state(ensemble_of(model).trained_state(), "the first model")
    assert rank(other, questions, 3) == rank(copy.deepcopy(model), questions, 3) == after


@pytest.mark.parametrize("kind", KINDS)
def test_the_inference_path_gives_the_training_paths_losses(build, kind):
    model = as_if_trained(build(kind, tune="adapters", dropout=0))
    training = losses_of(model.train())
    with torch.no_grad():
        torch.testing.assert_close(losses_of(model.eval()), training, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unlisted_answer_is_not_learnt_as_the_first_of_the_list(build, kind):
    model = build(kind)
    labels = [replace(label, shares={"green": 1.0}) for label in LABELS]
    assert not model.vocabulary.soft_scores(labels).any()
    losses = losses_of(model, labels)
    assert losses.get("amc", 0) == losses.get("answer", 0) == 0
    if model.decoder_term:
        take_steps(model, 20, labels=labels)
        assert best(model, ask(model), [ANSWERS[0], "green"]) == ["green"] * 3


def test_training_one_model_leaves_its_checkpoint_as_it_was(build):
    before = build("blip").backbone.state_dict()
    before = {name: tensor.clone() for name, tensor in before.items()}
    take_steps(build("blip", tune="all", train_vision=True), 1)
    torch.testing.assert_close(build("blip").backbone.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("kind", "settings"), [("tcf", {}), ("regions", {}), ("albef", {}), ("blip", {"prior": "none"})]
)
def test_a_model_with_no_trained_head_refuses_to_answer(build, kind, settings):
    model = ensemble_of(build(kind, **settings))
    with pytest.raises(InputError, match="no trained answer head"):
        model.check_can_answer()
    model.load_trained_state(model.trained_state(), "a run")
    assert model.can_answer


def test_trained_tensors_of_another_answer_list_are_refused(build):
    shorter = ensemble_of(build("blip", answers=ANSWERS[:4]))
    with pytest.raises(InputError, match="a run does not fit this model"):
        ensemble_of(build("blip")).load_trained_state(shorter.trained_state(), "a run")


def test_only_a_frozen_vit_has_an_identity_to_cache_by(build):
    variants = [{}, {"image_size": 48}, {"precision": "bfloat16"}]
    variants += [{"precision": "int8"}] * cpu_kernels.has_int8()
    identities = {build("blip", **settings).vision.identity for settings in variants}
    assert len(identities - {None}) == len(variants)
    assert build("blip", tune="all", train_vision=True).vision.identity is None
    assert not build("blip", tune="all").train().vision.training
