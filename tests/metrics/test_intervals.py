import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics.intervals import mean_interval, paired_difference

TRIALS = 2000
# Images, mean questions an image, accuracy, and the correlation within an image.
DESIGNS = [
    (100, 1, 0.5, 0.01),
    (60, 5, 0.35, 0.3),
    (30, 10, 0.9, 0.3),
    (8, 8, 0.5, 0.5),
    (40, 4, 0.97, 0.1),
]

score = st.sampled_from([0.0, 0.3, 0.6, 0.9, 1.0])
questions = st.lists(st.tuples(score, score, st.integers(0, 6)), min_size=1, max_size=40)


def simulate(random, groups, accuracy, correlation):
    concentration = 1 / correlation - 1
    ease = random.beta(accuracy * concentration, (1 - accuracy) * concentration, groups[-1] + 1)
    return (random.random(len(groups)) < ease[groups]).astype(float)


def uneven_groups(random, images, size):
    return np.repeat(np.arange(images), random.geometric(1 / size, images))


@pytest.mark.parametrize(("images", "size", "accuracy", "correlation"), DESIGNS)
def test_the_mean_is_covered_95_times_in_100_or_more(images, size, accuracy, correlation):
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(TRIALS):
        groups = uneven_groups(random, images, size)
        low, high = mean_interval(simulate(random, groups, accuracy, correlation).tolist(), groups.tolist())
        covered += low <= 100 * accuracy <= high
    assert 0.93 <= covered / TRIALS <= (0.97 if images > 50 else 0.995)


@pytest.mark.parametrize(("images", "size", "accuracy", "correlation"), DESIGNS)
def test_the_difference_is_covered_about_95_times_in_100(images, size, accuracy, correlation):
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(TRIALS):
        groups = uneven_groups(random, images, size)
        scores = simulate(random, groups, accuracy, correlation)
        # The models agree outright on half the questions, so the true gap is 5 points.
        other = simulate(random, groups, accuracy - 0.1, correlation)
        baseline = np.where(random.random(len(groups)) < 0.5, scores, other)
        _, (low, high) = paired_difference(scores.tolist(), baseline.tolist(), groups.tolist())
        covered += low <= 5 <= high
    assert 0.93 <= covered / TRIALS <= 0.99


@pytest.mark.parametrize(
    ("right", "count", "expected"),
    [(50, 100, (40.38, 59.62)), (0, 10, (0, 27.75)), (10, 10, (72.25, 100)), (1, 1, (20.65, 100))],
)
def test_one_question_an_image_gives_wilsons_interval(right, count, expected):
    scores = [1.0] * right + [0.0] * (count - right)
    assert mean_interval(scores, range(count)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("scores", [[1.0, 0.0, 0.0, 1.0] * 5, [1.0] * 20])
def test_repeating_each_images_question_adds_no_certainty(scores):
    images = list(range(20))
    assert mean_interval(scores * 10, images * 10) == pytest.approx(mean_interval(scores, images))


def test_pairing_finds_a_gap_that_the_separate_intervals_hide():
    scores, baseline, images = [1.0] * 110 + [0.0] * 90, [1.0] * 100 + [0.0] * 100, range(200)
    difference, (low, _) = paired_difference(scores, baseline, images)
    assert difference == pytest.approx(5)
    assert low > 0
    assert mean_interval(scores, images)[0] < mean_interval(baseline, images)[1]


def test_one_image_says_nothing_about_a_difference():
    assert paired_difference([1, 1], [0, 1], "aa") == (50, (-100, 100))


@settings(derandomize=True, deadline=None)
@given(questions)
def test_intervals_hold_their_estimate_and_are_never_empty(rows):
    scores, baseline, groups = zip(*rows, strict=True)
    low, high = mean_interval(scores, groups)
    assert 0 <= low < high <= 100
    assert low - 1e-9 <= 100 * np.mean(scores) <= high + 1e-9
    difference, (low, high) = paired_difference(scores, baseline, groups)
    assert -100 <= low <= difference <= high <= 100
    assert low < high
    assert paired_difference(baseline, scores, groups) == (-difference, (-high, -low))


def test_bad_scores_are_refused():
    with pytest.raises(InputError, match="no questions"):
        mean_interval([], [])
    with pytest.raises(ValueError, match="between 0 and 1"):
        mean_interval([60.0], ["a"])
    with pytest.raises(ValueError, match="1 scores for 2 questions"):
        paired_difference([1, 0], [1], "ab")
