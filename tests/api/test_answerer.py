import json
import logging
from itertools import islice

import pytest
from PIL import Image

import lavis_hybridprompt
from lavis_hybridprompt import Data, InputError, average, evaluate_predictions, load
from lavis_hybridprompt.api import answerer

pytest_plugins = ["user_fixtures"]

QUESTION = "What color is the square?"


def test_every_public_name_exists():
    for name in lavis_hybridprompt.__all__:
        assert getattr(lavis_hybridprompt, name).__name__ == name
    assert not hasattr(lavis_hybridprompt, "absent")


def test_an_image_is_a_path_a_string_or_pil(blip_run, picture):
    model = load(str(blip_run))
    with Image.open(picture) as image:
        assert model.ask(image, QUESTION) == model.ask(picture, QUESTION) == model.ask(str(picture), QUESTION)
    assert model.ask(picture, [QUESTION]) == [model.ask(picture, QUESTION)]
    assert model.ask(picture, []) == []


def test_an_answer_depends_neither_on_its_batch_nor_on_top_k(blip_run, picture):
    model = load(blip_run)
    (alone,) = model.ask(picture, QUESTION)
    many = model.ask(picture, [QUESTION, "Why is it on the left side of this picture?"] * 40, top_k=3)
    assert len(many) == 80
    assert {ranked[0].answer for ranked in many[::2]} == {alone.answer}
    assert [ranked[0].score for ranked in many[::2]] == pytest.approx([alone.score] * 40, abs=1e-4)


def test_labels_do_not_reach_answers(blip_run, squares, write_rows, tmp_path):
    rows = json.loads((squares / "val.json").read_text())
    relabelled = write_rows("rows.json", [row | {"answer": "left", "topic": "animal"} for row in rows])
    model = load(blip_run)
    model.predict(squares / "val.json", tmp_path / "a.json", top_k=3)
    model.predict(Data(relabelled, images=squares), tmp_path / "b.json", top_k=3)
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    assert evaluate_predictions(squares / "val.json", tmp_path / "a.json") == model.evaluate(
        squares / "val.json"
    )


def test_average_takes_one_run_and_one_number(blip_run, tmp_path):
    assert average(str(blip_run), tmp_path, last=2) == [{"models": 2, "saved": True}]


@pytest.fixture
def interrupted(blip_run, squares, tmp_path, monkeypatch, caplog):
    """An output with earlier predictions in it, whose replacement stopped after five answers."""
    caplog.set_level(logging.INFO, "lavis_hybridprompt")
    answer_records, output = answerer.answer_records, tmp_path / "out/p.json"

    def five(*arguments):
        yield from islice(answer_records(*arguments), 5)
        raise KeyboardInterrupt

    output.parent.mkdir()
    output.write_text('[{"question_id": 1, "answer": "old"}]')
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(answerer, "answer_records", five)
        load(blip_run / "last").predict(squares / "val.json", output)
    assert "old" in output.read_text()
    return output


def test_predict_resumes(interrupted, blip_run, squares, tmp_path, caplog):
    assert load(blip_run / "last").predict(squares / "val.json", interrupted) == 12
    assert "resumed after 5 of 12" in caplog.text
    load(blip_run / "last").predict(squares / "val.json", tmp_path / "whole.json")
    assert interrupted.read_text() == (tmp_path / "whole.json").read_text()
    assert list(interrupted.parent.iterdir()) == [interrupted]


@pytest.mark.parametrize("change", ["model", "candidates", "top_k", "question", "image"])
def test_predict_starts_again_after_a_change(interrupted, blip_run, squares, write_rows, caplog, change):
    rows = json.loads((squares / "val.json").read_text())
    rows[0] |= {"question": {"question": "Why?"}, "image": {"image": rows[-1]["image"]}}.get(change, {})
    folder = blip_run / ("snapshots/epoch_0001" if change == "model" else "last")
    model = load(folder, answers=["cat"] if change == "candidates" else None)
    data = Data(write_rows("rows.json", rows), images=squares)
    assert model.predict(data, interrupted, top_k=1 if change == "top_k" else None) == 12
    assert "resumed" not in caplog.text


def test_a_refused_prediction_leaves_no_files(blip_run, squares, tmp_path):
    with pytest.raises(InputError, match="empty"):
        load(blip_run, answers=[]).predict(squares / "val.json", tmp_path / "p.json")
    assert not any(tmp_path.iterdir())
