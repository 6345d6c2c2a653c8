"""What a run learns from, what it decides by, and what it leaves behind."""

import json
import logging
import pickle

import numpy as np
import pytest
from runs import log_of
from safetensors.torch import load_file
from tiny import write_questions

import lavis_hybridprompt as hp
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.averaging import average_tensors, last_snapshots
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.training import job, selection
from lavis_hybridprompt.training.task import Task

SHORT = ["run.max_epoch=1", "run.batch_size_train=64"]


def rows_of(path):
    return json.loads(path.read_text())


def with_own_words(path, mark):
    """Each question and answer is the only one of its kind."""
    rows = [
        {**row, "question": f"What is {mark} {n}?", "answer": f"{mark}{n}"}
        for n, row in enumerate(rows_of(path))
    ]
    path.write_text(json.dumps(rows))
    return path


@pytest.fixture
def stepped_on(monkeypatch):
    """The questions that gradients were taken on."""
    questions, losses = set(), Task.losses

    def recording(self, network, batch, *arguments):
        questions.update(batch.texts if network.training else ())
        return losses(self, network, batch, *arguments)

    monkeypatch.setattr(Task, "losses", recording)
    return questions


@pytest.fixture
def fitted_on(monkeypatch):
    """The rows of each fit of the mix."""
    fits, fit_mix = [], selection.fit_mix
    monkeypatch.setattr(
        selection, "fit_mix", lambda job, rows, *rest: fits.append(rows) or fit_mix(job, rows, *rest)
    )
    return fits


def test_held_out_rows_are_learnt_in_the_end(trained, tmp_path, stepped_on):
    rows = with_own_words(write_questions(tmp_path, "train", 10), "t")
    _, folder = trained("few_shot", rows, *SHORT)
    assert stepped_on == {row["question"] for row in rows_of(rows)}
    model = StoredModel.open(folder).build()
    assert model.taught == len(model.vocabulary.answers) == len(model.probe.keys) == 30
    assert len(load_file(folder / "last/model.safetensors")["probe.keys"]) < 30


@pytest.mark.parametrize("why", ["val", "shots", "switch"])
def test_a_users_val_is_never_learnt_nor_are_rows_past_their_limit(trained, tmp_path, stepped_on, why):
    rows = with_own_words(write_questions(tmp_path, "train", 10), "t")
    val = with_own_words(write_questions(tmp_path, "val", 12), "v")
    arguments = {"val": {"val": val}, "shots": {"shots": 24}, "switch": {}}[why]
    _, folder = trained("few_shot", rows, *SHORT, f"run.train_on_held_out={why != 'switch'}", **arguments)
    model, learnt = StoredModel.open(folder).build(), 30 if why == "val" else 24
    assert len(stepped_on) == len(model.vocabulary.answers) == len(model.probe.keys) == learnt
    assert stepped_on <= {row["question"] for row in rows_of(rows)}
    assert all(answer.startswith("t") for answer in model.vocabulary.answers)


def test_a_tiny_val_gets_its_interval_and_decides_no_weight(trained, squares, tmp_path, fitted_on, caplog):
    metrics, _ = trained("quick", squares / "train.json", val=write_questions(tmp_path, "val", 2))
    assert not fitted_on and "too few" in caplog.text
    assert metrics["interval"][1] - metrics["interval"][0] > 30


def test_beside_a_tiny_val_the_mix_is_fitted_on_training_images_that_are_learnt_last(
    trained, tmp_path, fitted_on
):
    rows = write_questions(tmp_path, "train", 70)
    _, folder = trained("quick", rows, val=write_questions(tmp_path, "val", 2))
    (fit,) = fitted_on
    assert {row.source for row in fit} == {str(rows)}
    known = {
        name: len(load_file(folder / name / "model.safetensors")["probe.keys"]) for name in ("last", "best")
    }
    assert known == {"last": 210 - len(fit), "best": 210}


def test_fitting_the_probe_sends_each_row_once(trained, squares, monkeypatch):
    sent = []

    def gather(items):
        sent.extend(result for _, result in items if isinstance(result, np.ndarray))
        return items

    monkeypatch.setattr(job, "gather", gather)
    trained("quick", squares / "train.json")
    assert len(sent) == 36
    assert len(pickle.dumps(sent)) < 1.3 * sum(row.nbytes for row in sent)


@pytest.fixture(scope="module")
def two_epochs(trained, tmp_path_factory):
    """An ensemble with a snapshot of each epoch, and its rows."""
    rows = write_questions(tmp_path_factory.mktemp("private"), "patient", 55)
    return rows, *trained("ensemble", rows, *SHORT, "run.max_epoch=2", "run.keep_snapshots=2")


def test_model_folders_hold_no_question_and_no_path_of_an_image(two_epochs):
    rows, _, folder = two_epochs
    private = {"patient", rows.parent.name, *(row["question"] for row in rows_of(rows))}
    files = [path for name in ("best", "last", "snapshots") for path in (folder / name).rglob("*.*")]
    assert len(files) == 16
    for file in files:
        assert not [text for text in private if text.lower().encode() in file.read_bytes().lower()], file
    assert all(text in (folder / "rows.json").read_text() for text in private)


def test_a_run_names_its_experts_and_writes_its_report(two_epochs):
    _, metrics, folder = two_epochs
    assert metrics["recipe"] == "ensemble" and metrics["kept"]
    assert metrics["kept"] == log_of(folder, "validation")[metrics["best_epoch"]]["kept"]
    assert "What color is the square?" in (folder / "report.html").read_text()


def test_a_recipe_file_gives_its_name_to_the_log_and_the_metrics(trained, squares, caplog):
    with caplog.at_level(logging.INFO, "lavis_hybridprompt"):
        metrics, _ = trained("quick", squares / "train.json", recipe="projects/quick.yaml")
    assert metrics["recipe"] == "quick" and "Recipe: quick." in caplog.text


def test_the_snapshots_of_one_run_of_an_ensemble_can_be_averaged(two_epochs, tmp_path):
    rows, _, folder = two_epochs
    hp.average(folder, tmp_path / "mean", last=2)
    mean, (first, second) = StoredModel.open(tmp_path / "mean").tensors(), last_snapshots(folder, 2)
    a, b = first.tensors(), second.tensors()
    moved = [name for name in a if name.startswith("blip.") and not a[name].equal(b[name])]
    assert moved and all(mean[name].allclose((a[name] + b[name]) / 2) for name in moved)
    assert mean["probe.weights"].equal(a["probe.weights"])
    assert hp.load(tmp_path / "mean").ask(rows.parent / "images/patient_0.png", "Is the square red?")


@pytest.mark.parametrize("kind", ["few_shot", "hybrid_prompt"])
def test_adapters_of_different_seeds_are_not_averaged(trained, squares, kind):
    options = [*SHORT, *(["model.experts=[blip]"] if kind == "few_shot" else [])]
    runs = [
        trained(kind, squares / "train.json", *options, val=squares / "val.json", seed=n)[1] for n in (1, 2)
    ]
    with pytest.raises(InputError, match="different seeds"):
        average_tensors([StoredModel.open(folder / "last") for folder in runs])
