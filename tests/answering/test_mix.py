import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import assert_same_ranking

from lavis_hybridprompt.answering.mix import CERTAIN, Mix
from lavis_hybridprompt.answering.pools import OUTSIDE, Pool

START = Mix({"decoder": 0.5, "head": 0.3, OUTSIDE: 0.0})


def pool_of(kind, size=None, **scores):
    count = len(next(iter(scores.values())))
    arrays = {term: np.array(values, dtype=float) for term, values in scores.items()}
    decoders = tuple(term for term in scores if term.startswith("decoder"))
    return Pool(list("abcdefghijkl"[:count]), arrays, decoders, kind, size or count)


def test_on_a_list_scores_are_shares_of_those_that_compete():
    (ranking,) = Mix({"head": 1.0}, CERTAIN).rank([pool_of("own list", 2, head=np.log([2, 6, 1]))])
    assert_same_ranking(ranking, [("b", 0.75), ("a", 0.25), ("c", 0.125)])


def test_terms_count_by_their_weights_and_a_missing_one_not_at_all():
    pool = pool_of("given", decoder=np.log([1, 4]), head=np.log([3, 1]), unused=[9, 0])
    (ranking,) = Mix({"decoder": 0.5, "head": 2.0, "absent": 1.0}, bias=-5).rank([pool])
    assert_same_ranking(ranking, [("a", 9 / 11), ("b", 2 / 11)])


def test_one_untrained_decoders_scores_are_its_probabilities():
    (ranking,) = Mix({"decoder": 1.0}).rank([pool_of("open", 2, decoder=np.log([0.1, 0.4, 0.003]))])
    assert_same_ranking(ranking, [("b", 0.4), ("a", 0.1), ("c", 0.003)])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    rows=st.lists(st.lists(st.floats(-900, 0), min_size=1, max_size=12), min_size=1, max_size=3),
    kind=st.sampled_from(["open", "own list", "given"]),
    mix=st.builds(
        Mix, st.fixed_dictionaries({"decoder": st.floats(0, 50)}), st.floats(-9, 50), st.floats(-2, 5)
    ),
)
def test_chances_fall_sum_to_at_most_one_and_do_not_depend_on_the_batch(rows, kind, mix):
    pools = [pool_of(kind, min(len(row), 10), decoder=row) for row in rows]
    for pool, ranking in zip(pools, mix.rank(pools), strict=True):
        chances = [score for _, score in ranking]
        assert chances == sorted(chances, reverse=True)
        assert chances[-1] >= 0 and sum(chances[:10]) <= 1 + 1e-9
        assert_same_ranking(mix.rank([pool])[0], ranking, 1e-9)


def drawn_from(truth, questions, kind="open", seed=0):
    """Pools, and which answer is right, by the chances that `truth` gives. Often none is."""
    rng, pools = np.random.default_rng(seed), []
    for count in rng.integers(2, 9, questions):
        decoder = np.log(rng.dirichlet(np.ones(count + 3))[:count])
        head, outside = rng.normal(-3, 1.5, count), rng.random(count) < 0.3
        pools.append(pool_of(kind, decoder=decoder, head=head, **{OUTSIDE: outside}))
    right = []
    for pool, ranking in zip(pools, truth.rank(pools), strict=True):
        place = np.searchsorted(np.cumsum([dict(ranking)[answer] for answer in pool.answers]), rng.random())
        right.append([float(place == other) for other in range(pool.size)])
    return pools, right


@pytest.mark.parametrize(
    ("kind", "weights", "calibration"),
    [
        ("open", (0.5, 1.5, 0.8), (1.0, 0.5)),
        ("open", (1.2, 0.0, -1.0), (0.0, 1.5)),
        ("own list", (0.0, 1.0, 0.3), (-1.0, 0.6)),
    ],
)
def test_known_weights_and_calibration_are_recovered(kind, weights, calibration):
    truth = Mix(dict(zip(START.weights, weights, strict=True)), *calibration)
    with torch.no_grad():
        fitted, _ = START.fitted(*drawn_from(truth, 3000, kind))
    assert fitted.weights == pytest.approx(truth.weights, abs=0.15)
    assert (fitted.bias, fitted.slope) == pytest.approx(calibration, abs=0.25)


def calibration_error(mix, pools, right):
    firsts = [ranking[0] for ranking in mix.rank(pools)]
    rows = zip(firsts, pools, right, strict=True)
    pairs = np.array(sorted((score, own[pool.answers.index(answer)]) for (answer, score), pool, own in rows))
    return np.mean([abs(np.subtract(*part.mean(0))) for part in np.array_split(pairs, 5)])


@pytest.mark.parametrize("kind", ["open", "own list"])
def test_a_fit_on_a_few_hundred_questions_is_calibrated_on_others(kind):
    truth = Mix({"decoder": 1.0, "head": 1.5, OUTSIDE: -0.5}, 1.0, 0.5)
    others = drawn_from(truth, 2000, kind, seed=1)
    fitted, _ = START.fitted(*drawn_from(truth, 400, kind))
    assert calibration_error(fitted, *others) < 0.05 < calibration_error(START, *others)


def test_a_misleading_term_gets_no_weight_rather_than_a_negative_one():
    fitted, _ = START.fitted(*drawn_from(Mix({"decoder": 1.0, "head": -1.0}), 300))
    assert 0 <= fitted.weights["head"] < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_a_fit_is_calibrated_though_its_only_decoder_misleads(seed):
    pools, right = drawn_from(Mix({"decoder": -3.0, "head": 1.0}, -1.5, 0.0), 200, seed=seed)
    fitted, _ = Mix({"decoder": 0.01, "head": 1.0}).fitted(pools, right)
    assert fitted.weights["decoder"] < 1e-4
    assert calibration_error(fitted, pools, right) < 0.08


def test_a_term_that_starts_with_no_weight_can_gain_some():
    fitted, _ = Mix({"decoder": 1.0, "head": 0.0}).fitted(
        *drawn_from(Mix({"decoder": 1.0, "head": 1.0}), 300)
    )
    assert fitted.weights["head"] > 0.5


def test_the_loss_shows_which_term_helps():
    data = drawn_from(Mix({"decoder": 0.0, "head": 1.0}, CERTAIN), 300, "own list")
    whole, no_decoder, no_head = (
        Mix({term: w for term, w in START.weights.items() if term != dropped}).fitted(*data)[1]
        for dropped in (None, "decoder", "head")
    )
    assert abs(no_decoder - whole) < 5 and no_head > whole + 50


@pytest.mark.parametrize("right", [[1, 0], [0, 1], [0, 0], [0.3, 0.9]])
@pytest.mark.parametrize("kind", ["open", "own list"])
def test_one_question_moves_the_weights_little(kind, right):
    fitted, _ = START.fitted([pool_of(kind, decoder=[-1, -2], head=[-1, 0])], [right])
    assert fitted.weights == pytest.approx(START.weights, abs=0.4 if any(right) else 1e-3)
    assert abs(fitted.bias) < 5 and 0 < fitted.slope < 3


def test_answers_that_only_fill_a_ranking_are_not_fitted():
    short, long = (pool_of("open", 2, decoder=[-1, -2, -3][:n], head=[-1, 0, 9][:n]) for n in (2, 3))
    assert START.fitted([long], [[0, 1, 1]])[0].weights == pytest.approx(
        START.fitted([short], [[0, 1]])[0].weights
    )
