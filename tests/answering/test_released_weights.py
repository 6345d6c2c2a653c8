"""The default model on the released BLIP and SmolVLM, which are fetched by name."""

import pytest
from PIL import Image, ImageDraw
from small_models import ensemble

import lavis_hybridprompt as hp
from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.config import EnsembleSettings
from lavis_hybridprompt.data.questions import read_records

COLOR = "What color is the circle?"


@pytest.fixture(scope="module")
def model():
    model = ensemble(
        EnsembleSettings().weights, ("RED", "Blue", "Square"), experts=["blip", "smolvlm"], precision="auto"
    )
    model.mix = model.start_mix()
    return model


@pytest.fixture(scope="module")
def circle():
    image = Image.new("RGB", (320, 320), "white")
    ImageDraw.Draw(image).ellipse((60, 60, 260, 260), "red")
    return Picture(image)


def test_both_experts_give_training_answers_as_spelt_and_others_too(model, circle):
    preamble = "You will be shown a drawing that was made for a class. " * 6
    texts = [COLOR, "What shape is this?", "Is this a cat?", f"{COLOR} Answer in one word.", preamble + COLOR]
    rankings = model.rank(Batch([circle], [0] * len(texts), texts))
    assert [first.answer for (first,) in rankings] == ["RED", "circle", "no", "RED", "RED"]
    assert all(0.3 < first.score <= 1 for (first,) in rankings)
    assert rankings[3][0].score == pytest.approx(rankings[0][0].score, abs=1e-4)


def test_choices_are_read_even_where_only_smolvlm_can_write_them(model, circle):
    choices = [("green", "Red", "cyan"), ("green \U0001f7e2", "red \U0001f534")]
    assert not model.pretrained.backbone.tokenizer.can_write(choices[1][1])
    assert model.best(Batch([circle], [0, 0], [COLOR] * 2, choices)) == ["Red", choices[1][1]]


def test_an_update_of_a_few_cells_learns_a_new_answer_and_keeps_the_old(real_data, tmp_path):
    records = read_records(real_data / "wbcatt" / "train.json")
    kind = "What type of white blood cell is this?"
    cells = {
        name: [r.image for r in records if (r.question, *r.answers) == (kind, name)][:8]
        for name in ("eosinophil", "lymphocyte")
    }
    first = [{"image": i, "question": kind, "answer": name} for name in cells for i in cells[name][:6]]
    hp.train(first, tmp_path / "first", options=["model.experts=[probe]"])
    where = "Which bin does it go to?"
    second = [{"image": image, "question": where, "answer": "bin K7"} for image in cells["eosinophil"][:6]]
    hp.train(second, tmp_path / "second", options=[f"model.checkpoint={tmp_path / 'first'}"])

    model = hp.load(tmp_path / "second")
    for name, images in cells.items():
        answers = model.ask(images[-1], [kind, where, "Is this a cat?"])
        assert [best.answer for (best,) in answers] == [name, "bin K7", "no"]


@pytest.mark.parametrize("name", ["base", "smolvlm"])
def test_int8_answers_clear_questions_alike(name, circle):
    found = hp.load(name, precision="int8").ask(circle.image, [COLOR, "Is this a cat?"])
    assert [first.answer.casefold() for (first,) in found] == ["red", "no"]
    assert all(first.score > 0.3 for (first,) in found)
