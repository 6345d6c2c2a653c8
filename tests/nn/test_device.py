import pytest
import torch

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.device import choose_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def machine(monkeypatch):
    """Gives this machine the named accelerators, each working or not."""
    ones = torch.ones

    def fit(**works):
        def ones_on(*shape, device):
            if not works[device]:
                raise RuntimeError(f"{NO_KERNEL}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
            return ones(*shape)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in works)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: "mps" in works)
        monkeypatch.setattr(torch, "ones", ones_on)

    return fit


@pytest.mark.parametrize(("works", "chosen"), [({}, "cpu"), ({"cuda": True}, "cuda"), ({"mps": True}, "mps")])
def test_auto_takes_the_accelerator_that_there_is(machine, caplog, works, chosen):
    machine(**works)
    assert choose_device("auto") == torch.device(chosen)
    assert not caplog.text


def test_auto_says_why_it_leaves_a_gpu_without_kernels(machine, caplog):
    machine(cuda=False)
    assert choose_device("auto") == torch.device("cpu")
    assert NO_KERNEL in caplog.text and "debugging" not in caplog.text


def test_a_named_device_never_falls_back(machine):
    machine(cuda=False)
    with pytest.raises(InputError, match=NO_KERNEL):
        choose_device("cuda")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", "hpu", ""])
def test_a_device_that_is_not_here_is_refused(name):
    with pytest.raises(InputError, match=f"'{name}' is not available"):
        choose_device(name)
