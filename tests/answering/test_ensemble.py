"""The default model and its variants on tiny weights: BLIP and SmolVLM, the probe and the verification."""

import copy
import math
import random
from dataclasses import replace

import pytest
import torch
from small_models import (
    ANSWERS,
    IMAGES,
    LABELS,
    TEXTS,
    as_if_trained,
    ask,
    assert_same_ranking,
    ensemble_of,
    fit_frozen_experts,
    random_batch,
    rank,
    take_steps,
)
from tiny import WORDS

from lavis_hybridprompt.answering.domain import Domain
from lavis_hybridprompt.answering.experts import PRETRAINED
from lavis_hybridprompt.answering.pools import OUTSIDE
from lavis_hybridprompt.answering.pretrained import States
from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.kv_cache import TokenTree
from lavis_hybridprompt.store.model_folder import StoredModel, save_model

EVERY_EXPERT = ["blip", "hybrid_prompt", "smolvlm", "probe", "verification"]
CHINESE, CAT, DOG = "\u8fd9\u662f\u4ec0\u4e48\uff1f", "\u732b", "\u72d7"
PREAMBLE = "This is a picture of a red cat. " * 8
KNOWN = ("Red", "yes", "no", "2", "blue")
TAUGHT = [replace(LABELS[0], shares={"Red": 1.0}), *LABELS[1:]]


@pytest.fixture(scope="module")
def learnt(build_ensemble):
    """Both decoders have learnt three answers, so they end their answers as real ones do."""
    model = build_ensemble(answers=KNOWN, experts=EVERY_EXPERT)
    for name, network in model.networks.items():
        take_steps(network, 150 if name == "smolvlm" else 30, 5e-3, labels=TAUGHT, questions=seen_by(network))
    return fit_frozen_experts(model, TAUGHT)


@pytest.fixture
def model(learnt):
    """A copy that shares the weights, with the default experts in its mix."""
    model = copy.copy(learnt)
    model.mix = model.start_mix(["blip", "smolvlm", "probe"])
    return model


def seen_by(reader, batch=None):
    batch = batch or random_batch()
    return batch.seen_by(reader.vision, next(reader.parameters()).device, batch.texts)


def answers_of(rankings):
    return [[answer for answer, _ in ranking] for ranking in rankings]


def unfamiliar(model):
    """Only the first question of `TEXTS` is like training."""
    model.domain = replace(Domain.fit(torch.ones(1, 4, 32), TEXTS[:1] * 2), radius=torch.tensor(-1.0))
    return model


# Scores


@pytest.mark.parametrize(
    "experts", [["blip"], ["smolvlm"], ["blip", "smolvlm", "probe"], EVERY_EXPERT], ids=str
)
@pytest.mark.parametrize("kind", ["open", "closed", "candidates"])
def test_a_score_depends_on_neither_top_k_nor_the_batch_and_best_is_the_first(model, experts, kind):
    model.vocabulary = replace(model.vocabulary, closed=kind == "closed")
    model.mix = model.start_mix(experts)
    candidates = (*"abcdefghijklm", "fire truck", "yes") if kind == "candidates" else None
    texts, images = [*TEXTS, "Which side is it on?"], [*IMAGES, 2]
    together = model.rank(random_batch(texts, images), 12 if candidates else 5, candidates)
    assert model.best(random_batch(texts, images), candidates) == [row[0].answer for row in together]
    for text, image, ranking in zip(texts, images, together, strict=True):
        assert len(ranking) == (12 if candidates else 5)
        assert_same_ranking(model.rank(random_batch([text], [image]), 1, candidates)[0], ranking[:1], 1e-4)


@pytest.mark.parametrize("kind", ["blip", "regions", "tcf", "blip_vqa", "smolvlm"])
def test_a_networks_scores_do_not_depend_on_how_many_answers_are_shown(build, kind):
    network = as_if_trained(build(kind, answers=tuple("abcdefghijklmnopqrstuvwxyz")), 0.02)
    questions = ask(network)
    whole = rank(network, questions, 26)
    for top_k in (1, 3, 10, 20):
        for few, many in zip(rank(network, questions, top_k), whole, strict=True):
            assert_same_ranking(few, many[:top_k])


@torch.no_grad()
def test_on_a_list_the_ranking_is_the_softmax_of_every_experts_weighted_score(model):
    model.mix = model.start_mix(EVERY_EXPERT[:4])
    candidates, totals = ("dog", "BLUE", "no", "fire truck", "red", "fire dog"), 0
    terms = {
        term: s for network in model.networks.values() for term, s in network.scores(seen_by(network)).items()
    }
    for term, weight in model.mix.weights.items():
        if term in ("blip", "decoder", "smolvlm"):
            decoding, tokenizer = terms[term]
            pairs = [(row, tokenizer.encode_answer(answer)) for row in range(3) for answer in candidates]
            scores = decoding.log_probabilities(pairs).view(3, -1).cpu()
        elif term == OUTSIDE:
            scores = torch.tensor([1, 0, 0, 1, 0, 1])
        elif term == "amc":  # an answer that a head has never seen gets its mean
            own = torch.tensor(terms[term](KNOWN))
            scores = torch.cat([own, own.mean(1, keepdim=True)], 1)[:, [5, 4, 2, 5, 0, 5]]
        else:
            scores = torch.stack(
                [torch.tensor(p.scores[term]) for p in model.pools(random_batch(choices=[candidates] * 3))]
            )
        totals = totals + weight * scores
    for ranking, shares in zip(model.rank(random_batch(), 10, candidates), totals.softmax(1), strict=True):
        assert_same_ranking(ranking, sorted(zip(candidates, shares, strict=True), key=lambda p: -p[1]), 1e-4)


@pytest.mark.parametrize("kind", ["blip", "blip_vqa", "smolvlm"])
@torch.no_grad()
def test_with_nothing_fitted_a_score_is_the_decoders_probability(learnt, kind):
    network = copy.copy(learnt.networks[{"blip": "hybrid_prompt", "blip_vqa": "blip"}.get(kind, kind)])
    network.start_weights = {network.decoder_term: 1.0}
    decoding, tokenizer = network.scores(seen_by(network))[network.decoder_term]
    for row, (first,) in enumerate(ensemble_of(network).rank(random_batch())):
        expected = decoding.log_probabilities([(row, tokenizer.encode_answer(first.answer))])
        assert first.score == pytest.approx(math.exp(expected), rel=1e-3)


def test_untrained_it_answers_as_blip_does_and_says_no_special_token(build_ensemble, build):
    ours = build_ensemble(experts=EVERY_EXPERT).rank(random_batch(), 5)
    blips = ensemble_of(build("blip", closed=False)).rank(random_batch(), 5)
    for ranking, expected in zip(ours, blips, strict=True):
        assert_same_ranking(ranking[:1], expected[:1])
        assert not any(
            name in answer for answer, _ in ranking for name in ("CLS", "MASK", "PAD", "UNK", "ENC")
        )


def test_calibration_holds_for_the_models_own_answers_and_not_for_given_ones(model):
    before = model.rank(random_batch(), 3)
    model.mix = replace(model.mix, bias=-3.0, slope=0.0)
    after = model.rank(random_batch(), 3)
    assert answers_of(after) == answers_of(before)
    assert all(0 < sum(score for _, score in ranking) < 0.05 for ranking in after)
    for ranking in model.rank(random_batch(), 10, ("yes", "no", "dog")):
        assert sum(score for _, score in ranking) == pytest.approx(1)


# Open answers and choices


@pytest.mark.parametrize("experts", [["blip"], ["smolvlm"], ["hybrid_prompt"], EVERY_EXPERT], ids=str)
def test_each_expert_gives_training_answers_in_the_users_spelling(model, experts):
    model.mix = model.start_mix(experts)
    assert model.best(random_batch()) == ["Red", "yes", "2"]


def test_the_probe_alone_learns_the_answers(model):
    model.mix = model.start_mix(["probe"])
    assert model.best(random_batch(), KNOWN) == ["Red", "yes", "2"]
    model.probe = None
    assert model.best(random_batch(), KNOWN) != ["Red", "yes", "2"]


def test_an_answer_outside_the_training_rows_is_given_unless_the_list_is_closed(model):
    model.vocabulary, model.taught = replace(model.vocabulary, answers=("Red", "cat", "no")), 3
    model.mix = model.start_mix(["blip", "smolvlm"])
    assert model.best(random_batch()) == ["Red", "yes", "2"]
    model.vocabulary = replace(model.vocabulary, closed=True)
    assert all(sorted(row) == ["Red", "cat", "no"] for row in answers_of(model.rank(random_batch(), 9)))


def test_only_answers_that_no_training_row_gave_get_the_outside_bonus(model):
    model.taught = 2
    assert model.is_outside([" red", "YES", "no", "dog"]).tolist() == [0, 0, 1, 1]
    model.mix = replace(model.mix, weights={**model.mix.weights, OUTSIDE: 1000.0})
    assert model.best(random_batch(), ("Red", "yes", "dog")) == ["dog"] * 3


def test_choices_hold_for_their_own_question_even_against_candidates(model):
    choices = [("DOG", "red"), (), ("cat", "2", "left")]
    for candidates in (None, ("no", "yes")):
        first, second, third = model.rank(random_batch(choices=choices), 9, candidates)
        assert answers_of([first]) == [["red", "DOG"]]
        assert_same_ranking(second[:1], model.rank(random_batch(), 1, candidates)[1])
        assert_same_ranking(third, model.rank(random_batch(), 9, choices[2])[2])


# Abstaining, instructions and long text


@pytest.mark.parametrize("text", [CHINESE, "is it red or " * 20 + "blue?"], ids=["script", "length"])
def test_a_question_that_blip_cannot_read_is_left_to_smolvlm(model, text):
    batch, candidates = random_batch([TEXTS[0], text], [0, 0]), ("red", "cat", "dog")
    read, unread = model.pools(batch, 3, candidates)
    assert "probe" in read.scores and "probe" not in unread.scores
    assert list(read.scores["blip"]) != list(read.scores["smolvlm"])
    assert list(unread.scores["blip"]) == list(unread.scores["smolvlm"])
    smolvlms = ensemble_of(model.networks["smolvlm"]).rank(batch, 3, candidates)
    assert answers_of(model.rank(batch, 3, candidates))[1] == answers_of(smolvlms)[1]


@pytest.mark.parametrize("familiar", [True, False])
@pytest.mark.parametrize("as_choices", [True, False])
def test_answers_that_blip_cannot_write_are_left_to_smolvlm(model, familiar, as_choices):
    batch = random_batch(choices=[(CAT, DOG)] * 3 * as_choices)
    smolvlms = ensemble_of(model.networks["smolvlm"]).best(batch, (CAT, DOG))
    assert (model if familiar else unfamiliar(model)).best(batch, (CAT, DOG)) == smolvlms


def test_what_no_expert_can_read_is_an_error(model, build_ensemble):
    blip = as_if_trained(build_ensemble(experts=["blip", "probe"]))
    for reader, text in ((blip, CHINESE), (blip, PREAMBLE + "Name its color."), (model, "red " * 2000)):
        with pytest.raises(InputError, match="cannot read the question"):
            reader.best(random_batch([TEXTS[0], text], [0, 0]))
    with pytest.raises(InputError, match="cannot read"):
        blip.best(random_batch(), ("red", CAT))
    with pytest.raises(InputError, match="too long"):
        model.best(random_batch(), ("red", "fire " * 600))


@pytest.mark.parametrize("frame", ["{}\nAnswer the question using a single word or phrase.", "Q: {} A:"])
def test_an_instruction_changes_no_score(model, frame):
    unfamiliar(model)
    assert model.rank(random_batch(list(map(frame.format, TEXTS))), 2) == model.rank(random_batch(), 2)


def test_after_a_long_preamble_blip_reads_the_question_and_smolvlm_all(model):
    assert len(PREAMBLE.split()) == 64
    batch = random_batch([PREAMBLE + text for text in TEXTS])
    parts = model.readable(batch.texts[0])
    assert parts == {PRETRAINED: TEXTS[0], "blip": TEXTS[0], "smolvlm": batch.texts[0]}
    model.mix = model.start_mix(["blip", "probe"])
    assert model.rank(batch, 2) == model.rank(random_batch(), 2)


@pytest.mark.parametrize("closed", [True, False], ids=["list", "open"])
def test_sentence_answers_cost_decoder_tokens_in_step_with_their_length(model, monkeypatch, closed):
    read, predicted, unread, predict = [], [], TokenTree.unread, Decoding._predict

    def counted_unread(tree, outputs):
        for nodes in unread(tree, outputs):
            read[-1] += len(nodes.tokens)
            yield nodes

    def counted_predict(decoding, states):
        predicted[-1] += len(states)
        return predict(decoding, states)

    monkeypatch.setattr(TokenTree, "unread", counted_unread)
    monkeypatch.setattr(Decoding, "_predict", counted_predict)
    rng, count = random.Random(0), 30
    for length in (10, 40):
        answers = tuple(" ".join(rng.choices(WORDS.split(), k=length)) for _ in range(count))
        model.vocabulary, model.taught = replace(model.vocabulary, answers=answers, closed=closed), count
        read.append(0)
        predicted.append(0)
        model.rank(random_batch(TEXTS[:1], [0]))
    # Four times the length, where reading each prefix anew would cost sixteen times the tokens.
    assert read[0] < read[1] < 4.5 * read[0] and predicted[1] < 4.5 * predicted[0]
    assert read[1] < 2 * (count if closed else 10) * (40 + 1) + 100


# The pretrained model


def test_an_unfamiliar_question_gets_the_untrained_models_answer_and_score(model, build_ensemble):
    candidates = ("red", "cat", "dog")
    for given in (None, candidates):
        model.domain = None
        tuned, untrained = (m.rank(random_batch(), 2, given) for m in (model, build_ensemble(answers=KNOWN)))
        mixed = unfamiliar(model).rank(random_batch(), 2, given)
        assert tuned[1:] != untrained[1:]
        for ranking, expected in zip(mixed, [tuned[0], *untrained[1:]], strict=True):
            assert_same_ranking(ranking, expected)


def test_the_training_images_are_familiar(model):
    assert model.domain is not None
    assert [pool.familiar for pool in model.pools(random_batch(["Is it new?"] * 2, [0, 1]))] == [True, True]


@pytest.mark.parametrize("tune", ["adapters", "all"])
@pytest.mark.parametrize("expert", ["blip", "hybrid_prompt"])
def test_training_leaves_the_pretrained_model_and_its_keys_as_they_were(build_ensemble, expert, tune):
    model = build_ensemble(experts=[expert, "probe"], tune=tune)
    network, pretrained = model.networks[expert], model.pretrained
    with torch.no_grad():
        before = States(pretrained, seen_by(pretrained)).features
    totals, _ = take_steps(network, 3)
    assert totals[-1] < totals[0]
    with torch.no_grad():
        questions = seen_by(pretrained)
        network.scores(questions)
        assert States(pretrained, questions).features.equal(before)
    assert len(questions.kv_cache) == len(network.backbone.stack.blocks) * (2 if tune == "all" else 1)
    assert not [name for name in model.trained_state() if name.startswith(PRETRAINED)]


def test_each_image_is_encoded_once_and_only_for_experts_in_the_mix(model):
    encoded = {"blip": [], "smolvlm": []}
    hooks = [
        model.networks[name].vision.register_forward_hook(lambda _, __, out, own=own: own.extend(out))
        for name, own in encoded.items()
    ]
    unfamiliar(model).mix = model.start_mix(["blip", "probe"])
    model.rank(random_batch(choices=[(), (), ("cat", "dog")]))
    for hook in hooks:
        hook.remove()
    assert {name: len(visuals) for name, visuals in encoded.items()} == {"blip": 2, "smolvlm": 0}


def test_verification_changes_the_scores_of_close_answers(model):
    candidates, model.mix = ("red", "dog", "cat"), replace(model.mix, weights={"blip": 0.01})
    plain = model.rank(random_batch(), 3, candidates)
    model.mix = replace(model.mix, weights={"blip": 0.01, "verification": 1.0})
    for checked, unchecked in zip(model.rank(random_batch(), 3, candidates), plain, strict=True):
        assert dict(checked) != pytest.approx(dict(unchecked), abs=1e-4)


# What is stored


def test_it_is_saved_whole(model, tmp_path):
    unfamiliar(model).mix = replace(model.start_mix(), bias=0.7, slope=0.4)
    model.taught = 4
    save_model(model, tmp_path)
    loaded = StoredModel.open(tmp_path).build().to(model.device).eval()
    for ranking, expected in zip(loaded.rank(random_batch(), 3), model.rank(random_batch(), 3), strict=True):
        assert_same_ranking(ranking, expected, 1e-9)


def test_a_model_with_more_answers_takes_over_what_was_learnt(model, build_ensemble):
    model.mix = model.start_mix()
    grown = build_ensemble(answers=(*KNOWN, *ANSWERS[5:7]), experts=EVERY_EXPERT)
    with pytest.raises(InputError, match="a run does not fit this model"):
        grown.load_trained_state(model.trained_state(), "a run")
    grown.load_trained_state(model.trained_state(), "a run", grow=True)
    assert grown.best(random_batch()) == ["Red", "yes", "2"]
    assert grown.is_outside(grown.vocabulary.answers).tolist() == [0] * 5 + [1] * 2
