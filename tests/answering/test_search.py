import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.answering.search import AnswerSpace, Trie, VocabularySpace, search

WORDS, END, QUESTIONS = 5, 2, 3
TOKENS = [token for token in range(WORDS) if token != END]
answer_lists = st.lists(st.lists(st.sampled_from(TOKENS), max_size=4).map(tuple), min_size=1, max_size=30)


class RandomDecoder:
    """A distribution for each (question, prefix), the same whenever it is asked."""

    def __init__(self, seed, sharpness=2.0, words=WORDS):
        self.seed, self.sharpness, self.words, self.asked = seed, sharpness, words, []

    def row(self, question, prefix):
        logits = np.random.default_rng([self.seed, question, len(prefix), *prefix]).normal(size=self.words)
        return torch.tensor(self.sharpness * logits).log_softmax(0)

    def __call__(self, prefixes):
        self.asked += prefixes
        return torch.stack([self.row(*pair) for pair in prefixes])

    def total(self, question, tokens):
        return sum(self.row(question, tokens[:n])[token].item() for n, token in enumerate((*tokens, END)))


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    answers=answer_lists,
    wanted=st.integers(1, 12),
    weight=st.sampled_from([0.0, 0.3, 1.0, 4.0]),
    spread=st.sampled_from([0.0, 1.0, 10.0]),
    seed=st.integers(0, 999),
)
@example(answers=[(1,), (1, 3), (1, 3, 0), (1, 3), (), (1,)], wanted=6, weight=1.0, spread=1.0, seed=0)
@example(answers=[(), ()], wanted=3, weight=0.0, spread=0.0, seed=0)
def test_trie_search_equals_brute_force_on_the_summed_score(answers, wanted, weight, spread, seed):
    decoder = RandomDecoder(seed)
    bonus = spread * np.random.default_rng(seed).normal(size=(QUESTIONS, len(answers)))
    results = search(decoder, AnswerSpace(Trie(answers, END), bonus, weight), QUESTIONS, wanted)
    assert len(set(decoder.asked)) == len(decoder.asked)
    for question, found in enumerate(results):
        totals = np.array([decoder.total(question, tokens) for tokens in answers])
        scores, places = weight * totals + bonus[question], [entry.answer for entry in found]
        assert len(set(places)) == len(places)
        assert list(scores[places]) == pytest.approx(sorted(scores, reverse=True)[:wanted])
        assert [entry.score for entry in found] == pytest.approx(list(scores[places]))
        assert [entry.log_probability for entry in found] == pytest.approx(list(totals[places]))
        assert [entry.tokens for entry in found] == [answers[place] for place in places]


def test_a_confident_decoder_is_asked_about_few_prefixes():
    answers = list(itertools.product(TOKENS, repeat=4))
    decoder = RandomDecoder(0, sharpness=10.0)
    search(decoder, AnswerSpace(Trie(answers, END), np.zeros((1, len(answers))), 1.0), 1, 1)
    assert len(decoder.asked) < len(answers) / 4


def test_more_questions_than_fit_one_decoder_call_are_all_answered():
    answers, decoder = [(0,), (1,), (1, 3)], RandomDecoder(0)
    results = search(decoder, AnswerSpace(Trie(answers, END), np.zeros((300, 3)), 1.0), 300, 1)
    expected = [max(answers, key=lambda tokens: decoder.total(question, tokens)) for question in range(300)]
    assert [found.tokens for (found,) in results] == expected


@settings(derandomize=True, deadline=None, max_examples=25)
@given(wanted=st.integers(1, 8), seed=st.integers(0, 999))
def test_vocabulary_search_equals_brute_force_over_allowed_texts(wanted, seed):
    decoder = RandomDecoder(seed)
    (found,) = search(decoder, VocabularySpace(END, banned=[0], branching=10, longest=3), 1, wanted)
    texts = [text for length in (1, 2, 3) for text in itertools.product([1, 3, 4], repeat=length)]
    assert [entry.tokens for entry in found] == sorted(texts, key=lambda t: -decoder.total(0, t))[:wanted]


@pytest.mark.parametrize("end_logit", [0.0, -50.0], ids=["flat", "never ends"])
def test_vocabulary_search_ends_within_its_budget(end_logit):
    logits, asked = torch.zeros(1000), []
    logits[END] = end_logit

    def next_tokens(prefixes):
        asked.extend(prefixes)
        return logits.log_softmax(0).repeat(len(prefixes), 1)

    (found,) = search(next_tokens, VocabularySpace(END, [0], branching=10, budget=100), 1, 3)
    assert len(found) == 3
    assert all(entry.tokens and math.isfinite(entry.score) for entry in found)
    assert len(asked) <= 101
