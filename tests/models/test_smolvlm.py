from dataclasses import replace

import pytest
import torch
from small_models import (
    LABELS,
    TEXTS,
    ask,
    best,
    ensemble_of,
    losses_of,
    network,
    random_batch,
    take_steps,
    trainable,
)

from lavis_hybridprompt.errors import InputError


def test_only_adapters_of_the_language_model_train(build):
    model = build("smolvlm", adapter_rank=3)
    assert model.trained_state().keys() == trainable(model).keys()
    for name, parameter in trainable(model).items():
        assert name.startswith("backbone.language.layers.") and name.endswith((".down", ".up"))
        assert 3 in parameter.shape
    assert not model.train().vision.training


def test_the_loss_is_that_of_the_answer_as_a_sentence_and_not_of_the_prompt(build):
    model = build("smolvlm")
    decoding, tokenizer = model.scores(ask(model))["smolvlm"]
    expected = 0
    for row, label in enumerate(LABELS):
        for answer, share in label.shares.items():
            tokens = (*tokenizer.encode(f" {answer.capitalize()}."), tokenizer.end)
            steps = decoding.next_tokens([(row, tokens[:length]) for length in range(len(tokens))])
            expected -= share * sum(step[token] for step, token in zip(steps, tokens, strict=True)) / 3
    torch.testing.assert_close(losses_of(model), {"decoder": expected})


def test_it_learns_to_write_answers_with_no_list(build):
    model = build("smolvlm", answers=())
    take_steps(model, 150, rate=5e-3)
    assert best(model, ask(model)) == ["red", "yes", "2"]


def test_tiles_change_what_it_sees_and_are_kept_in_its_settings(build):
    model, batch = build("smolvlm"), random_batch()
    whole = ensemble_of(model).rank(batch, 3)
    model.set_tiles(2)
    assert model.settings.tiles == 2
    tiled = ensemble_of(model).rank(replace(batch), 3)  # the same pictures
    assert whole != tiled == ensemble_of(build("smolvlm", tiles=2)).rank(random_batch(), 3)


def test_it_reads_any_script_and_long_questions_up_to_its_limit(build):
    model = build("smolvlm")
    assert model.can_read("\u8fd9\u662f\u4ec0\u4e48\uff1f") and model.can_read("red " * 500 + TEXTS[0])
    assert not model.can_read("red " * 1025)


def test_other_weights_are_refused(tiny_blip):
    with pytest.raises(InputError, match="is not SmolVLM"):
        network("smolvlm", tiny_blip)
