import pytest
import torch
from PIL import Image
from small_models import (
    ANSWERS,
    STORED_REGIONS,
    TEXTS,
    alone,
    as_if_trained,
    ask,
    batch_of,
    ensemble,
    random_batch,
)

from lavis_hybridprompt.answering.domain import Domain
from lavis_hybridprompt.answering.explain import explain
from lavis_hybridprompt.answering.mix import Mix

PHOTO = Image.new("RGB", (40, 30))


def with_template(weights, answers=ANSWERS, **settings):
    return ensemble(weights, answers, arch="hybrid_prompt", **settings)


def first_question(model):
    return alone(ask(model.networks["hybrid_prompt"]), 0)


def explained(model, candidates=None):
    return explain(model, PHOTO, batch_of(first_question(model)).pictures[0], TEXTS[0], candidates)


@pytest.fixture(params=["blip", "regions"])
def model(request, tiny_blip, tiny_bert):
    weights, settings = (tiny_blip, {}) if request.param == "blip" else (tiny_bert, STORED_REGIONS)
    return as_if_trained(with_template(weights, **settings))


@torch.no_grad()
def test_the_explanation_shows_what_the_model_really_did(model):
    explanation, questions = explained(model), first_question(model)
    template, (filling,) = explanation.template, model.networks["hybrid_prompt"].predicted_fillings(questions)
    assert explanation.answers == model.rank(batch_of(questions), 5)[0]
    assert template.filled_topic == filling.topic == max(template.topics, key=template.topics.get)
    assert template.text.startswith(f"[CLS] {template.cloze} which is a {filling.topic} such as")
    assert sum(template.topics.values()) == pytest.approx(1)
    assert tuple(entry.answer for entry in template.distribution) == ANSWERS
    assert sum(entry.score for entry in template.distribution) == pytest.approx(1)
    assert (template.answer_without is None) == (not model.has_decoder)
    assert not explanation.notes


@torch.no_grad()
def test_without_the_template_only_the_tuned_decoder_answers_and_the_model_is_unchanged(tiny_blip):
    model, bare = (as_if_trained(with_template(tiny_blip, closed=True)) for _ in range(2))
    bare.networks["hybrid_prompt"].gate.zero_()
    bare.mix, batch = Mix({"decoder": 1.0}), batch_of(first_question(model))
    (without,) = bare.best(batch)
    favoured = next(place for place, answer in enumerate(ANSWERS) if answer != without)
    model.networks["hybrid_prompt"].trained_state()["amc.output.bias"][favoured] += 100
    before = model.rank(batch, 5)
    explanation = explained(model)
    assert (explanation.answers[0][0], explanation.template.answer_without) == (ANSWERS[favoured], without)
    assert model.rank(batch, 5) == before


def test_attention_has_a_weight_for_each_token_and_box(model):
    template = explained(model).template
    tokens, boxes = len(template.tokens), len(template.boxes)
    assert [(len(view.words), len(view.image)) for view in template.attention] == [(tokens, boxes)] * 2
    assert torch.tensor(template.token_attention).shape == (tokens, tokens)
    assert template.attention[0].words == template.token_attention[template.tokens.index("[ANS]")]


def test_regions_keep_their_boxes_and_share_one_softmax_with_the_words(tiny_bert):
    model = as_if_trained(with_template(tiny_bert, max_regions=4, **STORED_REGIONS))
    template = explained(model).template
    assert torch.tensor(template.boxes).equal(first_question(model).visuals[0].boxes[:4].cpu())
    assert sum(template.attention[0].words + template.attention[0].image) == pytest.approx(1)


def test_patches_run_across_the_image_then_down(tiny_blip):
    boxes = explained(with_template(tiny_blip)).template.boxes
    assert (len(boxes), boxes[1], boxes[4]) == (16, (0.25, 0, 0.5, 0.25), (0, 0.25, 0.25, 0.5))


@pytest.mark.parametrize("candidates", [None, ("red", "cat")])
def test_an_untrained_model_says_so_and_reads_no_template(tiny_blip, candidates):
    explanation = explained(with_template(tiny_blip, answers=()), candidates)
    assert "untrained" in explanation.notes[0]
    assert explanation.template is None
    assert [expert.title for expert in explanation.experts] == ["BLIP's decoder"]
    if candidates:
        assert {answer for answer, _ in explanation.answers} == set(candidates)


@pytest.mark.parametrize("switch", ["topic_classification", "prompt_concatenation", "soft_prompts"])
def test_a_part_that_is_switched_off_is_not_shown(tiny_blip, switch):
    template = explained(as_if_trained(with_template(tiny_blip, **{switch: False}))).template
    assert (template.filled_topic is not None) == bool(template.topics) == (switch == "soft_prompts")
    assert len(template.attention) == (2 if switch == "topic_classification" else 1)


@pytest.fixture
def mixed(build_ensemble):
    model = as_if_trained(build_ensemble(experts=["blip", "smolvlm"]))
    model.mix = Mix({"blip": 0.3, "smolvlm": 0.6, "outside": -0.5})
    return model


def test_the_experts_weighted_scores_give_the_answers_shares(mixed):
    explanation = explain(mixed, PHOTO, random_batch().pictures[0], TEXTS[0], ("red", "blue", "dog"))
    *experts, bonus = explanation.experts
    assert [(expert.title, expert.weight) for expert in experts] == [("SmolVLM", 0.6), ("BLIP", 0.3)]
    assert bonus.note.endswith(": dog.")
    totals = [
        sum(e.weight * c.log_score for e in experts for c in e.candidates if c.answer == answer)
        + bonus.weight * (answer == "dog")
        for answer, _ in explanation.answers
    ]
    shares = [score for _, score in explanation.answers]
    assert torch.tensor(totals).softmax(0).tolist() == pytest.approx(shares, abs=1e-5)
    assert (explanation.template, explanation.neighbours, explanation.notes) == (None, [], [])


def test_an_expert_that_cannot_read_the_question_shows_no_scores(mixed):
    smolvlm, blip, _ = explain(mixed, PHOTO, random_batch().pictures[0], "这是什么?").experts
    assert smolvlm.candidates
    assert (blip.candidates, "abstained" in blip.note) == ([], True)


def test_it_says_why_the_pretrained_model_answered_alone(mixed):
    mixed.domain = Domain(
        torch.zeros(1, mixed.pretrained.backbone.width), torch.tensor(0.1), torch.tensor([0])
    )
    explanation = explain(mixed, PHOTO, random_batch().pictures[0], TEXTS[0])
    assert [(expert.title, expert.weight) for expert in explanation.experts] == [("Pretrained BLIP", 1)]
    assert "unlike the training rows" in explanation.notes[0]
