import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from random_decoders import Letters, RandomDecoding

from lavis_hybridprompt.answering.search import Trie, beam_search, list_search
from lavis_hybridprompt.models.batch import DecoderScores

QUESTIONS, LETTERS = 3, Letters("abc", 3)
END = LETTERS.end
TOKENS = [0, 1, 2, END + 1]
answer_lists = st.lists(st.lists(st.sampled_from(TOKENS), max_size=4).map(tuple), min_size=1, max_size=30)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    answers=answer_lists,
    wanted=st.integers(1, 12),
    weight=st.sampled_from([0.0, 0.3, 1.0, 4.0]),
    spread=st.sampled_from([0.0, 1.0, 10.0]),
    seed=st.integers(0, 999),
)
@example(answers=[(1,), (1, 2), (1, 2, 0), (1, 2), (), (1,)], wanted=6, weight=1.0, spread=1.0, seed=0)
@example(answers=[(), ()], wanted=3, weight=0.0, spread=0.0, seed=0)
def test_list_search_equals_brute_force_on_the_summed_score(answers, wanted, weight, spread, seed):
    decoding = RandomDecoding(seed, LETTERS)
    bonus = spread * np.random.default_rng(seed).normal(size=(QUESTIONS, len(answers)))
    results = list_search(decoding, Trie(answers, END), weight, bonus, wanted)
    assert len(set(decoding.asked)) == len(decoding.asked)
    for question, found in enumerate(results):
        totals = np.array([decoding.total(question, tokens) for tokens in answers])
        scores, places = weight * totals + bonus[question], [entry.answer for entry in found]
        assert len(set(places)) == len(places)
        assert list(scores[places]) == pytest.approx(sorted(scores, reverse=True)[:wanted])
        assert [entry.score for entry in found] == pytest.approx(list(scores[places]))
        assert [entry.log_probability for entry in found] == pytest.approx(list(totals[places]))


def test_a_confident_decoder_is_asked_about_few_prefixes():
    answers, decoding = list(product(TOKENS, repeat=4)), RandomDecoding(0, LETTERS, sharpness=10.0)
    list_search(decoding, Trie(answers, END), 1.0, np.zeros((1, len(answers))), 1)
    assert len(decoding.asked) < len(answers) / 4


def test_more_questions_than_fit_one_decoder_call_are_all_answered():
    letters = Letters("ab", 2)
    answers, decoding = letters.all_answers(), RandomDecoding(0, letters)
    expected = [max(answers, key=lambda tokens: decoding.total(row, tokens)) for row in range(300)]
    listed = list_search(decoding, Trie(answers, letters.end), 1.0, np.zeros((300, len(answers))), 1)
    assert [answers[found.answer] for (found,) in listed] == expected
    assert [found.tokens for (found,) in beam_search(DecoderScores(decoding, letters), 300, 4, 1)] == expected


@settings(derandomize=True, deadline=None, max_examples=30)
@given(wanted=st.integers(1, 45), seed=st.integers(0, 999))
def test_a_beam_that_holds_every_prefix_equals_brute_force(wanted, seed):
    decoding = RandomDecoding(seed, LETTERS)
    for question, found in enumerate(beam_search(DecoderScores(decoding, LETTERS), 2, 27, wanted)):
        expected = sorted((-decoding.total(question, tokens), tokens) for tokens in LETTERS.all_answers())
        assert [h.tokens for h in found] == [tokens for _, tokens in expected[:wanted]]
        assert [-h.log_probability for h in found] == pytest.approx([cost for cost, _ in expected[:wanted]])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(width=st.integers(1, 4), margin=st.sampled_from([0.5, 4.0, math.inf]), seed=st.integers(0, 999))
def test_a_narrow_beam_gives_true_scores_and_the_same_best_however_many_are_wanted(width, margin, seed):
    decoding = RandomDecoding(seed, LETTERS)
    few, many = (beam_search(DecoderScores(decoding, LETTERS), QUESTIONS, width, n, margin) for n in (1, 5))
    for question, found in enumerate(many):
        scores = [h.log_probability for h in found]
        assert few[question] == found[:1] != []
        assert scores == sorted(scores, reverse=True) and scores[-1] >= scores[0] - margin
        assert scores == pytest.approx([decoding.total(question, h.tokens) for h in found])
        assert len({h.tokens for h in found} & set(LETTERS.all_answers())) == len(found)


@pytest.mark.parametrize("end_logit", [0.0, -50.0], ids=["flat", "never ends"])
def test_a_beam_ends_within_the_longest_answer(end_logit):
    letters, logits, asked = Letters("abcdefghij", 20), torch.zeros(12), []
    logits[letters.end] = end_logit

    def next_tokens(prefixes):
        asked.extend(prefixes)
        return logits.log_softmax(0).repeat(len(prefixes), 1)

    (found,) = beam_search(DecoderScores(SimpleNamespace(next_tokens=next_tokens), letters), 1, 3, 3)
    assert len(found) == 3
    assert all(h.tokens and math.isfinite(h.log_probability) for h in found)
    assert len(asked) <= 1 + 3 * 20
