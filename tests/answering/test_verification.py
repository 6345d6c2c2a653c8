import pytest
import torch

from lavis_hybridprompt.answering.search import Found
from lavis_hybridprompt.answering.verification import verify
from lavis_hybridprompt.models.batch import Questions

ANSWERS = ["lamp", "book", "cup", "vase", "Yes"]


def verified(scores, odds):
    """The new ranking, and what was asked. `odds` are by answer, and 0 for the others."""
    asked = []

    def odds_of_yes(questions):
        asked.extend(questions.texts)
        return torch.tensor([float(sum(v for a, v in odds.items() if a in t)) for t in questions.texts])

    found = [Found(score, (), 0.0, ANSWERS.index(answer)) for answer, score in scores.items()]
    (row,) = verify(Questions([], [0], ["What is on the table?"]), 3, odds_of_yes, [found], ANSWERS)
    return {ANSWERS[entry.answer]: entry.score for entry in row}, asked


def test_a_close_answer_that_is_confirmed_wins():
    ranking, asked = verified({"lamp": 0.0, "book": -0.5, "cup": -9.0}, {"book": 3})
    assert list(ranking) == ["book", "lamp", "cup"]
    assert asked == ["is it true that lamp is on the table?", "is it true that book is on the table?"]


def test_answers_that_were_not_checked_stay_behind():
    ranking, asked = verified({"lamp": 0.0, "book": -0.1, "cup": -0.2, "vase": -0.3}, {"lamp": -9, "vase": 9})
    assert list(ranking) == ["book", "cup", "lamp", "vase"]
    assert list(ranking.values()) == sorted(ranking.values(), reverse=True)
    assert len(asked) == 3


@pytest.mark.parametrize("scores", [{"lamp": 0.0, "book": -5.0}, {"Yes": 0.0, "book": -0.1}, {"lamp": 0.0}])
def test_nothing_is_asked_about_a_clear_winner_or_a_yes(scores):
    assert verified(scores, {"book": 99}) == (scores, [])
