import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.training.recipe_settings import RunSettings
from lavis_hybridprompt.training.schedule import Schedule


def plan(questions, world_size=1, **run):
    return Schedule.plan(RunSettings(**{"batch_size_train": 10, **run}), questions, world_size)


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
    assert plan(95, **run).steps == steps


def test_by_default_less_data_gets_more_whole_epochs():
    schedules = [plan(questions) for questions in (1, 100, 1000, 10_000, 1_000_000)]
    epochs = [len(schedule.epochs) for schedule in schedules]
    assert epochs == sorted(epochs, reverse=True)
    assert epochs[0] > epochs[-1] >= 1
    assert all(schedule.steps % schedule.steps_per_epoch == 0 for schedule in schedules)


def test_the_adversarial_stage_starts_a_new_epoch():
    schedule = plan(40, max_steps=6, adversarial={"epochs": 2})
    assert schedule.epochs == [range(4), range(4, 6), range(6, 10), range(10, 14)]
    assert [schedule.in_stage(step) for step in (0, 5, 6, 13)] == [(0, 6), (5, 6), (0, 8), (7, 8)]


def test_a_short_trial_shortens_the_adversarial_epochs_too():
    assert plan(100_000, max_steps=2, adversarial={"epochs": 3}).steps == 8


@settings(derandomize=True, deadline=None)
@given(questions=st.integers(1, 200), steps=st.none() | st.integers(1, 50), adversarial=st.integers(0, 3))
def test_epochs_cover_every_step_once_and_never_mix_the_stages(questions, steps, adversarial):
    schedule = plan(questions, max_steps=steps, adversarial={"epochs": adversarial})
    assert [step for epoch in schedule.epochs for step in epoch] == list(range(schedule.steps))
    assert all(0 < len(epoch) <= schedule.steps_per_epoch for epoch in schedule.epochs)
    assert all(len(set(map(schedule.is_adversarial, epoch))) == 1 for epoch in schedule.epochs)
    assert sum(schedule.is_adversarial(epoch[0]) for epoch in schedule.epochs) == adversarial
