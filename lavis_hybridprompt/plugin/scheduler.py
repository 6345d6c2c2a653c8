"""Our schedule, for LAVIS's own runner. LAVIS's warm-up ends with epoch 0, and its cosine moves by epochs."""

from lavis.common.registry import registry
from torch.optim import Optimizer

from lavis_hybridprompt.training.schedule import learning_rate


@registry.register_lr_scheduler("hybrid_warmup_cosine")
class WarmupCosine:
    """The runner never says how long an epoch is, so the first is counted, and the decay starts after it."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_epoch: int,
        min_lr: float,
        init_lr: float,
        warmup_steps: int = 0,
        warmup_start_lr: float = -1,
        **unused: object,
    ) -> None:
        self._optimizer, self._epochs, self._floor, self._peak = optimizer, max_epoch, min_lr, init_lr
        self._warmup, self._start = warmup_steps, max(warmup_start_lr, 0)

    def step(self, cur_epoch: int, cur_step: int) -> None:
        for group in self._optimizer.param_groups:
            # In the optimizer, because LAVIS saves that and not the scheduler.
            length = group["epoch_steps"] = max(group.get("epoch_steps", 0), cur_step + 1)
            group["lr"] = group.get("lr_scale", 1) * self._rate(cur_epoch * length + cur_step, length)

    def _rate(self, step: int, epoch_steps: int) -> float:
        if step < self._warmup:
            return self._start + (self._peak - self._start) * (step + 1) / self._warmup
        start = max(self._warmup, epoch_steps)
        if step < start:
            return self._peak
        return learning_rate(self._peak, step - start, self._epochs * epoch_steps - start, self._floor, 0)
