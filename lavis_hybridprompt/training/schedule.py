"""How long a run is, and the learning rate at each of its steps."""

import math
from dataclasses import dataclass

from lavis_hybridprompt.config import RunSettings

# Small data sets get more epochs, toward about this many questions seen.
_QUESTIONS_TO_SEE = 3000
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 8
# Under early stopping an epoch repeats a small data set, so that the loss can move between two checks.
_QUESTIONS_BETWEEN_CHECKS, _MOST_PASSES = 800, 4
_MOST_CHECKS = 8


@dataclass(frozen=True)
class Epoch:
    number: int
    steps: range
    """Counted from 0 over the whole run."""
    cycle: range
    """The steps over which the rate warms up and decays."""
    progress_steps: int
    """After this many steps of the run, HybridPrompt fills in only predicted topics."""
    adversarial: bool = False
    passes: int = 1
    peak: float = 1.0
    """The share of the full rate that the cycle reaches."""


def steps_for(run: RunSettings, questions: int, world_size: int) -> int:
    return math.ceil(questions / (run.batch_size_train * run.accum_grad_iters * world_size))


def fixed_epochs(run: RunSettings, questions: int, world_size: int) -> list[Epoch]:
    """Plain epochs, then adversarial ones. Each stage is one cycle."""
    per_epoch = steps_for(run, questions, world_size)
    limits = [limit for limit in (run.max_steps, (run.max_epoch or 0) * per_epoch) if limit]
    usual = min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, round(_QUESTIONS_TO_SEE / questions)))
    plain = min(limits, default=usual * per_epoch)
    size = min(per_epoch, plain)
    stages = (range(plain), range(plain, plain + run.adversarial.epochs * size))
    parts = [(stage, stage[start : start + size]) for stage in stages for start in range(0, len(stage), size)]
    return [Epoch(n, steps, stage, plain, stage.start > 0) for n, (stage, steps) in enumerate(parts, 1)]


def stoppable_epochs(run: RunSettings, questions: int, world_size: int) -> list[Epoch]:
    """Each is a whole cycle, so that training can end after any of them with the rate decayed."""
    passes = min(_MOST_PASSES, math.ceil(math.sqrt(_QUESTIONS_BETWEEN_CHECKS / questions)))
    size = passes * steps_for(run, questions, world_size)
    cycles = [range(start, start + size) for start in range(0, _MOST_CHECKS * size, size)]
    return [Epoch(number, steps, steps, 2 * size, passes=passes) for number, steps in enumerate(cycles, 1)]


def learning_rate(
    peak: float, step: int, length: int, floor: float = 0.0, warmup: int | None = None
) -> float:
    """A linear warm-up, by default of a tenth of the steps, and a cosine decay."""
    warmup = length // 10 if warmup is None else warmup
    if step < warmup:
        return peak * (step + 1) / warmup
    floor = min(floor, peak)
    return floor + (peak - floor) * (1 + math.cos(math.pi * (step - warmup) / (length - warmup))) / 2
