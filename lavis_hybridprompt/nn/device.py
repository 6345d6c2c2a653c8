"""Choosing the device to compute on, and sending values to it."""

import logging
from typing import Any

import torch
from torch import Tensor

from lavis_hybridprompt.errors import InputError

logger = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """`auto` is the first accelerator that works, or else the CPU."""
    if name != "auto":
        if failure := _failure(name):
            raise InputError(f"The device '{name}' is not available here ({failure}); use auto or cpu.")
        return torch.device(name)
    for accelerator, backend in (("cuda", torch.cuda), ("mps", torch.backends.mps)):
        if backend.is_available():
            if not (failure := _failure(accelerator)):
                return torch.device(accelerator)
            logger.warning(
                f"Not using {accelerator}, since torch {torch.__version__} cannot compute on it ({failure})."
            )
    return torch.device("cpu")


def to_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, array or list, sent without waiting for the work that the device has queued."""
    # A copy to the host must be whole before it is read, and MPS may read a source that is already freed.
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type not in ("cpu", "mps"))


def _failure(name: str) -> str | None:
    """Torch calls a GPU available even if it has no kernels for it, so run some."""
    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__
    return None
