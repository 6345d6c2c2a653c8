"""What holds for every model on every backbone."""

import copy

import pytest
import torch
from small_models import (
    ANSWERS,
    TEXTS,
    alone,
    as_if_trained,
    ask,
    assert_same_ranking,
    losses_of,
    take_steps,
    trainable,
)

from lavis_hybridprompt.errors import InputError

KINDS = ["blip", "albef", "regions", "tcf"]
SWITCHES = [
    "answer_verification",
    "soft_prompts",
    "contrastive_samples",
    "topic_classification",
    "prompt_concatenation",
]
VARIANTS = [
    *((kind, {"tune": tune}) for kind in KINDS for tune in ("adapters", "all", "prompts")),
    *((kind, {"tune": "adapters", switch: False}) for kind in KINDS[:3] for switch in SWITCHES),
    *((kind, {"tune": "all", "train_vision": True}) for kind in KINDS[:2]),
    *((kind, {"precision": "bfloat16"}) for kind in KINDS),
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
    assert model.best(ask(model)) == ["red", "yes", "2"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_an_answer_and_its_score_do_not_depend_on_the_batch(build, kind, precision):
    model = as_if_trained(build(kind, precision=precision, dropout=0.3))
    questions = ask(model, [*TEXTS, "", "is it red or " * 20], [0, 1, 0, 1, 1])
    for row, ranking in enumerate(model.rank(questions, 3)):
        assert_same_ranking(model.rank(alone(questions, row), 3)[0], ranking, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_scores_depend_on_the_image(build, kind):
    model = as_if_trained(build(kind))
    one, other = model.rank(ask(model, [TEXTS[0]] * 2, [0, 1]), len(ANSWERS))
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


@pytest.mark.parametrize("tune", ["adapters", "all"])
@pytest.mark.parametrize("kind", KINDS)
def test_answers_follow_the_weights_through_steps_loading_and_copying(build, kind, tune):
    model, other = build(kind, tune=tune), build(kind, tune=tune)
    questions = ask(model)
    before, _ = model.rank(questions, 3), other.rank(questions, 3)
    take_steps(model, 2)
    after = model.rank(questions, 3)
    assert after != before
    other.load_trained_state(model.trained_state(), "the first model")
    assert other.rank(questions, 3) == copy.deepcopy(model).rank(questions, 3) == after


@pytest.mark.parametrize("kind", KINDS)
def test_the_inference_path_gives_the_training_paths_losses(build, kind):
    model = as_if_trained(build(kind, tune="adapters"))
    training = losses_of(model.train())
    with torch.no_grad():
        torch.testing.assert_close(losses_of(model.eval()), training, atol=1e-4, rtol=1e-5)


def test_training_one_model_leaves_its_checkpoint_as_it_was(build):
    before = build("blip").backbone.state_dict()
    before = {name: tensor.clone() for name, tensor in before.items()}
    take_steps(build("blip", tune="all", train_vision=True), 1)
    torch.testing.assert_close(build("blip").backbone.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("kind", "settings"), [("tcf", {}), ("regions", {}), ("albef", {}), ("blip", {"prior": "none"})]
)
def test_a_model_with_no_trained_head_refuses_to_answer(build, kind, settings):
    model = build(kind, **settings)
    with pytest.raises(InputError, match="no trained answer head"):
        model.check_can_answer()
    model.load_trained_state(model.trained_state(), "a run")
    assert model.can_answer


def test_trained_tensors_of_another_answer_list_are_refused(build):
    with pytest.raises(InputError, match="a run does not fit this model"):
        build("blip").load_trained_state(build("blip", answers=ANSWERS[:4]).trained_state(), "a run")


def test_only_a_frozen_vit_has_an_identity_to_cache_by(build):
    variants = [{}, {"image_size": 48}, {"precision": "bfloat16"}]
    identities = {build("blip", **settings).vision.identity for settings in variants}
    assert len(identities - {None}) == len(variants)
    assert build("blip", tune="all", train_vision=True).vision.identity is None
    assert not build("blip", tune="all").train().vision.training
