import pytest
import torch
from PIL import Image
from small_models import ANSWERS, STORED_REGIONS, TEXTS, alone, as_if_trained, ask, hybrid_prompt

from lavis_hybridprompt.answering.explain import explain


def explained(model, candidates=None):
    return explain(model, Image.new("RGB", (40, 30)), ask(model).visuals[0], TEXTS[0], candidates)


@pytest.fixture(params=["blip", "regions"])
def model(request, tiny_blip, tiny_bert):
    weights, settings = (tiny_blip, {}) if request.param == "blip" else (tiny_bert, STORED_REGIONS)
    return as_if_trained(hybrid_prompt(weights, **settings))


@torch.no_grad()
def test_the_explanation_shows_what_the_model_really_did(model):
    explanation, questions = explained(model), alone(ask(model), 0)
    (filling,) = model.predicted_fillings(questions)
    assert [(a.answer, a.score) for a in explanation.answers] == model.rank(questions, 5)[0]
    assert explanation.filled_topic == filling.topic == max(explanation.topics, key=explanation.topics.get)
    assert explanation.template.startswith(f"[CLS] {explanation.cloze} which is a {filling.topic} such as")
    assert sum(explanation.topics.values()) == pytest.approx(1)
    assert tuple(entry.answer for entry in explanation.distribution) == ANSWERS
    assert sum(entry.score for entry in explanation.distribution) == pytest.approx(1)
    assert not explanation.notes


def test_attention_has_a_weight_for_each_token_and_box(model):
    explanation = explained(model)
    tokens, boxes = len(explanation.tokens), len(explanation.boxes)
    assert [(len(view.words), len(view.image)) for view in explanation.attention] == [(tokens, boxes)] * 2
    assert torch.tensor(explanation.token_attention).shape == (tokens, tokens)
    assert explanation.attention[0].words == explanation.token_attention[explanation.tokens.index("[ANS]")]


def test_regions_keep_their_boxes_and_share_one_softmax_with_the_words(tiny_bert):
    model = as_if_trained(hybrid_prompt(tiny_bert, max_regions=4, **STORED_REGIONS))
    explanation = explained(model)
    assert torch.tensor(explanation.boxes).equal(ask(model).visuals[0].boxes[:4])
    assert sum(explanation.attention[0].words + explanation.attention[0].image) == pytest.approx(1)


def test_patches_run_across_the_image_then_down(tiny_blip):
    boxes = explained(hybrid_prompt(tiny_blip)).boxes
    assert (len(boxes), boxes[1], boxes[4]) == (16, (0.25, 0, 0.5, 0.25), (0, 0.25, 0.25, 0.5))


@pytest.mark.parametrize("candidates", [None, ["red", "cat"]])
def test_an_untrained_model_says_so(tiny_blip, candidates):
    explanation = explained(hybrid_prompt(tiny_blip, answers=()), candidates)
    assert "untrained" in explanation.notes[0]
    assert sum(explanation.topics.values()) == pytest.approx(1)
    if candidates:
        assert {(a.answer, a.topic) for a in explanation.answers} == {("red", "color"), ("cat", "animal")}


@pytest.mark.parametrize("switch", ["topic_classification", "prompt_concatenation", "soft_prompts"])
def test_a_part_that_is_switched_off_is_not_shown(tiny_blip, switch):
    explanation = explained(as_if_trained(hybrid_prompt(tiny_blip, **{switch: False})))
    assert (explanation.filled_topic is not None) == bool(explanation.topics) == (switch == "soft_prompts")
    assert len(explanation.attention) == (2 if switch == "topic_classification" else 1)
