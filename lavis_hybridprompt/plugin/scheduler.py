"""The learning rate, set by the optimizer step. LAVIS's own moves once an epoch."""

import math

from lavis.common.registry import registry
from torch.optim import Optimizer

from lavis_hybridprompt.training.schedule import Schedule


@registry.register_lr_scheduler("hybrid_warmup_cosine")
class WarmupCosine:
    """A linear warm-up and a cosine decay in each stage. It has no state, so it resumes exactly."""

    def __init__(
        self, optimizer: Optimizer, schedule: Schedule, min_lr: float = 0.0, warmup_steps: int | None = None
    ) -> None:
        self._optimizer, self._schedule = optimizer, schedule
        self._min_lr, self._warmup_steps = min_lr, warmup_steps
        self._peaks = [group["lr"] for group in optimizer.param_groups]
        self._epochs = schedule.epochs

    def step(self, cur_epoch: int, cur_step: int) -> None:
        step, length = self._schedule.in_stage(self._epochs[cur_epoch][cur_step])
        warmup = length // 10 if self._warmup_steps is None else self._warmup_steps
        for group, peak in zip(self._optimizer.param_groups, self._peaks, strict=True):
            if step < warmup:
                group["lr"] = peak * (step + 1) / warmup
            else:
                cosine = (1 + math.cos(math.pi * (step - warmup) / (length - warmup))) / 2
                floor = min(self._min_lr, peak)  # the groups have different peaks
                group["lr"] = floor + (peak - floor) * cosine
