"""Several processes, on gloo or NCCL, and the signals that stop them. Nothing here needs a shared disk."""

import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lavis_hybridprompt.config import RunSettings
from lavis_hybridprompt.nn.device import choose_device

Value = TypeVar("Value")

_FROM_GLOO = re.compile("gloo|pair closure", re.IGNORECASE)
"""It raises plain errors. They name its source files, but for the one that follows a timeout."""


def _started() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _started() else 0


def world_size() -> int:
    return dist.get_world_size() if _started() else 1


def is_main() -> bool:
    return rank() == 0


@contextmanager
def process_group(run: RunSettings) -> Iterator[torch.device]:
    """Join the launcher's processes, if there are several, and give this one's device."""
    device = choose_device(run.device)
    if device.type == "cuda":
        local = os.environ.get("LOCAL_RANK", 0) if device.index is None else device.index
        device = choose_device(f"cuda:{local}")
        torch.cuda.set_device(device)
    start = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not _started()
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
    """For calls that wait on the other processes. This process's own faults pass as they are."""
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or _FROM_GLOO.search(str(error))):
            raise
        cause = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0]
        raise ConnectionError(
            f"Another process of this run has stopped or does not answer ({cause}). "
            "The same command resumes from the last save."
        ) from error


def from_main(compute: Callable[[], Value]) -> Value:
    """Run on the main process, which owns the run folder, and give everyone the result."""
    box: list[Any] = [compute() if is_main() else None]
    if world_size() > 1:
        with collective():
            dist.broadcast_object_list(box)
    return box[0]


def gather(items: list[Value]) -> list[Value]:
    """Every process's items, for everyone."""
    if world_size() == 1:
        return items
    parts: list[Any] = [None] * world_size()
    with collective():
        dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """The event is set in place of Ctrl-C's and SIGTERM's usual effect, so that a step can finish."""
    asked = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: asked.set()) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
