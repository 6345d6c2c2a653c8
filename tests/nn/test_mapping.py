import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from lavis_hybridprompt.nn.mapping import map_safetensors, release

TENSORS = {
    "first": torch.arange(50_001.0),
    "second": -torch.arange(50_000.0).view(100, 500),
    "half": torch.ones(3).half(),
    "empty": torch.zeros(0, 4),
}


@pytest.fixture
def path(tmp_path):
    save_file(TENSORS, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_released_tensors_keep_their_values(path):
    tensors = map_safetensors(path)
    for tensor in tensors.values():
        release(tensor)
    torch.testing.assert_close(tensors, TENSORS, atol=0, rtol=0)


def test_a_change_survives_any_release_and_never_reaches_the_file(path):
    tensors = map_safetensors(path)
    changed = nn.Parameter(tensors["second"], requires_grad=False).add_(1)
    for tensor in (changed, *tensors.values()):
        release(tensor)
    assert changed.equal(TENSORS["second"] + 1)
    torch.testing.assert_close(load_file(path), TENSORS, atol=0, rtol=0)
