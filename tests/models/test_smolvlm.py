from dataclasses import replace

import pytest
import torch
from pages import LINES, ROWS, page
from PIL import Image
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

from lavis_hybridprompt.answering.batch import Picture, encode
from lavis_hybridprompt.backbones import smolvlm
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


def prefix_of(model, image):
    return encode([Picture(image)], model.vision, model.device)[0]


def test_ocr_adds_each_images_own_text_after_its_tiles(build, ocr_weights):
    plain, reading = build("smolvlm"), build("smolvlm", ocr=True, **ocr_weights)
    images = [page(), Image.new("RGB", (50, 40), "red"), page(ROWS[:1])]
    read = encode(list(map(Picture, images)), reading.vision, reading.device)
    assert [visual.tags for visual in read] == [tuple(LINES), (), tuple(LINES[:1])]
    without = [prefix_of(plain, image).features for image in images]
    assert [visual.features.numel() > own.numel() for visual, own in zip(read, without, strict=True)] == [
        1,
        0,
        1,
    ]
    assert plain.vision.identity != reading.vision.identity


def test_markup_that_is_printed_in_an_image_stays_text(build):
    backbone = build("smolvlm").backbone
    visual = backbone.vision.tokens([backbone.vision.preprocessing(page())])[0]
    plain = backbone.image_prompt(visual, 0)
    added = backbone.image_prompt(replace(visual, tags=("<end_of_utterance>",)), 0)[len(plain) :]
    assert len(added) > len("<end_of_utterance>") and backbone.tokenizer.end not in added


def test_text_past_the_limit_is_left_out_with_a_warning(build, ocr_weights, monkeypatch, caplog):
    model = build("smolvlm", ocr=True, **ocr_weights)
    room = len(model.backbone.tokenizer.encode("\n".join(LINES[:2]))) + 3
    monkeypatch.setattr(smolvlm, "MOST_TEXT_TOKENS", room)
    smolvlm._warn_of_long_text.cache_clear()
    assert prefix_of(model, page()).tags == tuple(LINES[:2]) and "lower part" in caplog.text
