import numpy as np
import pytest
import torch
from small_models import ANSWERS, as_if_trained, ask, assert_same_ranking

from lavis_hybridprompt.answering.ranking import Scorer
from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.errors import InputError

WEIGHTS = (0.7, 1.5, 0.4)


@torch.no_grad()
def brute_force(model, questions, candidates):
    """Each candidate's summed score, its decoder part taken from the training loss and not the search."""
    templates = model.fill(questions, [[filling] for filling in model.predicted_fillings(questions)])
    hidden = model.read(questions, templates)
    answering = Decoding(model.backbone.decoder, hidden.questions, [t for (t,) in hidden.texts], model.gate)
    amc, afv = model.head_scores(hidden, templates)
    for row, heads in enumerate(WEIGHTS[1] * amc + WEIGHTS[2] * afv):
        known = dict(zip(ANSWERS, heads, strict=True))
        scores = [
            known.get(answer.lower(), heads.mean())
            - WEIGHTS[0] * answering.loss([(row, model.backbone.tokenizer.encode(answer))], [1.0])
            for answer in candidates
        ]
        yield sorted(zip(candidates, torch.stack(scores).softmax(0), strict=True), key=lambda pair: -pair[1])


@pytest.fixture
def model(build):
    model = as_if_trained(build("blip"))
    model.score_weights.copy_(torch.tensor(WEIGHTS))
    return model


@pytest.mark.parametrize("candidates", [None, ["dog", "RED", "no", "green", "fire truck", "fire dog"]])
def test_ranking_equals_brute_force_and_unseen_candidates_get_the_mean_head_score(model, candidates):
    questions = ask(model)
    expected = list(brute_force(model, questions, candidates or ANSWERS))
    for ranking, reference in zip(model.rank(questions, 10, candidates), expected, strict=True):
        assert_same_ranking(ranking, reference)
    assert model.best(questions, candidates) == [ranking[0][0] for ranking in expected]


@pytest.mark.parametrize("kind", ["blip", "regions", "tcf"])
@pytest.mark.parametrize("top_k", [1, 3, 10, 20])
def test_scores_do_not_depend_on_how_many_answers_are_shown(build, kind, top_k):
    model = as_if_trained(build(kind, answers=tuple("abcdefghijklmnopqrstuvwxyz")), 0.02)
    questions = ask(model)
    for few, many in zip(model.rank(questions, top_k), model.rank(questions, 26), strict=True):
        assert_same_ranking(few, many[:top_k])


def test_with_no_list_scores_do_not_depend_on_how_many_are_shown_and_no_special_token_is_said(build):
    model = build("blip", answers=())
    questions = ask(model)
    for few, many in zip(model.rank(questions, 2), model.rank(questions, 5), strict=True):
        assert_same_ranking(few, many[:2], 1e-7)
        assert not any(name in answer for answer, _ in many for name in ("CLS", "MASK", "PAD", "UNK", "ENC"))


def test_without_a_decoder_ties_go_to_the_earlier_answer(build):
    ranker = build("tcf", answers=("red", "blue", "green")).ranker
    (ranking,) = ranker.rank(Scorer(np.log([[1.0, 2.0, 2.0]])), None, 3, 10)
    assert_same_ranking(ranking, [("blue", 0.4), ("green", 0.4), ("red", 0.2)])


@pytest.mark.parametrize(
    ("kind", "candidates", "message"),
    [
        ("blip", [], "is empty"),
        ("blip", ["red", "\u732b"], "cannot read"),
        ("blip", ["red", "fire " * 600], "long"),
        ("tcf", ["red", "purple"], "trained on, not 'purple'"),
    ],
    ids=["empty", "unreadable", "overlong", "unknown"],
)
def test_candidates_that_cannot_be_scored_are_refused(build, kind, candidates, message):
    model = as_if_trained(build(kind))
    with pytest.raises(InputError, match=message):
        model.rank(ask(model), 2, candidates)
