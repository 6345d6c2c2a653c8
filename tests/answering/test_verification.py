from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lavis_hybridprompt.answering import verification
from lavis_hybridprompt.answering.mix import CERTAIN, Mix
from lavis_hybridprompt.answering.pools import Pool
from lavis_hybridprompt.models.batch import Questions

MIX = Mix({"decoder": 1.0, verification.TERM: 0.35}, CERTAIN)


@pytest.fixture
def verified(build_ensemble, monkeypatch):
    """Gives the new rankings, and what was asked. `odds` are by answer, and 0 for the others."""
    model = build_ensemble(experts=["probe", "verification"]).pretrained

    def verified(odds, *rows):
        asked = []

        def states(_, questions):
            asked.extend(zip(questions.images, questions.texts, strict=True))
            yes = [sum(value for answer, value in odds.items() if answer in text) for text in questions.texts]
            return SimpleNamespace(features=torch.tensor([[value, 0.0] for value in yes]))

        monkeypatch.setattr(verification, "States", states)
        monkeypatch.setattr(model, "first_tokens", lambda features, _: features)
        pools = [
            Pool(list(row), {"decoder": np.array([*row.values()])}, (), "given", len(row)) for row in rows
        ]
        questions = Questions([], range(len(rows)), ["What is on the table?"] * len(rows))
        verification.verify(model, questions, pools, MIX.weights, 3)
        return [[answer for answer, _ in ranking] for ranking in MIX.rank(pools)], asked

    return verified


def test_a_close_answer_that_is_confirmed_wins(verified):
    rankings, asked = verified({"book": 3}, {"cup": 0, "book": -9}, {"lamp": 0, "book": -0.5, "cup": -9})
    assert rankings == [["cup", "book"], ["book", "lamp", "cup"]]
    assert asked == [(1, f"is it true that {answer} is on the table?") for answer in ("lamp", "book")]


def test_answers_that_were_not_checked_stay_behind(verified):
    rankings, asked = verified({"lamp": -9, "vase": 9}, {"lamp": 0, "book": -0.1, "cup": -0.2, "vase": -0.3})
    assert rankings == [["book", "cup", "lamp", "vase"]]
    assert len(asked) == 3


@pytest.mark.parametrize(
    "scores",
    [{"lamp": 0, "book": -5}, {"Yes": 0, "book": -0.1}, {"lamp": 0}, {"lamp " * 600: 0, "book": -0.1}],
    ids=["a clear winner", "a yes", "one answer", "an answer that it cannot read"],
)
def test_nothing_is_asked_about(verified, scores):
    assert verified({"book": 99}, scores) == ([list(scores)], [])
