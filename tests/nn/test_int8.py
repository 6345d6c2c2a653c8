import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lavis_hybridprompt.nn import cpu_kernels
from lavis_hybridprompt.nn.int8 import Int8Matrix
from lavis_hybridprompt.nn.linear import Linear

pytestmark = pytest.mark.skipif(
    not cpu_kernels.can_prepack(torch.float32), reason="needs an x86 CPU with AVX2"
)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def error(x, weight):
    exact = F.linear(x, weight)
    return float((Int8Matrix(weight).product(x, None) - exact).norm() / exact.norm())


def frozen_layer(precision):
    layer = Linear(128, 16).initialise(random(16, 128)).requires_grad_(False).eval()
    layer.precision = precision
    return layer


@given(st.sampled_from([(1,), (7,), (2, 3)]), st.sampled_from([3, 48, 64, 588]), st.integers(-12, 12))
def test_any_shape_and_size_is_right_to_two_percent(rows, inputs, exponent):
    assert error(random(*rows, inputs) * 10.0**exponent, random(96, inputs, seed=1)) < 0.02


def test_a_huge_channel_does_not_round_the_others_away():
    x, weight = random(32, 256), random(64, 256, seed=1)
    x[:, 5], weight[:, 5] = 60, 0
    assert error(x, weight) < 0.06  # 0.14 without the rotation


@given(st.integers(0, 8), st.integers(1, 8))
def test_a_row_does_not_depend_on_its_batch(start, count):
    x, matrix = random(16, 128) * torch.logspace(-3, 3, 16)[:, None], Int8Matrix(random(40, 128, seed=1))
    rows = slice(start, start + count)
    assert matrix.product(x[rows], random(40)).equal(matrix.product(x, random(40))[rows])


def test_zeros_give_the_bias_and_a_nan_stays_in_its_row():
    x, weight, bias = random(3, 64), random(8, 64, seed=1), random(8)
    x[0], x[1, 2], weight[4] = 0, torch.nan, 0
    found = Int8Matrix(weight).product(x, bias)
    torch.testing.assert_close([found[0], found[2, 4]], [bias, bias[4]])
    assert found[1].isnan().all() and found[2].isfinite().all()


@torch.no_grad()
def test_a_layer_follows_its_precision_and_names_it():
    layer, x = frozen_layer("float32"), random(4, 128)
    exact, name = layer(x), layer.arithmetic
    layer.precision = "int8"
    assert 1e-3 < (layer(x) - exact).norm() / exact.norm() < 0.02
    assert layer.arithmetic != name


@torch.no_grad()
def test_a_small_adapter_is_not_rounded_away():
    layer, x = Linear(16, 8, bias=False).eval(), torch.ones(2, 16)
    layer.load_state_dict({"weight": torch.tensor([1, -1]).repeat(8, 8).bfloat16()}, assign=True)
    layer.precision = "int8"
    before = layer(x)
    layer.add_adapter(1)
    layer.down.fill_(1)
    layer.up.fill_(2**-10)
    torch.testing.assert_close(layer(x), before + 2**-6)


@torch.no_grad()
def test_without_the_kernel_it_is_auto(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "has_int8", cpu_kernels.has_int8.__wrapped__)
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", lambda x: x)
    assert frozen_layer("int8")(random(4, 128)).equal(frozen_layer("auto")(random(4, 128)))


def test_a_channel_that_is_huge_in_both_factors_does_not_overflow():
    x, weight = random(32, 256), random(64, 256, seed=1)
    x[:, 0] = weight[:, 0] = 1000
    assert error(x, weight) < 0.02
