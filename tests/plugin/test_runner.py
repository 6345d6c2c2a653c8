"""Ordinary input on which LAVIS's own runner loses work or crashes. Kills and ranks are in tests/faults."""

import json
import shutil
import socket
from pathlib import Path

import pytest
from lavis.common.registry import registry
from lavis.models import model_zoo
from runs import models
from safetensors.torch import load_file

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.plugin.launch import run_recipe
from lavis_hybridprompt.plugin.task import HybridVQATask
from lavis_hybridprompt.training.recipe import Recipe


@pytest.fixture
def train(squares, tiny_blip, tmp_path, monkeypatch):
    """Runs a recipe with only relative paths, on the CPU, with no launcher and no network."""
    monkeypatch.chdir(shutil.copytree(squares, tmp_path / "work"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: pytest.fail(f"looked up {address}"))

    def train(*options, **splits):
        files = {"train": "train.json", "val": "val.json", **splits}
        annotations = {split: {"storage": name} for split, name in files.items() if name}
        recipe = {
            "model": {"weights": str(tiny_blip), "precision": "float32", "tune": "adapters"},
            "datasets": {"coco_vqa": {"build_info": {"annotations": annotations}}},
            "run": {"device": "cpu", "output_dir": "out", "max_epoch": 1, "batch_size_train": 64},
        }
        metrics = run_recipe(Recipe.read(None, options, recipe))
        return metrics, Path(metrics["folder"])

    return train


def rewrite(name, change, encoding="utf-8"):
    rows = json.loads(Path(name).read_text())
    Path(name).write_text(json.dumps([change(n, row) for n, row in enumerate(rows)]), encoding=encoding)


def test_data_smaller_than_a_batch_trains_under_the_working_directory(train):
    metrics, folder = train()
    assert folder.parent == Path.cwd() / "out" and metrics["steps"] == 1
    assert {path.name for path in folder.glob("[!.]*")} == {
        *(
            "best",
            "last",
            "result",
            "curves.png",
            "log.jsonl",
            "metrics.json",
            "resume.safetensors",
            "run.json",
        )
    }
    assert not any("vision" in name for name in load_file(folder / "best" / "model.safetensors"))


def test_runs_in_one_process_share_a_folder_only_if_they_are_the_same(train):
    (first, folder), (_, other) = train(), train("run.seed=1")
    assert folder != other and Path(registry.get_path("output_dir")) == other
    assert train("run.batch_size_train=32", "run.accum_grad_iters=2", "run.log_freq=3")[0] == first


def test_a_score_of_0_is_saved_and_then_tested(train):
    rewrite("val.json", lambda _, row: {**row, "answer": "never given"})
    metrics, folder = train(test="val.json")
    assert metrics["accuracy"] == metrics["test"]["accuracy"] == 0
    assert models(folder).keys() == {"best/model.safetensors", "last/model.safetensors"}


def test_the_best_epoch_outlives_worse_ones_and_a_resume_and_answers_the_test(train, monkeypatch):
    scores, scored, original = iter([10, 20, 50, None, 30, 50, 0]), [], HybridVQATask.after_evaluation
    evaluation = HybridVQATask.evaluation

    def scripted(self, *args, **options):
        if (score := next(scores)) is None:
            raise KeyboardInterrupt
        return {**original(self, *args, **options), "accuracy": score}

    def recording(self, model, loader):
        answers = evaluation(self, model, loader)
        scored.append({name: tensor.clone() for name, tensor in model.core.trained_state().items()})
        return answers

    monkeypatch.setattr(HybridVQATask, "after_evaluation", scripted)
    monkeypatch.setattr(HybridVQATask, "evaluation", recording)
    with pytest.raises(KeyboardInterrupt):
        train("run.max_epoch=4", test="val.json")
    metrics, folder = train("run.max_epoch=4", test="val.json")
    assert (metrics["accuracy_before"], metrics["accuracy"], metrics["best_epoch"]) == (10, 50, 2)
    best, last = (load_file(folder / name / "model.safetensors") for name in ("best", "last"))
    for saved, state in [(best, scored[2]), (last, scored[5]), (best, scored[6])]:
        assert all(saved[name].equal(tensor) for name, tensor in state.items())


def test_each_epoch_and_seed_has_its_own_order_of_all_the_rows(train, monkeypatch):
    orders, original = [], HybridVQATask.train_step

    def recording(self, model, samples):
        orders.append(tuple(samples["instance_id"]))
        return original(self, model, samples)

    monkeypatch.setattr(HybridVQATask, "train_step", recording)
    train("run.max_epoch=2", "run.validate_every=2")
    train("run.seed=1")
    assert len(set(orders)) == 3 and all(sorted(order) == list(range(36)) for order in orders)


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
        (["run.lr_sched=linear_warmup_step_lr"], {}, "lr_sched"),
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


def test_the_zoo_lists_our_models():
    assert {"hybrid_prompt", "tcf"} <= dict(model_zoo).keys()
