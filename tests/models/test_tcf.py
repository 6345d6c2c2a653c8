import dataclasses
import math

import pytest
import torch
from small_models import ANSWERS, DEVICE, TEXTS, as_if_trained, ask, losses_of

from lavis_hybridprompt.errors import InputError


def spelt(model, question, tags):
    return " ".join(map(model.backbone.tokenizer.token, model.text(question, tags)))


def test_the_tags_are_shortened_but_the_question_never_is(build):
    model = build("tcf", max_question_tokens=4, max_tag_tokens=2)
    assert spelt(model, "red " * 4, ["cat"] * 600) == "[CLS] red red red red [SEP] cat cat [SEP]"
    assert model.can_read("red " * 4) and not model.can_read("red " * 5)


def test_a_typed_separator_is_plain_text(build):
    assert spelt(build("tcf"), "a [SEP] cat", ["[SEP]"]).count("[SEP]") == 2


def test_only_the_classifier_learns_at_the_heads_rate(build):
    model = build("tcf")
    heads = [name for name, p in model.named_parameters() if p in set(model.head_parameters())]
    assert heads == ["classifier.weight", "classifier.bias"]


def test_the_loss_of_level_logits(build):
    count, mass = len(ANSWERS), (1 + 1 / 3 + 1 + 1) / 3
    for loss, expected in (("softmax", mass * math.log(count)), ("bce", count * math.log(2))):
        model = build("tcf", loss=loss)
        model.classifier.initialise(0.0, 0.0).to(DEVICE)
        assert losses_of(model)["answer"].item() == pytest.approx(expected)


def test_the_question_only_baseline_sees_neither_regions_nor_tags(build):
    model = as_if_trained(build("tcf", use_image=False))
    first, other_image, other_question = model(ask(model, [TEXTS[0], TEXTS[0], TEXTS[1]], [0, 1, 0]))
    torch.testing.assert_close(first, other_image)
    assert not torch.allclose(first, other_question)


def test_a_backbone_without_regions_is_refused(build):
    with pytest.raises(InputError, match="TCF reads regions"):
        build("tcf", backbone="blip")


def test_plain_bert_does_not_see_what_all_regions_share(build):
    model = build("tcf")
    questions, logits = ask(model), []
    for offset in (0.0, 5.0):
        visuals = [dataclasses.replace(v, features=v.features + offset) for v in questions.visuals]
        model.backbone.prime(lambda visuals=visuals: visuals)
        logits.append(model(dataclasses.replace(questions, visuals=visuals)))
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
    assert not torch.allclose(model(questions), logits[0], atol=1e-4)
