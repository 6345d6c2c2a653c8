"""`model.checkpoint`: an update learns new answers and keeps the old ones."""

import json
import shutil
from types import SimpleNamespace

import pytest
from small_models import DEVICE
from tiny import write_questions

import lavis_hybridprompt as hp

OLD = {"Is there a cat?": "yes", "Where is the dog?": "left", "What color is the truck?": "red"}
NEW = {"How many are there in this picture?": "7"}
# Tiny random weights need high rates, and their decoder hardly reads the question.
THOROUGH = ["run.max_steps=24", "run.validate_every=99", "run.batch_size_train=6"]
THOROUGH += ["run.init_lr=5e-3", "run.head_lr=5e-3"]
# With no probe, the network alone must tell the questions apart, which takes more and gentler steps.
PATIENT = ["run.init_lr=1e-3", "run.max_steps=72"]
KINDS = {"ensemble": [], "quick": [], "hybrid_prompt": ["model.prior=none", *PATIENT], "tcf": PATIENT}
IMAGES = 16


def write(folder, name, answers):
    """The same questions and answers on each of some new images."""
    file = write_questions(folder, name, IMAGES)
    pictures = dict.fromkeys(row["image"] for row in json.loads(file.read_text()))
    rows = [{"image": image, "question": q, "answer": a} for image in pictures for q, a in answers.items()]
    file.write_text(json.dumps(rows))
    return file


def says(model, image, questions):
    ranked = hp.load(model, device=str(DEVICE)).ask(image, list(questions))
    return {question: row[0].answer for question, row in zip(questions, ranked, strict=True)}


@pytest.fixture(scope="module", params=KINDS)
def start(request, trained, tmp_path_factory):
    """A finished `run` with its images under `home`, and `update(checkpoint, rows)`."""
    home, options = tmp_path_factory.mktemp(request.param), [*THOROUGH, *KINDS[request.param]]
    run = trained(request.param, write(home, "old", OLD), *options)[1]
    image = shutil.copy(home / "images/old_0.png", home)
    assert says(run, image, OLD) == OLD
    return SimpleNamespace(
        home=home,
        run=run,
        image=image,
        has_probe=request.param in ("ensemble", "quick"),
        update=lambda checkpoint, rows: trained(checkpoint, rows, *options)[1],
    )


def learnt_rows(run):
    return json.loads((run / "rows.json").read_text())["rows"]


def test_an_update_learns_a_new_answer_and_keeps_the_old_ones(start, tmp_path):
    run = start.update(start.run, write(tmp_path, "new", NEW))
    assert says(run, tmp_path / "images/new_0.png", NEW) == NEW
    assert says(run, start.image, OLD) == OLD
    assert len(learnt_rows(run)) == 4 * IMAGES


@pytest.mark.parametrize("lost", ["images", "run"])
def test_without_the_old_rows_it_warns_and_only_a_probe_recalls_them(start, tmp_path, caplog, request, lost):
    checkpoint = shutil.copytree(start.run / "best", tmp_path / "model") if lost == "run" else start.run
    if lost == "images":
        hidden = (start.home / "images").rename(tmp_path / "hidden")
        request.addfinalizer(lambda: hidden.rename(start.home / "images"))
    run = start.update(checkpoint, write(tmp_path, "new", NEW))
    assert "may forget" in caplog.text
    assert says(run, tmp_path / "images/new_0.png", NEW) == NEW
    assert set(json.loads((run / "best/answers.json").read_text())) == {*OLD.values(), *NEW.values()}
    if start.has_probe:
        assert says(run, start.image, OLD) == OLD


def test_a_corrected_row_replaces_the_old_one(start, tmp_path):
    run = start.update(start.run, write(tmp_path, "old", {"WHERE is the dog?": "right"}))  # the same images
    assert says(run, start.image, OLD) == OLD | {"Where is the dog?": "right"}
    assert ["left"] not in [row["answers"] for row in learnt_rows(run)]


def test_old_images_that_have_moved_in_with_the_new_ones_are_found(trained, tmp_path):
    old = trained("quick", write(tmp_path / "before", "old", OLD))[1]
    now = (tmp_path / "before").rename(tmp_path / "now")
    _, folder = trained(old, write(now, "new", NEW))
    assert len(learnt_rows(folder)) == 4 * IMAGES


def test_an_update_may_be_one_row(trained, tmp_path):
    old = trained("quick", write(tmp_path, "old", OLD))[1]
    row = {"image": "images/old_0.png", "question": "Where is the dog?", "answer": "right"}
    (tmp_path / "one.json").write_text(json.dumps([row]))
    metrics, run = trained(old, tmp_path / "one.json")
    answers = [row["answers"] for row in learnt_rows(run)]
    assert metrics["questions"] == answers.count(["right"]) == 1
    assert answers.count(["left"]) == IMAGES - 1
