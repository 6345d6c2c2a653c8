"""From a recipe to a run folder. Kills and several processes are in tests/faults."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
from runs import log_of, models
from safetensors.torch import load_file
from small_models import DEVICE

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.training.recipe import Recipe
from lavis_hybridprompt.training.run import run_recipe
from lavis_hybridprompt.training.steps import Steps
from lavis_hybridprompt.training.task import Task


@pytest.fixture
def train(squares, tiny_blip, tmp_path, monkeypatch):
    """Runs a recipe with only relative paths, with no launcher and no network."""
    monkeypatch.chdir(shutil.copytree(squares, tmp_path / "work"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: pytest.fail(f"looked up {address}"))

    def train(*options, task=None, **splits):
        files = {"train": "train.json", "val": "val.json", **splits}
        annotations = {split: {"storage": name} for split, name in files.items() if name}
        values = {
            "model": {"arch": "hybrid_prompt", "weights": str(tiny_blip), "precision": "float32"},
            "datasets": {"coco_vqa": {"build_info": {"annotations": annotations}}},
            "run": {"device": str(DEVICE), "output_dir": "out", "max_epoch": 1, "batch_size_train": 64},
        }
        recipe = Recipe.read(None, options, values)
        metrics = run_recipe(recipe, {split: recipe.data.read(split) for split in annotations}, task=task)
        return metrics, Path(metrics["folder"])

    return train


def rewrite(name, change, encoding="utf-8"):
    rows = json.loads(Path(name).read_text())
    Path(name).write_text(json.dumps([change(n, row) for n, row in enumerate(rows)]), encoding=encoding)


def test_data_smaller_than_a_batch_trains_under_the_working_directory(train):
    metrics, folder = train()
    assert folder.parent == Path.cwd() / "out" and metrics["steps"] == 1
    files = (
        "best last result curves.png log.jsonl metrics.json report.html resume.safetensors rows.json run.json"
    )
    assert {path.name for path in folder.glob("[!.]*")} == set(files.split())
    assert not any("vision" in name for name in load_file(folder / "best" / "model.safetensors"))


def test_runs_in_one_process_share_a_folder_only_if_they_are_the_same(train):
    (first, folder), (_, other) = train(), train("run.seed=1")
    assert folder != other
    assert train("run.batch_size_train=32", "run.accum_grad_iters=2", "run.log_freq=3")[0] == first


def test_a_score_of_0_is_saved_and_then_tested(train):
    rewrite("val.json", lambda _, row: {**row, "answer": "never given"})
    metrics, folder = train(test="val.json")
    assert metrics["accuracy"] == metrics["test"]["accuracy"] == 0
    assert models(folder).keys() == {"best/model.safetensors", "last/model.safetensors"}


class Scripted(Task):
    """Reports the given accuracies in turn, and keeps the trained tensors that each was for."""

    def __init__(self, *accuracies):
        self._accuracies, self.scored = iter(accuracies), []

    def report(self, model, *arguments):
        self.scored.append({name: t.cpu().clone() for name, t in model.trained_state().items()})
        if (accuracy := next(self._accuracies)) is None:
            raise KeyboardInterrupt
        return {**super().report(model, *arguments), "accuracy": accuracy}


def holds(folder, state):
    saved = load_file(folder / "model.safetensors")
    return all(name in saved and saved[name].equal(tensor) for name, tensor in state.items())


def test_the_best_epoch_outlives_worse_ones_and_a_resume_and_answers_the_test(train):
    task = Scripted(10, 20, 50, None, 30, 50, 0)
    with pytest.raises(KeyboardInterrupt):
        train("run.max_epoch=4", test="val.json", task=task)
    metrics, folder = train("run.max_epoch=4", test="val.json", task=task)
    assert (metrics["accuracy_before"], metrics["accuracy"], metrics["best_epoch"]) == (10, 50, 2)
    for name, place in [("best", 2), ("last", 5), ("best", 6)]:
        assert holds(folder / name, task.scored[place])


def test_the_untrained_model_is_best_if_training_made_it_worse_and_answers_the_test(train, caplog):
    task = Scripted(60, 20, 50, 0)
    metrics, folder = train("run.max_epoch=2", test="val.json", task=task)
    assert (metrics["accuracy"], metrics["accuracy_last"], metrics["best_epoch"]) == (60, 50, 0)
    assert holds(folder / "best", task.scored[0]) and holds(folder / "best", task.scored[3])
    assert not holds(folder / "last", task.scored[0])
    assert "Training did not help" in caplog.text


def test_each_epoch_and_seed_has_its_own_order_of_all_the_rows(train, monkeypatch):
    orders, take = [], Steps._take

    def recording(self, step, *arguments):
        orders.append(tuple(step.batches[0]))
        return take(self, step, *arguments)

    monkeypatch.setattr(Steps, "_take", recording)
    train("run.max_epoch=2", "run.validate_every=2")
    train("run.seed=1")
    assert len(set(orders)) == 3 and all(sorted(order) == list(range(36)) for order in orders)


def test_a_large_val_is_sampled_while_training_and_answered_whole_by_the_best_model(train):
    metrics, folder = train("run.validation_questions=6", "run.max_epoch=2")
    assert [entry["questions"] for entry in log_of(folder, "validation")] == [6, 6, 6]
    assert (metrics["questions"], metrics["sample"]["questions"]) == (12, 6)
    scored, other = train("run.evaluate=true", f"model.checkpoint={folder}", train=None)
    assert metrics["accuracy"] == scored["accuracy"]
    answers = "result/val_vqa_result.json"
    assert (folder / answers).read_text() == (other / answers).read_text()


def test_training_images_get_a_cache_that_is_too_small_for_all(train, tmp_path, monkeypatch, caplog):
    def cached(name, *options, **splits):
        monkeypatch.setattr("lavis_hybridprompt.store.feature_cache.cache_folder", lambda: tmp_path / name)
        train(f"run.output_dir={name}", *options, **splits)
        return {path.name: path.stat().st_size for path in (tmp_path / name / "features").iterdir()}

    everything, validation = cached("all"), cached("val", "run.evaluate=true", train=None)
    assert (len(everything), len(validation)) == (16, 4)
    few = cached("few", f"run.cache_gb={8 * max(everything.values()) / 1e9}")
    assert len(few) >= 4 and few.keys() <= everything.keys() - validation.keys()
    assert f"holds {len(few)} of the 16 images" in caplog.text


def test_tensorboard_shows_each_step_once_though_some_were_taken_twice(train):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options, task = ["run.max_epoch=3", "run.tensorboard=true"], Scripted(10, 20, None, 30, 40)
    with pytest.raises(KeyboardInterrupt):
        train(*options, task=task)
    folder = train(*options, task=task)[1]
    board = events.EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in board.Scalars("validation/accuracy")] == list(
        enumerate([10, 20, 30, 40])
    )
    logged = [entry["losses"]["total"] for entry in log_of(folder, "train")]
    assert [e.value for e in board.Scalars("train/loss/total")] == pytest.approx(logged)


def test_tensorboard_is_asked_for_before_any_work(train, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match="pip install tensorboard"):
        train("run.tensorboard=true")
    assert not Path("out").exists()


def test_an_evaluation_scores_its_checkpoint_and_writes_none(train):
    trained, folder = train()
    saved = models(folder)
    metrics, other = train("run.evaluate=true", f"model.checkpoint={folder}", train=None)
    assert metrics["accuracy"] == trained["accuracy"]
    assert other != folder and not list(other.rglob("*.safetensors"))
    assert models(folder) == saved


def test_string_ids_and_a_byte_order_mark(train):
    rewrite("val.json", lambda number, row: {**row, "question_id": f"q-{number}"}, "utf-8-sig")
    answers = json.loads((train()[1] / "result" / "val_vqa_result.json").read_text())
    assert [row["question_id"] for row in answers] == [f"q-{number}" for number in range(12)]


def test_lavis_files_score_a_subset_of_the_questions_and_need_no_headers(train):
    rewrite("val.json", lambda n, row: {"image": row["image"], "question": row["question"], "question_id": n})
    references = [{"answer": "red", "answer_id": number} for number in range(10)]
    annotations = [{"question_id": n, "answer_type": "other", "answers": references} for n in range(99)]
    for name, content in [("list", ["red"]), ("q", {"questions": []}), ("a", {"annotations": annotations})]:
        Path(f"{name}.json").write_text(json.dumps(content))
    assert train(val=["val.json", "list.json", "q.json", "a.json"])[0]["accuracy"] == 100


@pytest.mark.parametrize(
    ("options", "splits", "message"),
    [
        ([], {"val": "empty.json"}, "empty.json"),
        ([], {"train": "empty.json"}, "empty.json"),
        ([], {"val": "unanswered.json"}, "unanswered.json"),
        ([], {"train": None}, "needs train"),
        ([], {"test": "absent.json"}, "absent.json"),
        (["run.lr_sched=linear_warmup_stpe_lr"], {}, "lr_sched"),
        (["run.resume_ckpt_path=x.pth"], {}, "resumes by itself"),
        (["model.arch=hybrid_promt"], {}, "did you mean 'hybrid_prompt'"),
        (["run.evaluate=true", "model.checkpoint=absent"], {}, "not a model folder"),
        (["model.checkpoint=http://localhost/model.pth"], {}, "not a model folder"),
    ],
)
def test_mistakes_stop_the_run_before_it_begins(train, options, splits, message):
    Path("empty.json").write_text("[]")
    shutil.copy("val.json", "unanswered.json")
    rewrite("unanswered.json", lambda _, row: {"image": row["image"], "question": row["question"]})
    with pytest.raises(InputError, match=message):
        train(*options, **splits)
    assert not Path("out").exists()
