"""A panel of random decoders and heads, against scoring every answer."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_decoders import Letters, RandomDecoding

from lavis_hybridprompt.answering.pools import LIST_POOL, Panel
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import DecoderScores

QUESTIONS = 2
answer_lists = st.lists(st.text("abcA", min_size=1, max_size=4), min_size=1, max_size=40, unique=True)
weights = st.sampled_from([0.0, 0.2, 1.0, 3.0])


def decoder(seed, alphabet="abc"):
    letters = Letters(alphabet)
    return DecoderScores(RandomDecoding(seed, letters), letters)


def head(seed):
    def column(answer):
        return 2 * np.random.default_rng([seed, zlib.crc32(answer.encode())]).normal(size=QUESTIONS)

    return lambda answers: np.stack(list(map(column, answers)), 1)


def score(term, row, answer):
    if isinstance(term, DecoderScores):
        return term.decoding.total(row, term.tokenizer.encode_answer(answer))
    return term((answer,))[row, 0]


def panel_of(terms, known=(), abstaining=(), **weights):
    return Panel(terms, dict.fromkeys([*terms, *abstaining], 1.0) | weights, QUESTIONS, known, abstaining)


@pytest.mark.parametrize("names", ["head", "one", "one head", "one two", "one two head", "one two head mute"])
@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    answers=answer_lists.map(tuple),
    wanted=st.integers(1, 12),
    numbers=st.lists(weights, min_size=4, max_size=4),
    seed=st.integers(0, 999),
)
def test_the_best_of_a_list_are_exact(names, answers, wanted, numbers, seed):
    """`mute` cannot read the questions, so it gets the mean of the other decoders."""
    weight = dict(zip(names.split(), numbers, strict=False))
    every = {"one": decoder(seed), "two": decoder(seed + 1, "cba"), "head": head(seed)}
    terms = {name: term for name, term in every.items() if name in weight}
    panel = Panel(terms, weight, QUESTIONS, answers, ["mute"] * ("mute" in weight))
    for row, pool in enumerate(panel.listed(answers, wanted, "own list")):
        scores = {name: np.array([score(term, row, a) for a in answers]) for name, term in every.items()}
        scores["mute"] = (scores["one"] + scores["two"]) / 2
        totals = dict(zip(answers, sum(w * scores[name] for name, w in weight.items()), strict=True))
        expected = pytest.approx(sorted(totals.values(), reverse=True)[:wanted])
        assert [totals[answer] for answer in pool.answers] == expected
        assert list(pool.totals(weight)) == expected
        assert len(set(pool.answers)) == len(pool.answers)
        assert pool.size == min(len(pool.answers), LIST_POOL)


def test_two_decoders_agree_on_an_answer_that_neither_would_propose():
    answers = tuple(map(Letters().decode_answer, Letters().all_answers()))
    compromises = 0
    for seed in range(10):
        terms = {"one": decoder(seed), "two": decoder(seed + 100)}
        for row, pool in enumerate(panel_of(terms, answers).listed(answers, 1, "own list")):
            scores = np.array([[score(term, row, answer) for answer in answers] for term in terms.values()])
            assert pool.answers == [answers[scores.sum(0).argmax()]]
            compromises += scores.sum(0).argmax() not in scores.argmax(1)
    assert compromises


def test_without_a_decoder_ties_go_to_the_earlier_answer():
    known = ("red", "blue", "green")
    terms = {"head": lambda answers: np.array([[float(a != "red") for a in answers]] * QUESTIONS)}
    assert panel_of(terms, known).listed(known, 3, "own list")[0].answers == ["blue", "green", "red"]


@pytest.mark.parametrize("seed", range(5))
def test_each_expert_proposes_its_best_and_all_score_all(seed):
    known = ("abca", "bbbb", "cabc", "ccca")
    terms = {"one": decoder(seed), "two": decoder(seed + 100, "cba"), "head": head(seed)}
    for row, pool in enumerate(panel_of(terms, known).open(1)):
        own = [panel_of({name: terms[name]}).open(1)[row].answers[0] for name in ("one", "two")]
        assert {*own, max(known, key=lambda a: score(terms["head"], row, a))} <= set(pool.answers)
        assert len(set(pool.answers)) == len(pool.answers) == pool.size
        for name, term in terms.items():
            assert list(pool.scores[name]) == pytest.approx([score(term, row, a) for a in pool.answers])


def test_a_training_answer_comes_back_once_in_the_users_spelling():
    terms = {"one": decoder(0), "two": decoder(1, "abcABC")}
    for pool in panel_of(terms, ("A", "Bc")).open(30):
        assert "A" in pool.answers and not {"a", "bc"} & set(pool.answers)
        assert len({answer.lower() for answer in pool.answers}) == len(pool.answers)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(seed=st.integers(0, 999), wanted=st.integers(2, 12))
def test_the_competing_answers_and_their_scores_do_not_depend_on_how_many_are_wanted(seed, wanted):
    """The second decoder has several spellings of each answer, as SmolVLM has."""
    terms = {"one": decoder(seed), "two": decoder(seed + 1, "abcABC")}
    for few, many in zip(panel_of(terms).open(1), panel_of(terms).open(wanted), strict=True):
        assert len(many.answers) >= wanted
        assert many.answers[: many.size] == few.answers
        for name in terms:
            assert list(many.scores[name][: many.size]) == pytest.approx(list(few.scores[name]))


def test_each_question_has_its_own_choices():
    terms, choices = {"one": decoder(0), "head": head(0)}, [("ab", "c"), ("b", "ab", "cc")]
    for row, pool in enumerate(panel_of(terms).given(choices)):
        assert (tuple(pool.answers), pool.size, pool.kind) == (choices[row], len(choices[row]), "given")
        for name, term in terms.items():
            assert list(pool.scores[name]) == pytest.approx([score(term, row, a) for a in choices[row]])


def test_a_decoder_that_cannot_write_a_choice_takes_the_others_score_for_it():
    terms = {"one": decoder(0), "two": decoder(1, "abcd")}
    scores = panel_of(terms).given([("ab", "d")] * QUESTIONS)[0].scores
    assert list(scores["one"]) == pytest.approx([score(terms["one"], 0, "ab"), score(terms["two"], 0, "d")])


def test_a_decoder_that_cannot_write_a_list_leaves_it_to_the_other():
    terms, answers = {"one": decoder(0), "two": decoder(1, "abcd")}, ("ab", "d", "cd", "b")
    for row, pool in enumerate(panel_of(terms).listed(answers, 4, "given")):
        assert pool.answers == sorted(answers, key=lambda answer: -score(terms["two"], row, answer))


def test_a_head_tells_apart_training_answers_that_no_decoder_can_write():
    terms, known = {"one": decoder(0), "head": head(0)}, ("x", "y", "z")
    for row, pool in enumerate(panel_of(terms, known).listed(known, 3, "own list")):
        assert pool.answers == sorted(known, key=lambda answer: -score(terms["head"], row, answer))


@pytest.mark.parametrize(
    ("term", "answers", "message"),
    [
        (decoder(0), (), "is empty"),
        (decoder(0), ("a", "x"), "'x' .* cannot read"),
        (decoder(0), ("a", "aaaaa"), "'aaaaa' is too long"),
        (head(0), ("a", "b"), "trained on, not 'b'"),
    ],
    ids=["empty", "unreadable", "overlong", "unknown"],
)
def test_answers_that_cannot_be_scored_are_refused(term, answers, message):
    panel = panel_of({"term": term}, ("A",))
    with pytest.raises(InputError, match=message):
        panel.listed(answers, 1, "given")
    with pytest.raises(InputError, match=message):
        panel.given([answers] * QUESTIONS)
