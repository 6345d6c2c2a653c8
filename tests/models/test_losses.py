"""Worked examples. Logits are logarithms of small numbers, so that each probability is a plain fraction."""

from math import log

import pytest
import torch

from lavis_hybridprompt.models import losses
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.vocabulary import Vocabulary

SCORES = torch.tensor([[1.0, 0.5], [0.0, 1.0]])
POSITIVE = torch.tensor([[3.0, 1.0], [1.0, 4.0]]).log()
NEGATIVE = torch.tensor([[1.0, 1.0], [1.0, 9.0]]).log()
OWNERS = torch.tensor([0, 0])
"""The first question has both negative templates, and the second has none."""

RIGHT = [-log(3 / 4) - 0.5 * log(1 / 4), -log(4 / 5)]


def test_soft_cross_entropy():
    assert losses.soft_cross_entropy(POSITIVE, SCORES).tolist() == pytest.approx(RIGHT)


def test_unlikelihood():
    expected = [-log(1 / 4) - 0.5 * log(3 / 4), -log(1 / 5)]
    assert losses.unlikelihood(POSITIVE, SCORES).tolist() == pytest.approx(expected)


def test_unlikelihood_is_bounded_below_and_finite_when_the_model_is_certain():
    logits = torch.tensor([[200.0, 0.0], [-200.0, 0.0]], requires_grad=True)
    values = losses.unlikelihood(logits, torch.tensor([[1.0, 0.0]] * 2))
    values.sum().backward()
    assert 10 < values[0] < 300
    assert values[1] == 0
    assert logits.grad.isfinite().all()


def test_binary_cross_entropy_is_summed_over_answers():
    expected = [-log(3 / 4) - log(1 / 2), -log(1 / 2) - log(4 / 5)]
    assert losses.binary_cross_entropy(POSITIVE, SCORES).tolist() == pytest.approx(expected)


def test_amc_averages_each_questions_negatives():
    wrong = (-1.5 * log(1 / 2) - log(9 / 10) - 0.5 * log(1 / 10)) / 2
    assert losses.amc_loss(POSITIVE, NEGATIVE, OWNERS, SCORES).item() == pytest.approx(
        (sum(RIGHT) + wrong) / 2
    )


def test_amc_without_negatives_is_the_cross_entropy():
    assert losses.amc_loss(POSITIVE, NEGATIVE[:0], OWNERS[:0], SCORES).item() == pytest.approx(sum(RIGHT) / 2)


def test_afv_targets_are_the_soft_score_times_amcs_probability_and_zero_for_negatives():
    amc_logits = torch.tensor([[1.0, 1.0], [1.0, 3.0]]).log().requires_grad_()  # targets 1/2, 1/4; 0, 3/4
    first = -0.5 * log(3 / 4) - 0.5 * log(1 / 4) - log(1 / 2)
    second = -log(1 / 2) - 0.75 * log(4 / 5) - 0.25 * log(1 / 5)
    wrong = (-3 * log(1 / 2) - log(1 / 10)) / 2
    loss = losses.afv_loss(POSITIVE, NEGATIVE, OWNERS, SCORES, amc_logits)
    assert loss.item() == pytest.approx((first + second + wrong) / 2)
    assert not loss.requires_grad


def test_jensen_shannon():
    one, other = (
        torch.tensor([[3.0, 1.0], [1e30, 1.0], [2.0, 5.0]]),
        torch.tensor([[1, 3], [1, 1e30], [4, 10]]),
    )
    expected = [0.75 * log(0.75 / 0.5) + 0.25 * log(0.25 / 0.5), log(2), 0]
    assert losses.jensen_shannon(one.log(), other.log()).tolist() == pytest.approx(expected, abs=1e-6)


def test_soft_scores_reach_one_at_three_of_ten_annotators_whatever_their_spelling():
    label = Label({"red": 0.5, "Blue": 0.1, "blue": 0.1, "green": 0.1, "teal": 0.2}, "color", frozenset(), 0)
    scores = Vocabulary.untrained(["red", "blue", "green", "pink"]).soft_scores([label])
    assert scores[0].tolist() == pytest.approx([1, 2 / 3, 1 / 3, 0])
