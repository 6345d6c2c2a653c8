"""What an accelerator needs of training and answering, on a stand-in for one."""

import copy
from functools import partial

import pytest
import torch
from small_models import (
    DEVICE,
    LABELS,
    TEXTS,
    as_if_trained,
    ask,
    assert_same_ranking,
    batch_of,
    ensemble_of,
    fit_frozen_experts,
    random_batch,
    trainable,
)
from stand_in_device import STAND_IN, stand_in

from lavis_hybridprompt.config import AdversarialSettings, RunSettings
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.training.optimizer import NetworkOptimizer
from lavis_hybridprompt.training.task import Task

pytestmark = pytest.mark.skipif(DEVICE.type != "cpu", reason="the stand-in computes on the CPU")
KINDS = ["blip", "albef", "regions", "tcf", "blip_vqa", "smolvlm"]
MOST_SYNCS = 10
COPIES = 4


def many_questions(model):
    """Twelve, each with an image of its own, so that one sync for each would be too many."""
    with torch.no_grad():
        visuals = ask(model).visuals
    texts = [f"{'Red ' * repeats}{text}" for repeats in range(COPIES) for text in TEXTS]
    return Questions([visuals[row % 2] for row in range(len(texts))], range(len(texts)), texts)


def test_the_stand_in_notices_waits_and_faults():
    with stand_in() as usage:
        values = torch.ones(3).to(STAND_IN, non_blocking=True).exp()
        assert not usage.syncs
        values[0].item(), values.tolist(), values[[0]], values[values > 0], torch.tensor([1], device=STAND_IN)
        assert len(usage.syncs) == 5
        with pytest.raises(AssertionError, match="float64"):
            values.double()
        with pytest.raises(AssertionError, match="mixes devices"):
            values + torch.ones(3)


@pytest.mark.parametrize(
    ("kind", "adversarial"), [*((kind, None) for kind in KINDS), ("blip", AdversarialSettings(steps=2))]
)
def test_a_training_step_seldom_waits_and_gives_the_cpus_gradients(build, kind, adversarial):
    model = as_if_trained(build(kind, dropout=0, tune="adapters")).train()
    questions = many_questions(model)

    def step(network):
        optimizer = NetworkOptimizer(network, RunSettings())
        losses = partial(Task().losses, network, batch_of(questions), LABELS * COPIES, 0.5, adversarial)
        return torch.stack([*optimizer.backward(losses, 1.0, last=True).values(), optimizer.clip()]).tolist()

    def gradient(network):
        return torch.cat([parameter.grad.flatten() for parameter in trainable(network).values()]).cpu()

    remote = copy.deepcopy(model)
    expected = step(model)
    with stand_in() as usage:
        remote.to(STAND_IN)
        usage.clear()
        assert step(remote) == pytest.approx(expected, rel=1e-3, abs=1e-5)
        assert len(usage.syncs) <= MOST_SYNCS, usage.syncs
        torch.testing.assert_close(gradient(remote), gradient(model), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_answering_batch_has_few_shapes_and_gives_the_cpus_answers(build, kind):
    model = as_if_trained(build(kind))
    questions = many_questions(model)
    expected = ensemble_of(model).rank(batch_of(questions), 3)
    with stand_in() as usage:
        remote = ensemble_of(model.to(STAND_IN))
        usage.clear()
        for ranking, on_cpu in zip(remote.rank(batch_of(questions), 3), expected, strict=True):
            assert_same_ranking(ranking, on_cpu, 1e-4)
    assert len(usage.syncs) <= MOST_SYNCS, usage.syncs
    assert len(usage.attention_shapes) <= 8
    assert all(queries % 8 == keys % 32 == 0 for queries, keys in usage.attention_shapes)
    assert usage.values_to_host < 100 * len(questions.texts)  # less than a row of even this vocabulary


def test_every_expert_answers_open_questions_on_the_device(build_ensemble, monkeypatch):
    model = build_ensemble(experts=["blip", "smolvlm", "probe", "verification"], tiles=2)
    fit_frozen_experts(as_if_trained(model))
    for network in model.networks.values():  # random weights seldom end an answer
        monkeypatch.setattr(network.backbone.tokenizer, "longest_answer", 4)
    choices = [(), (), ("cat", "dog")]
    expected = model.rank(random_batch(choices=choices), 2)
    with stand_in() as usage:
        model.to(STAND_IN)
        for ranking, on_cpu in zip(model.rank(random_batch(choices=choices), 2), expected, strict=True):
            assert_same_ranking(ranking, on_cpu, 1e-4)
        assert all(tensor.cpu().isfinite().all() for tensor in model.trained_state().values())
    assert all(queries % 8 == keys % 32 == 0 for queries, keys in usage.attention_shapes)
