import json
import logging
from itertools import islice

import pytest
from PIL import Image

import lavis_hybridprompt
from lavis_hybridprompt import Data, InputError, average, evaluate_predictions, load, train
from lavis_hybridprompt.data.predictions import write_predictions
from lavis_hybridprompt.store.pictures import Pictures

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
    of_file = evaluate_predictions(squares / "val.json", tmp_path / "a.json")
    of_model = model.evaluate(squares / "val.json")
    assert of_file.pop("calibration_error") == pytest.approx(of_model.pop("calibration_error"), abs=1e-4)
    learnt_guesses = {"baselines": None, "warnings": None}  # a run's come from its training rows
    assert of_file | learnt_guesses == of_model | learnt_guesses


def test_choices_and_min_score(ensemble_run, picture):
    model = load(ensemble_run)
    first, second = model.ask(picture, QUESTION, top_k=5, choices=["Crimson", "blue"])
    assert {first.answer, second.answer} == {"Crimson", "blue"}
    assert first.score + second.score == pytest.approx(1)
    assert model.ask(picture, QUESTION, 5, choices=["Crimson", "blue"], min_score=first.score) == [first]
    assert model.ask(picture, [QUESTION], min_score=1) == [[]]
    for options, cause in [
        ({"choices": []}, "no answers"),
        ({"choices": ["a", "A"]}, "repeats"),
        ({"min_score": 2}, "0 and 1"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.ask(picture, QUESTION, **options)


@pytest.mark.parametrize("kind", ["list", "iterator", "pandas", "datasets"])
def test_rows_in_memory_stand_for_files(kind, on_blip, squares, tmp_path, monkeypatch):
    monkeypatch.chdir(squares)
    rows = json.loads((squares / "val.json").read_text())

    def given():
        if kind == "pandas":
            return pytest.importorskip(kind).DataFrame(rows)
        if kind == "datasets":
            return pytest.importorskip(kind).Dataset.from_list(rows)
        return iter(rows) if kind == "iterator" else rows

    options = [*on_blip, "model.experts=[probe]"]
    metrics = train(squares / "train.json", tmp_path, val=given(), options=options)
    assert train(squares / "train.json", tmp_path, val=squares / "val.json", options=options) == metrics
    model = load(tmp_path)
    predicted = model.predict(given())
    assert [row["question"] for row in predicted] == [row["question"] for row in rows]
    assert predicted == model.predict(squares / "val.json")
    assert evaluate_predictions(given(), predicted)["accuracy"] == metrics["accuracy"]
    assert model.evaluate(given())["accuracy"] == metrics["accuracy"]


def test_a_model_trains_on_images_in_memory(on_blip, tmp_path):
    colours = [(40 * n, 0, 0) if n % 2 else (0, 0, 40 * n) for n in range(1, 7)]
    images = [Image.new("RGB", (40, 40), colour) for colour in colours]
    rows = [{"image": image, "question": QUESTION, "label": "red"} for image in images]
    options = [*on_blip, "model.experts=[probe]", "datasets.coco_vqa.columns.answer=label"]
    train(rows, tmp_path / "run", options=[*options, "datasets.coco_vqa.closed_answers=true"])
    model = load(tmp_path / "run")
    assert model.ask(images[0], QUESTION)[0].answer == "red"
    model.explain(images[0], QUESTION, tmp_path / "page.html")
    assert "Nearest training rows" in (tmp_path / "page.html").read_text()


def test_average_takes_one_run_and_one_number(blip_run, tmp_path):
    assert average(str(blip_run), tmp_path, last=2) == [{"models": 2, "saved": True}]


@pytest.fixture
def interrupted(blip_run, squares, tmp_path, monkeypatch, caplog):
    """An output with earlier predictions in it, whose replacement stopped after five answers."""
    caplog.set_level(logging.INFO, "lavis_hybridprompt")
    answer, output = Pictures.answer, tmp_path / "out/p.json"

    def five(*arguments):
        yield from islice(answer(*arguments), 5)
        raise KeyboardInterrupt

    write_predictions(output, [{"question_id": 1, "answer": "old"}])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pictures, "answer", five)
        load(blip_run / "last").predict(squares / "val.json", output)
    assert "old" in output.read_text()
    return output


def test_predict_resumes(interrupted, blip_run, squares, tmp_path, caplog):
    assert load(blip_run / "last").predict(squares / "val.json", interrupted) == 12
    assert "resumed after 5 of 12" in caplog.text
    load(blip_run / "last").predict(squares / "val.json", tmp_path / "whole/p.json")
    assert interrupted.read_text() == (tmp_path / "whole/p.json").read_text()
    assert list(interrupted.parent.iterdir()) == [interrupted]


@pytest.mark.parametrize("change", ["model", "candidates", "top_k", "min_score", "question", "image"])
def test_predict_starts_again_after_a_change(interrupted, blip_run, squares, write_rows, caplog, change):
    rows = json.loads((squares / "val.json").read_text())
    rows[0] |= {"question": {"question": "Why?"}, "image": {"image": rows[-1]["image"]}}.get(change, {})
    folder = blip_run / ("snapshots/epoch_0001" if change == "model" else "last")
    model = load(folder, answers=["cat"] if change == "candidates" else None)
    data = Data(write_rows("rows.json", rows), images=squares)
    assert model.predict(data, interrupted, **{change: 1} if change in ("top_k", "min_score") else {}) == 12
    assert "resumed" not in caplog.text


def test_a_refused_prediction_leaves_no_files(blip_run, squares, tmp_path):
    with pytest.raises(InputError, match="no answers"):
        load(blip_run, answers=[])
    with pytest.raises(InputError, match="cannot read"):
        load(blip_run, answers=["\N{DOG}"]).predict(squares / "val.json", tmp_path / "p.json")
    assert not any(tmp_path.iterdir())
