import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lavis_hybridprompt.nn import cpu_kernels, linear
from lavis_hybridprompt.nn.float16 import Float16Matrix
from lavis_hybridprompt.nn.linear import Linear

pytestmark = pytest.mark.skipif(
    not cpu_kernels.can_prepack(torch.float32), reason="needs an x86 CPU with AVX2"
)


@pytest.fixture(autouse=True)
def without_bfloat16(monkeypatch):
    monkeypatch.setattr(linear, "_has_native_bfloat16", lambda _: False)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def frozen_layer(precision, weight):
    layer = Linear(weight.shape[1], len(weight)).eval()
    layer.load_state_dict({"weight": weight, "bias": random(len(weight))}, assign=True)
    layer.precision = precision
    return layer


@given(st.integers(-12, 12))
def test_bfloat16_weights_of_any_size_are_kept_exactly(exponent):
    weight = (random(40, 24).sign() * torch.logspace(-8, 0, 24) * 10.0**exponent).bfloat16().float()
    assert Float16Matrix(weight).product(torch.eye(24), None).equal(weight.T)


def test_zero_weights_give_the_bias():
    assert Float16Matrix(torch.zeros(3, 5)).product(random(1, 5), random(3))[0].equal(random(3))


@pytest.mark.parametrize(
    ("precision", "stored"),
    [("auto", torch.float32), ("float32", torch.float32), ("float32", torch.bfloat16)],
)
@torch.no_grad()
def test_only_auto_may_round_a_weight(precision, stored):
    layer, x = frozen_layer(precision, random(16, 128).to(stored)), random(2, 3, 128, seed=1)
    exact = F.linear(x, layer.weight.float(), layer.bias)
    error = (layer(x) - exact).norm() / exact.norm()
    assert 1e-5 < error < 3e-4 if precision == "auto" else error < 1e-6
    assert layer.arithmetic == ("torch.float16 cpu" if precision == "auto" else "torch.float32 cpu")


@torch.no_grad()
def test_without_the_kernel_weights_stay_in_float32(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "has_float16", cpu_kernels.has_float16.__wrapped__)
    monkeypatch.setattr(torch.ops.quantized, "linear_dynamic_fp16", lambda x: x)
    auto, exact = (frozen_layer(precision, random(16, 128)) for precision in ("auto", "float32"))
    assert auto(random(4, 128)).equal(exact(random(4, 128)))
