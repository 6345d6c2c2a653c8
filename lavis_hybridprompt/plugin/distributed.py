"""Several processes, on gloo or NCCL. Nothing here needs a shared disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from lavis.common.dist_utils import get_world_size, is_main_process
from torch import Tensor

from lavis_hybridprompt.store.answering import choose_device
from lavis_hybridprompt.training.recipe_settings import RunSettings

Value = TypeVar("Value")


@contextmanager
def process_group(run: RunSettings) -> Iterator[torch.device]:
    """Join the launcher's processes, if there are several, and give this one's device."""
    device = choose_device(run.device)
    if device.type == "cuda":
        local = os.environ.get("LOCAL_RANK", 0) if device.index is None else device.index
        device = choose_device(f"cuda:{local}")
        torch.cuda.set_device(device)
    start = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if start:
        backend = "nccl" if device.type == "cuda" else "gloo"
        with collective():
            dist.init_process_group(backend, timeout=timedelta(minutes=run.timeout_minutes))
    try:
        yield device
    finally:
        if start:
            dist.destroy_process_group()


@contextmanager
def collective() -> Iterator[None]:
    """For calls that wait on the other processes."""
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            "Another process of this run has stopped or does not answer. "
            "The same command resumes from the last save."
        ) from error


def from_main(compute: Callable[[], Value]) -> Value:
    """Run on the main process, which owns the run folder, and give everyone the result."""
    box: list[Any] = [compute() if is_main_process() else None]
    if get_world_size() > 1:
        with collective():
            dist.broadcast_object_list(box)
    return box[0]


def gather(items: list[Value]) -> list[Value]:
    """Every process's items, for everyone."""
    if get_world_size() == 1:
        return items
    parts: list[Any] = [None] * get_world_size()
    with collective():
        dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def add_up(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor by its sum over the processes."""
    if get_world_size() > 1:
        with collective():
            for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
                work.wait()
