import math

import pytest
import torch

from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.plugin.optimization import Optimization
from lavis_hybridprompt.training.recipe_settings import RunSettings


@pytest.fixture
def build(tiny_blip):
    def build(**run):
        torch.manual_seed(0)
        settings = HybridPromptSettings(weights=str(tiny_blip), precision="float32", tune="adapters")
        model = HybridPrompt(settings, Vocabulary.untrained())
        return model, Optimization(model, RunSettings(**{"max_grad_norm": 1e9, **run}))

    return build


def loss(model, slope):
    """Its gradient is `slope` for every trainable number."""
    return {"loss": slope * sum(p.sum() for p in model.parameters() if p.requires_grad)}


def gradient(optimization):
    """That of the first step, from Adam's first moment."""
    beta = optimization.optimizer.param_groups[0]["betas"][0]
    moments = [t.flatten() for name, t in optimization.state().items() if name.endswith(":exp_avg")]
    return torch.cat(moments) / (1 - beta)


def weights(model):
    return torch.cat([tensor.flatten() for tensor in model.trained_state().values()])


def test_batches_are_averaged_by_their_share_and_nothing_leaks_into_the_next_step(build):
    model, optimization = build()
    expected = loss(model, 3.0)["loss"].item()
    means = optimization.step([(loss(model, 2.0), 0.75), (loss(model, 6.0), 0.25)], 0)
    assert means["total"] == pytest.approx(expected)
    assert gradient(optimization).allclose(torch.tensor(3.0))
    assert not any(p.grad is not None and p.grad.any() for p in model.parameters())


def test_the_gradient_is_clipped(build):
    model, optimization = build(max_grad_norm=2.0)
    optimization.step([(loss(model, 100.0), 1.0)], 0)
    assert gradient(optimization).norm().item() == pytest.approx(2.0, rel=1e-3)


def test_a_parameter_that_the_loss_does_not_use_is_no_error(build):
    model, optimization = build()
    used = next(p for p in model.parameters() if p.requires_grad)
    optimization.step([({"loss": used.sum()}, 1.0)], 0)
    assert gradient(optimization).count_nonzero() == used.numel()


def test_only_matrices_decay_and_frozen_weights_are_left_out(build):
    model, optimization = build(weight_decay=0.1)
    decays = {
        p: group["weight_decay"] for group in optimization.optimizer.param_groups for p in group["params"]
    }
    assert decays.keys() == {p for p in model.parameters() if p.requires_grad}
    assert {decay for p, decay in decays.items() if p.ndim == 1} == {0.0}
    assert 0.1 in decays.values()


@pytest.mark.parametrize("slope", [math.nan, math.inf])
def test_a_non_finite_step_changes_no_weight(build, slope):
    model, optimization = build()
    before = weights(model)
    with pytest.raises(InputError, match="not finite at step 5"):
        optimization.step([(loss(model, slope), 1.0)], 4)
    assert weights(model).equal(before)


def test_a_restored_optimizer_takes_the_same_next_step(build):
    (model, optimization), (other, restored) = build(), build()
    optimization.step([(loss(model, 1.0), 1.0)], 0)
    other.load_trained_state(model.trained_state(), "a save")
    restored.load_state({name: tensor.clone() for name, tensor in optimization.state().items()})
    optimization.step([(loss(model, -3.0), 1.0)], 1)
    restored.step([(loss(other, -3.0), 1.0)], 1)
    assert weights(other).equal(weights(model))
