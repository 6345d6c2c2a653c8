import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.config import RunSettings
from lavis_hybridprompt.training.schedule import fixed_epochs, learning_rate, stoppable_epochs


def plan(questions, world_size=1, **run):
    return fixed_epochs(RunSettings(**{"batch_size_train": 10, **run}), questions, world_size)


def steps_of(epochs):
    return [step for epoch in epochs for step in epoch.steps]


@pytest.mark.parametrize(
    ("run", "steps"),
    [
        ({"max_epoch": 2}, 20),
        ({"max_steps": 500}, 500),
        ({"max_epoch": 2, "max_steps": 15}, 15),
        ({"max_epoch": 2, "max_steps": 50}, 20),
        ({"max_epoch": 2, "accum_grad_iters": 2, "world_size": 2}, 6),
    ],
)
def test_the_shorter_limit_holds_and_a_partial_batch_is_a_step(run, steps):
    assert len(steps_of(plan(95, **run))) == steps


def test_by_default_less_data_gets_more_whole_epochs():
    plans = {questions: plan(questions) for questions in (1, 100, 1000, 10_000, 1_000_000)}
    counts = list(map(len, plans.values()))
    assert counts == sorted(counts, reverse=True)
    assert counts[0] > counts[-1] >= 1
    assert all(len(e.steps) == math.ceil(questions / 10) for questions, own in plans.items() for e in own)


def test_the_adversarial_stage_starts_a_new_epoch_and_a_cycle_of_its_own():
    epochs = plan(40, max_steps=6, adversarial={"epochs": 2})
    assert [epoch.steps for epoch in epochs] == [range(4), range(4, 6), range(6, 10), range(10, 14)]
    assert [epoch.cycle for epoch in epochs] == [range(6), range(6), range(6, 14), range(6, 14)]


def test_a_short_trial_shortens_the_adversarial_epochs_too():
    assert len(steps_of(plan(100_000, max_steps=2, adversarial={"epochs": 3}))) == 8


@settings(derandomize=True, deadline=None)
@given(questions=st.integers(1, 200), steps=st.none() | st.integers(1, 50), adversarial=st.integers(0, 3))
def test_epochs_cover_every_step_once_and_never_mix_the_stages(questions, steps, adversarial):
    epochs = plan(questions, max_steps=steps, adversarial={"epochs": adversarial})
    assert steps_of(epochs) == list(range(epochs[-1].steps.stop))
    assert all(0 < len(epoch.steps) <= math.ceil(questions / 10) for epoch in epochs)
    assert all(set(epoch.steps) <= set(epoch.cycle) for epoch in epochs)
    assert sum(epoch.adversarial for epoch in epochs) == adversarial


@settings(derandomize=True, deadline=None)
@given(questions=st.integers(1, 5000), batch=st.integers(1, 64))
def test_training_may_stop_after_any_stoppable_epoch_with_the_rate_decayed(questions, batch):
    epochs = stoppable_epochs(RunSettings(batch_size_train=batch), questions, 1)
    assert len(epochs) > 1 and steps_of(epochs) == list(range(epochs[-1].steps.stop))
    assert all(epoch.steps.stop == epoch.cycle.stop for epoch in epochs)


def test_a_linear_warm_up_is_followed_by_a_cosine_that_moves_each_step():
    cosine = [(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]
    rates = [learning_rate(1.0, step, 8, warmup=4) for step in range(8)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, *cosine])


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 40), st.none() | st.integers(0, 50), st.sampled_from([0, 0.01, 0.5]))
def test_every_step_learns_within_its_peak(length, warmup, floor):
    assert all(0 < learning_rate(0.1, step, length, floor, warmup) <= 0.1 + 1e-12 for step in range(length))
