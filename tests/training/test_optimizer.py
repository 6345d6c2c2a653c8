import pytest
import torch
from small_models import hybrid_prompt

from lavis_hybridprompt.config import RunSettings
from lavis_hybridprompt.training.optimizer import NetworkOptimizer
from lavis_hybridprompt.training.schedule import Epoch

EPOCH = Epoch(1, range(4), range(4), 4)


@pytest.fixture
def build(tiny_blip):
    def build(**run):
        model = hybrid_prompt(tiny_blip, ())
        return model, NetworkOptimizer(model, RunSettings(**{"max_grad_norm": 1e9, **run}))

    return build


def take_step(optimizer, batches, step=0, epoch=EPOCH):
    """From each batch's losses and share. Returns the mean loss."""
    parts = [optimizer.backward(losses.copy, share, last=True) for losses, share in batches]
    optimizer.clip()
    optimizer.step(epoch, step)
    return sum(part["total"].item() for part in parts)


def loss(model, slope):
    """Its gradient is `slope` for every trainable number."""
    return {"loss": slope * sum(p.sum() for p in model.parameters() if p.requires_grad)}


def gradient(optimizer):
    """That of the first step, from Adam's first moment."""
    beta = optimizer.optimizer.param_groups[0]["betas"][0]
    moments = [t.flatten() for name, t in optimizer.state().items() if name.endswith(":exp_avg")]
    return torch.cat(moments) / (1 - beta)


def weights(model):
    return torch.cat([tensor.flatten() for tensor in model.trained_state().values()])


def test_batches_are_averaged_by_their_share_and_nothing_leaks_into_the_next_step(build):
    model, optimizer = build()
    expected = loss(model, 3.0)["loss"].item()
    mean = take_step(optimizer, [(loss(model, 2.0), 0.75), (loss(model, 6.0), 0.25)], 0)
    assert mean == pytest.approx(expected)
    assert gradient(optimizer).allclose(torch.tensor(3.0))
    assert not any(p.grad is not None and p.grad.any() for p in model.parameters())


def test_the_gradient_is_clipped(build):
    model, optimizer = build(max_grad_norm=2.0)
    take_step(optimizer, [(loss(model, 100.0), 1.0)], 0)
    assert gradient(optimizer).norm().item() == pytest.approx(2.0, rel=1e-3)


def test_a_parameter_that_the_loss_does_not_use_is_no_error(build):
    model, optimizer = build()
    used = next(p for p in model.parameters() if p.requires_grad)
    take_step(optimizer, [({"loss": used.sum()}, 1.0)], 0)
    assert gradient(optimizer).count_nonzero() == used.numel()


def test_only_matrices_decay_and_frozen_weights_are_left_out(build):
    model, optimizer = build(weight_decay=0.1)
    decays = {p: group["weight_decay"] for group in optimizer.optimizer.param_groups for p in group["params"]}
    assert decays.keys() == {p for p in model.parameters() if p.requires_grad}
    assert {decay for p, decay in decays.items() if p.ndim == 1} == {0.0}
    assert 0.1 in decays.values()


def test_heads_and_backbone_follow_one_schedule_from_their_own_peaks(build):
    model, optimizer = build(init_lr=0.5, head_lr=0.1, warmup_steps=2)
    take_step(optimizer, [(loss(model, 1.0), 1.0)], 10, Epoch(2, range(10, 14), range(10, 14), 1, peak=0.5))
    rates = {p: group["lr"] for group in optimizer.optimizer.param_groups for p in group["params"]}
    heads = set(model.head_parameters())
    assert {rate for p, rate in rates.items() if p in heads} == {0.025}
    assert {rate for p, rate in rates.items() if p not in heads} == {0.125}


def test_a_restored_optimizer_takes_the_same_next_step(build):
    (model, optimizer), (other, restored) = build(), build()
    take_step(optimizer, [(loss(model, 1.0), 1.0)], 0)
    other.load_state_dict(model.trained_state(), strict=False)
    restored.load_state({name: tensor.clone() for name, tensor in optimizer.state().items()})
    take_step(optimizer, [(loss(model, -3.0), 1.0)], 1)
    take_step(restored, [(loss(other, -3.0), 1.0)], 1)
    assert weights(other).equal(weights(model))
