import pytest
import torch
import torch.nn.functional as F

from lavis_hybridprompt.nn import cpu_kernels
from lavis_hybridprompt.nn.linear import Linear

X = torch.randn(5, 16, generator=torch.Generator().manual_seed(0))
TOLERANCES = {"float32": 1e-5, "auto": 0.1, "bfloat16": 0.1, "int8": 0.1}


@pytest.fixture(params=[(tune, p) for tune in ("adapter", "weight") for p in TOLERANCES], ids=str)
def layer(request):
    torch.manual_seed(0)
    layer = Linear(16, 8, gelu=True).initialise(0.2, 0.1)
    tune, layer.precision = request.param
    if tune == "adapter":
        layer.requires_grad_(False).add_adapter(2)
        torch.nn.init.normal_(layer.up, std=0.3)
    return layer


def assert_is_current(layer):
    weight = layer.weight if layer.up is None else layer.weight + layer.up @ layer.down
    expected = F.gelu(X @ weight.T + layer.bias)
    torch.testing.assert_close(layer(X).float(), expected, atol=TOLERANCES[layer.precision], rtol=0.02)


def test_training_and_inference_give_the_same_product(layer):
    assert_is_current(layer.train())
    with torch.no_grad():
        assert_is_current(layer.eval())


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_switchable_adapter_can_be_left_out_and_passes_the_right_gradient(precision):
    torch.manual_seed(0)
    layer = Linear(16, 8).initialise(0.2, 0.1).requires_grad_(False)
    layer.precision = precision
    layer.add_adapter(2, switchable=True)
    torch.nn.init.normal_(layer.up, std=0.3)
    for adapted, weight in ((True, layer.weight + layer.up @ layer.down), (False, layer.weight)):
        x = X.clone().requires_grad_()
        ours, plain = layer(x, adapted=adapted).float(), F.linear(x, weight, layer.bias)
        results = [(y, torch.autograd.grad(y, x, X[:, :8])) for y in (ours, plain)]
        torch.testing.assert_close(*results, atol=TOLERANCES[precision], rtol=0.02)


def test_a_new_adapter_changes_nothing():
    layer = Linear(16, 8).initialise()
    before = layer(X)
    layer.add_adapter(4)
    assert layer(X).equal(before)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_no_prepared_weight_survives_an_optimizer_step(layer, fused, training):
    optimizer = torch.optim.AdamW([p for p in layer.parameters() if p.requires_grad], 0.2, fused=fused)
    for _ in range(2):
        with torch.no_grad():
            assert_is_current(layer.eval())
        layer.train(training)(X).float().sum().backward()
        optimizer.step()
    with torch.no_grad():
        assert_is_current(layer.eval())


@pytest.mark.parametrize("assign", [False, True])
@torch.no_grad()
def test_no_prepared_weight_survives_loading(layer, assign):
    assert_is_current(layer.eval())
    for name in layer.state_dict():
        layer.load_state_dict({name: -2 * layer.state_dict()[name]}, strict=False, assign=assign)
        assert_is_current(layer)


def test_a_layer_trains_after_answering_in_inference_mode(layer):
    with torch.inference_mode():
        layer.eval()(X)
    layer.train()(X.clone().requires_grad_()).float().sum().backward()
    assert all(p.grad.any() for p in layer.parameters() if p.requires_grad)


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_several_matrices_are_multiplied_as_one(training):
    layer, weights = Linear(16, (8, 2), bias=False).train(training), torch.randn(10, 16)
    layer.load_state_dict({"weight": weights[:8], "weight_1": weights[8:]})
    torch.testing.assert_close(layer(X), X @ weights.T)


@torch.no_grad()
def test_a_small_adapter_is_not_rounded_away_in_bfloat16_weights():
    layer = Linear(16, 8, bias=False).eval()
    layer.load_state_dict({"weight": torch.tensor([1, -1]).repeat(8, 8).bfloat16()}, assign=True)
    layer.precision = "bfloat16"
    layer.add_adapter(1)
    layer.down.fill_(1)
    layer.up.fill_(2**-10)
    assert layer(torch.ones(2, 16)).eq(2**-6).all()


@torch.no_grad()
def test_the_tanh_gelu_is_torchs():
    layer, x = Linear(1, 1, gelu="tanh").initialise(torch.ones(1, 1)).eval(), torch.linspace(-30, 30, 601)
    torch.testing.assert_close(layer(x[:, None])[:, 0], F.gelu(x, approximate="tanh"), atol=1e-6, rtol=1e-6)


@torch.no_grad()
def test_a_torch_whose_private_product_has_changed_gives_the_same_results(layer, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "can_prepack", cpu_kernels.can_prepack.__wrapped__)
    monkeypatch.setattr(cpu_kernels, "has_int8", cpu_kernels.has_int8.__wrapped__)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", lambda x: x, raising=False)
    assert_is_current(layer.eval())
