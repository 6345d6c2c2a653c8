"""How long a run is, and where in it a step lies."""

import math
from dataclasses import dataclass

from lavis_hybridprompt.training.recipe_settings import RunSettings

# Small data sets get more epochs, toward about this many questions seen.
_QUESTIONS_TO_SEE = 3000
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 8


@dataclass(frozen=True)
class Schedule:
    """Plain steps, then adversarial ones. Each stage starts a new epoch."""

    steps_per_epoch: int
    plain_steps: int
    adversarial_steps: int

    @classmethod
    def plan(cls, run: RunSettings, questions: int, world_size: int) -> "Schedule":
        per_epoch = math.ceil(questions / (run.batch_size_train * run.accum_grad_iters * world_size))
        limits = [limit for limit in (run.max_steps, (run.max_epoch or 0) * per_epoch) if limit]
        epochs = min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, round(_QUESTIONS_TO_SEE / questions)))
        plain = min(limits, default=epochs * per_epoch)
        return cls(per_epoch, plain, run.adversarial.epochs * min(per_epoch, plain))

    @property
    def steps(self) -> int:
        return self.plain_steps + self.adversarial_steps

    @property
    def epochs(self) -> list[range]:
        """Each epoch's steps, counted from 0 over the whole run."""
        size = min(self.steps_per_epoch, self.plain_steps)
        stages = (range(self.plain_steps), range(self.plain_steps, self.steps))
        return [stage[start : start + size] for stage in stages for start in range(0, len(stage), size)]

    def is_adversarial(self, step: int) -> bool:
        return step >= self.plain_steps

    def in_stage(self, step: int) -> tuple[int, int]:
        """The step's place in its stage, and that stage's length."""
        if self.is_adversarial(step):
            return step - self.plain_steps, self.adversarial_steps
        return step, self.plain_steps
