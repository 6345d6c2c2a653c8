"""HybridPrompt with the probe and the verification, which both ask the pretrained backbone."""

import pytest
import torch
from small_models import (
    ANSWERS,
    IMAGES,
    LABELS,
    alone,
    as_if_trained,
    ask,
    assert_same_ranking,
    hybrid_prompt,
    losses_of,
    take_steps,
)

from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.model_folder import StoredModel, save_model
from lavis_hybridprompt.training.few_shot import FEW_SHOT


def with_probe(model):
    with torch.no_grad():
        model.fit_probe(model.pretrained.views(ask(model)), LABELS, IMAGES)
    return model


@pytest.fixture(params=[False, True], ids=["no template", "template"])
def trained(request, tiny_blip):
    return with_probe(as_if_trained(hybrid_prompt(tiny_blip, **FEW_SHOT | {"template": request.param})))


def test_untrained_it_answers_as_blip_does(tiny_blip):
    ours, blip = hybrid_prompt(tiny_blip, **FEW_SHOT), hybrid_prompt(tiny_blip)
    orders = [[[a.answer for a in row] for row in model.rank(ask(model), 10)] for model in (ours, blip)]
    assert orders[0] == orders[1]


def test_the_probe_alone_learns_the_answers(tiny_blip):
    model = hybrid_prompt(tiny_blip, template=False, probe=True, tune="prompts")
    assert model.best(ask(model)) != ["red", "yes", "2"]
    assert with_probe(model).best(ask(model)) == ["red", "yes", "2"]


@pytest.mark.parametrize("tune", ["adapters", "all"])
def test_training_leaves_the_pretrained_backbone_as_it_was(tiny_blip, tune):
    model = hybrid_prompt(tiny_blip, **FEW_SHOT, tune=tune)
    with torch.no_grad():
        before = model.pretrained.views(ask(model))
    totals, _ = take_steps(model, 5)
    assert totals[-1] < totals[0]
    with torch.no_grad():
        assert model.pretrained.views(ask(model)).equal(before)
    assert not [name for name in model.trained_state() if name.startswith("pretrained")]


@pytest.mark.parametrize("tune", ["adapters", "all"])
def test_remembered_keys_serve_only_the_weights_that_made_them(tiny_blip, tune):
    model, kv_cache = as_if_trained(hybrid_prompt(tiny_blip, **FEW_SHOT, tune=tune)), {}
    questions = ask(model)
    with torch.no_grad():
        model.read(questions, [[]] * 3, kv_cache=kv_cache)
        assert model.pretrained.views(questions, kv_cache).equal(model.pretrained.views(questions))
    assert len(kv_cache) == len(model.backbone.stack.blocks) * (2 if tune == "all" else 1)


def test_without_the_template_only_the_decoder_has_a_loss(tiny_blip):
    assert list(losses_of(hybrid_prompt(tiny_blip, template=False))) == ["decoder"]


def test_an_answer_depends_on_neither_its_batch_nor_top_k(trained):
    questions = ask(trained)
    full = trained.rank(questions, 10)
    assert trained.best(questions) == [row[0].answer for row in full]
    for row, ranking in enumerate(full):
        assert_same_ranking(trained.rank(alone(questions, row), 2)[0], ranking[:2])


def test_verification_changes_the_scores(tiny_blip):
    checked, plain = (hybrid_prompt(tiny_blip, verified_answers=count) for count in (3, 0))
    for model in (checked, plain):
        model.score_weights[0] = 0.01  # so that all answers are close
    candidates = ["red", "blue", "cat"]
    assert checked.rank(ask(checked), 3, candidates) != plain.rank(ask(plain), 3, candidates)


def test_calibration_holds_only_for_the_models_own_list(trained):
    questions = ask(trained)
    before = trained.rank(questions, 10)
    trained.calibrate(before, LABELS[::-1])
    after = trained.rank(questions, 10)
    assert [[a.answer for a in row] for row in after] == [[a.answer for a in row] for row in before]
    assert all(sum(a.score for a in row) < 0.99 for row in after[::2])
    for row in trained.rank(questions, 10, [*ANSWERS[:3], "dog"]):
        assert sum(a.score for a in row) == pytest.approx(1)


def test_it_is_saved_whole(trained, tmp_path):
    trained.calibrate(trained.rank(ask(trained), 10), LABELS)
    trained.probe.trust.copy_(torch.tensor([0.4, 0.5]))
    save_model(trained, tmp_path)
    assert StoredModel.open(tmp_path).build().eval().rank(ask(trained), 3) == trained.rank(ask(trained), 3)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"probe": True, "backbone": "regions"}, "blip backbone's decoder"),
        ({"template": False, "prior": "none"}, "blip backbone's decoder"),
        ({"verified_answers": 2, "tune": "all", "train_vision": True}, "frozen image features"),
        ({"template": False, "tune": "prompts"}, "nothing learns"),
    ],
)
def test_settings_that_cannot_work_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        HybridPromptSettings.parse(values, "model")
