"""Faults for `runs.Process`, to be combined with `functools.partial`. Each acts inside the new process."""

import os
import resource
import signal
from itertools import count
from pathlib import Path


def during_step(number, action):
    """Call `action` once the optimizer step of that number, counted from 1, has begun."""
    from lavis_hybridprompt.training.steps import Steps

    original = Steps._take

    def take(self, *arguments):
        if self.step + 1 == number:
            action()
        return original(self, *arguments)

    Steps._take = take


def during_pass(title, nth, action):
    """Call `action` when the `nth` pass over some rows with that progress title is about to begin."""
    from lavis_hybridprompt.training.job import Job

    original, seen = Job.collect, count(1)

    def collect(self, records, own_title, *arguments):
        if own_title == title and next(seen) == nth:
            action()
        return original(self, records, own_title, *arguments)

    Job.collect = collect


def before_replacing(name, nth, action):
    """Call `action` when the `nth` new version of the file `name` is written but not yet in place."""
    original, seen = Path.replace, count(1)

    def replace(self, target):
        if Path(target).match(name) and next(seen) == nth:
            action()
        return original(self, target)

    Path.replace = replace


def signal_group(number):
    """As a terminal, a scheduler or the launcher does: to the whole process group."""
    os.killpg(0, number)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def limit_file_size(size=50_000):
    """A full disk: room for a run's small files, but not for its tensors."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def die_inside_next_large_write():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    limit_file_size()


def interrupt_with_closed_output():
    """Ctrl-C on `command 2>&1 | tee log` ends the reader first."""
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 2)
    signal_group(signal.SIGINT)


def freeze():
    """Stay alive, but answer nobody."""
    print("frozen", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)


def poison_gradients(value):
    from torch import Tensor

    backward = Tensor.backward
    Tensor.backward = lambda loss: backward(loss * value)


def count_answered():
    """No fault: print a line for each question that this process answers."""
    from lavis_hybridprompt.training.task import Task

    original = Task.pools

    def pools(self, model, batch, candidates):
        print("answered one\n" * len(batch.texts), end="", flush=True)
        return original(self, model, batch, candidates)

    Task.pools = pools


def run_out_of_memory():
    """At the next backward pass."""
    import torch

    def backward(_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    torch.Tensor.backward = backward


def change_default(key, value):
    """As a later release might, in the `run:` section."""
    from lavis_hybridprompt import config

    config.RunSettings.model_fields[key].default = value
    for settings in config.Settings.__subclasses__():
        settings.model_rebuild(force=True)
    assert getattr(config.RunSettings(), key) == value
