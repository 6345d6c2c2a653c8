from dataclasses import replace
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from small_models import ANSWERS, DEVICE, LABELS, ask, assert_same_ranking, ensemble_of, losses_of, rank


def token_losses(model, row, answer, smoothing):
    """Torch's cross-entropy, summed over the answer's tokens and the end."""
    tokens, decoding = model.backbone.tokenizer.encode(answer), model.scores(ask(model))["blip"].decoding
    logits = decoding.next_tokens([(row, tokens[:length]) for length in range(len(tokens) + 1)])
    targets = torch.tensor([*tokens, model.backbone.tokenizer.end], device=DEVICE)
    return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)


@pytest.mark.parametrize("answers", [(), ANSWERS], ids=["open", "listed"])
def test_untrained_it_answers_as_the_papers_model_does(build, answers):
    plain, templated = (build(kind, answers=answers) for kind in ("blip_vqa", "blip"))
    for ours, theirs in zip(rank(plain, ask(plain), 3), rank(templated, ask(plain), 3), strict=True):
        assert_same_ranking(ours, theirs)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_weighs_each_answers_smoothed_cross_entropy_by_its_share(build, smoothing):
    model = build("blip_vqa", label_smoothing=smoothing)
    labels = [replace(LABELS[0], shares={"fire truck": 0.7, "fire": 0.3}), *LABELS[1:]]
    expected = sum(
        share * token_losses(model, row, answer, smoothing)
        for row, label in enumerate(labels)
        for answer, share in label.shares.items()
    )
    torch.testing.assert_close(losses_of(model, labels), {"decoder": expected / 3})


@pytest.mark.parametrize("strip", [True, False])
def test_punctuation_is_stripped_only_when_asked(build, strip):
    model = build("blip_vqa", strip_punctuation=strip)
    typed, stripped = rank(model, ask(model, ["Is it 7:00?", "Is it 700?"], [0, 0]), len(ANSWERS))
    assert (dict(typed) == pytest.approx(dict(stripped), abs=1e-6)) == strip


@pytest.mark.parametrize(("tune", "tied"), [("all", True), ("adapters", False)])
def test_a_decoder_that_trains_in_full_shares_its_words_with_its_head(build, tune, tied):
    decoder = build("blip_vqa", tune=tune).backbone.decoder
    assert (decoder.head.output.weight is decoder.embeddings.words) == tied


@torch.no_grad()
def test_ranking_as_lavis_scores_only_the_answers_with_the_128_likeliest_first_tokens(build):
    answers = tuple(map(" ".join, product("abcdefghijklmnopqrstuvwxyz", "abcdefgh")))
    ranking, searching = build("blip_vqa", answers=answers, inference="rank"), build("blip_vqa")
    assert not ensemble_of(ranking).has_decoder
    scores = torch.tensor(ranking.scores(ask(ranking))["blip"](answers)[1])
    first = searching.scores(ask(searching))["blip"].decoding.next_tokens([(1, ())])[0].cpu()
    first, scored = first[[ranking.backbone.tokenizer.encode(a)[0] for a in answers]], scores > -1e4
    assert scored.sum() == 128
    assert first[scored].min() >= first[~scored].max()
    best = answers[scores.argmax()]
    assert scores.max().item() == pytest.approx(-token_losses(searching, 1, best, 0.1).item(), abs=1e-4)
