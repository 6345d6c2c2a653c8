import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.plugin.scheduler import WarmupCosine
from lavis_hybridprompt.training.schedule import Schedule


def rates(schedule, start=0, **options):
    """At each step from `start`, the rates of two groups that peak at 1 and 0.1."""
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": peak} for peak in (1.0, 0.1)]
    optimizer = torch.optim.SGD(groups)
    scheduler, found = WarmupCosine(optimizer, schedule, **options), []
    for epoch, steps in enumerate(schedule.epochs):
        for step in range(max(start, steps.start), steps.stop):
            scheduler.step(cur_epoch=epoch, cur_step=step - steps.start)
            found.append([group["lr"] for group in optimizer.param_groups])
    return found


def test_a_warm_up_crosses_epochs_and_the_cosine_moves_each_step():
    cosine = [(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]
    first, second = zip(*rates(Schedule(2, 8, 0), warmup_steps=4), strict=True)
    assert first == pytest.approx([0.25, 0.5, 0.75, 1, *cosine])
    assert second == pytest.approx([rate / 10 for rate in first])


def test_the_adversarial_stage_has_a_schedule_of_its_own():
    assert rates(Schedule(10, 30, 20))[30:] == rates(Schedule(10, 20, 0))


@settings(derandomize=True, deadline=None)
@given(
    st.builds(Schedule, st.integers(1, 9), st.integers(1, 40), st.integers(0, 9)),
    st.none() | st.integers(0, 50),
    st.sampled_from([0, 0.01, 0.5]),
    st.integers(0, 40),
)
def test_every_step_learns_within_its_peak_and_resumes_exactly(schedule, warmup_steps, min_lr, start):
    whole = rates(schedule, warmup_steps=warmup_steps, min_lr=min_lr)
    assert len(whole) == schedule.steps
    assert all(0 < first <= 1 + 1e-12 and 0 < second <= 0.1 + 1e-12 for first, second in whole)
    assert rates(schedule, start, warmup_steps=warmup_steps, min_lr=min_lr) == whole[start:]
