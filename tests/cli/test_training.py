import csv
import json
import shutil
from importlib.util import find_spec

import pytest
from safetensors.torch import load_file

from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.api import extras, files
from lavis_hybridprompt.api.contenders import contender, share_options
from lavis_hybridprompt.training.data import TrainingData

pytest_plugins = ["user_fixtures"]

CLOSED = "datasets.coco_vqa.closed_answers=true"


def read(path):
    return json.loads(path.read_text())


def test_a_run_folder_holds_what_the_docs_say(blip_run):
    assert {"log.jsonl", "curves.png", "metrics.json", "report.html", "rows.json"} <= {
        path.name for path in blip_run.iterdir()
    }
    assert {"accuracy", "accuracy_before"} <= read(blip_run / "metrics.json").keys()
    for model in ("best", "last"):
        names = sorted(path.name for path in (blip_run / model).iterdir())
        assert names == ["answers.json", "config.json", "model.safetensors", "topics.json"]


def test_train_needs_only_a_file_and_never_replaces_a_model(hybridprompt, on_both, squares, tmp_path):
    train = [
        "train",
        squares / "train.json",
        "--shots",
        9,
        *on_both,
        CLOSED,
        "--seed",
    ]
    first = hybridprompt(*train, 1, "-o", tmp_path)
    for said in ("Held out", "train: 9 questions", "reachable"):
        assert said in first.err
    assert first.out.splitlines()[-1] == str(tmp_path / "best")
    weights = (tmp_path / "best/model.safetensors").read_bytes()

    assert hybridprompt(*train, 1, "-o", tmp_path).out == first.out
    assert "holds another run" in hybridprompt.refuses(*train, 2, "-o", tmp_path)
    assert "is not a run" in hybridprompt.refuses(*train, 1, "-o", tmp_path / "best")
    assert "is a file" in hybridprompt.refuses(*train, 1, "-o", tmp_path / "metrics.json")
    assert (tmp_path / "best/model.safetensors").read_bytes() == weights


def test_train_tells_what_it_made(hybridprompt, ensemble_run, on_both, squares):
    train = ["train", squares / "train.json", "--val", squares / "val.json", "-o", ensemble_run, *on_both]
    metrics, lines = hybridprompt.json(*train), hybridprompt(*train).out.splitlines()
    low, high = metrics["interval"]
    assert lines[0] == "Recipe: ensemble"
    assert lines[1].startswith(f"exact_match: {metrics['accuracy_before']:.1f} (")
    assert f"before training, {metrics['accuracy']:.1f} ({low:.1f} to {high:.1f}) after" in lines[1]
    assert lines[2] == f"Experts kept: {', '.join(metrics['kept'])}"
    assert lines[-2:] == [f"Report: {ensemble_run / 'report.html'}", str(ensemble_run / "best")]


def test_train_says_where_a_guess_would_do_as_well(hybridprompt, on_blip, squares, write_rows, tmp_path):
    train, val = (
        [row | {"answer": "yes"} for row in read(squares / name)] for name in ("train.json", "val.json")
    )
    data = [write_rows("t.json", train), "--val", write_rows("v.json", [*val[1:], val[0] | {"answer": "no"}])]
    quick = ["--images", squares, "--recipe", "projects/quick.yaml", *on_blip]
    said = hybridprompt("train", *data, *quick, "-o", tmp_path / "run").out
    assert "Recipe: quick" in said
    assert "does not beat always answering 'yes' (91.7)" in said


def test_a_topic_column_does_not_change_the_model(
    hybridprompt, ensemble_run, on_both, squares, write_rows, tmp_path
):
    rows = [{**row, "topic": row["question"][:2]} for row in read(squares / "val.json")]
    hybridprompt(
        "train", write_rows("rows.json", rows), "--images", squares, "-o", tmp_path / "run", *on_both
    )
    plain, topical = (read(run / "run.json")["model"] for run in (ensemble_run, tmp_path / "run"))
    assert plain == topical


def test_the_metric_the_encoding_and_a_recipes_data_settings(hybridprompt, on_blip, squares, tmp_path):
    lines = [f"{row['image']},{row['question']},grün" for row in read(squares / "val.json")]
    (tmp_path / "rows.csv").write_text("\n".join(["image,question,label", *lines]), encoding="cp1252")
    train = ["train", tmp_path / "rows.csv", "-o", tmp_path / "run", *on_blip, "model.experts=[probe]"]
    reading = ["--images", squares, "--column", "answer=label", "--metric", "anls"]
    assert "--encoding" in hybridprompt.refuses(*train, *reading)
    metrics = hybridprompt.json(*train, *reading, "--encoding", "cp1252")
    assert (metrics["metric"], read(tmp_path / "run/best/answers.json")) == ("anls", ["grün"])
    settings = ["encoding=cp1252", "columns.answer=label", f"build_info.images.storage={squares}"]
    assert (
        hybridprompt.json(*train, "run.metric=anls", *(f"datasets.coco_vqa.{s}" for s in settings)) == metrics
    )


def test_ten_answers_get_lavis_accuracy_where_lavis_is(hybridprompt, on_blip, squares, write_rows, tmp_path):
    data = write_rows("rows.json", [row | {"answer": ["yes"] * 10} for row in read(squares / "val.json")])
    quick = ["--images", squares, *on_blip, "model.experts=[probe]"]
    metrics = hybridprompt.json("train", data, *quick, "-o", tmp_path / "run")
    assert (metrics["metric"], metrics["accuracy"]) == ("vqa_accuracy", 100)
    assert metrics["lavis_accuracy"] == (100 if find_spec("lavis") else None)


def test_lavis_own_models_say_that_they_need_it(hybridprompt, squares, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    monkeypatch.setattr(extras, "load_plugin", extras.load_plugin.__wrapped__)
    data = [squares / "train.json", "--val", squares / "val.json", "-o", tmp_path / "out"]
    settings = ["model.arch=lavis", "model.name=albef_vqa", "model.weights=albef.pth"]
    assert "[lavis]" in hybridprompt.refuses("train", *data, *settings)
    assert "[lavis]" in hybridprompt.refuses("compare", *data, "--models", "albef_vqa=albef.pth")
    assert not any(tmp_path.iterdir())


def test_own_topics_and_a_recipes_settings(hybridprompt, on_blip, squares, tmp_path):
    (tmp_path / "topics.yaml").write_text("hue: [red, green, blue]\nside: [left, right]\n")
    own = ["--topics", tmp_path / "topics.yaml", "--recipe", "projects/vqav2/ablation_no_soft_prompts.yaml"]
    tiny = [*on_blip, "model.backbone=blip", "run.num_workers=0"]
    hybridprompt("train", squares / "val.json", "-o", tmp_path / "run", *own, *tiny)
    assert list(read(tmp_path / "run/best/topics.json")["samples"]) == ["hue", "side", "others"]
    assert read(tmp_path / "run/best/config.json")["model"]["soft_prompts"] is False


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["run.max_epochs=2"], "did you mean 'max_epoch'?"),
        (["val.json"], "not of the form key=value"),
        (["run.evaluate=true"], "hybridprompt evaluate"),
        (["datasets.coco_vqa.columns.answer=label"], "no 'label' column"),
        (["datasets.gqa.build_info.annotations.train.storage=a.json"], "is for train.py"),
        (["--shots", 0], "shots"),
        (["--shots", 999], "999 shots"),
        (["--seed", -1], "seed"),
        (["--topics", "absent.yaml"], "absent.yaml"),
        (["--answers", "absent.txt"], "absent.txt"),
        (["--recipe", "absent.yaml"], "absent.yaml"),
        (["--regions", "absent.tsv"], "absent.tsv"),
        (["--images", "absent"], "--images FOLDER"),
        (["--metric", "ansl"], "did you mean 'anls'?"),
        (["model.arch=hybrid_prompt", "model.backbone=blop"], "did you mean 'blip'?"),
    ],
)
def test_a_refused_run_leaves_nothing(hybridprompt, tiny_defaults, squares, tmp_path, words, expected):
    train = ["train", squares / "val.json", "-o", tmp_path / "run"]
    assert expected in hybridprompt.refuses(*train, *words)
    assert not (tmp_path / "run").exists()


def test_compare_reports_on_val(hybridprompt, on_both, squares, tmp_path):
    val = squares / "val.json"
    compare = ["compare", squares / "train.json", "--val", val, "-o", tmp_path, *on_both, "run.init_lr=1e-3"]
    rows = hybridprompt.json(*compare)
    assert [row["model"] for row in rows] == [
        "hybrid_prompt",
        "blip_vqa",
        "blip_vqa_untrained",
        "smolvlm",
        "smolvlm_untrained",
    ]
    assert rows == read(tmp_path / "comparison.json")
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    for row in rows:
        rescored = hybridprompt.json("evaluate", val, "--predictions", tmp_path / f"{row['model']}.json")
        assert rescored["accuracy"] == row["accuracy"]
    ours, baseline, untrained, smolvlm, _ = rows
    assert read(tmp_path / ours["folder"] / "run.json")["model"]["arch"] == "ensemble"
    assert ours["difference"] == pytest.approx(ours["accuracy"] - baseline["accuracy"])
    assert untrained["train_seconds"] == 0 < baseline["train_seconds"]
    for row in (ours, baseline, smolvlm):
        assert hybridprompt.json("evaluate", val, "--model", row["folder"])["accuracy"] == row["accuracy"]


def test_a_baseline_gets_its_best_rate_and_nothing_is_done_twice(
    hybridprompt, on_both, squares, tmp_path, monkeypatch
):
    calls = []
    for owner, name in [(files, "read_records"), (TrainingData, "prepare"), (Ensemble, "__init__")]:
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, name=name, real=real, **k: calls.append(name) or real(*a, **k)
        )
    val = squares / "val.json"
    compare = ["compare", squares / "train.json", "--val", val, "-o", tmp_path, *on_both, "--metric", "anls"]
    compare += [
        "--models",
        "smolvlm,smolvlm_untrained",
        "model.tiles=1",
        CLOSED,
    ]
    tuned, untrained = hybridprompt.json(*compare)
    runs = {path.name: read(path / "metrics.json") for path in (tmp_path / "runs/smolvlm").iterdir()}
    fell_back = sum(metrics["best_epoch"] == 0 for metrics in runs.values())
    assert calls == ["read_records"] * 2 + ["prepare"] + ["__init__"] * (4 + fell_back)
    assert runs.keys() == {"lr_0.0004", "lr_0.001", "lr_0.0025"}
    assert tuned["selection_accuracy"] == max(metrics["accuracy"] for metrics in runs.values())
    assert tuned["metric"] == untrained["metric"] == "anls"
    known = set(read(tmp_path / tuned["folder"] / "best/answers.json"))
    assert {row["answer"] for row in read(tmp_path / "smolvlm_untrained.json")} <= known
    answers = read(tmp_path / "smolvlm.json")
    hybridprompt(*compare)  # its runs are finished, so it loads the best one
    assert read(tmp_path / "smolvlm.json") == answers


def test_an_option_reaches_the_models_that_have_its_key():
    models = map(contender, ["hybrid_prompt", "blip_vqa=own", "smolvlm", "hybrid_prompt_template"])
    options = ["model.weights=b", "model.smolvlm_weights=s", "model.soft_prompts=false", "smolvlm:run.seed=1"]
    assert share_options(list(models), [*options, "run.max_epoch=2"]) == {
        "hybrid_prompt": ["model.weights=b", "model.smolvlm_weights=s", "run.max_epoch=2"],
        "blip_vqa": ["run.max_epoch=2"],
        "smolvlm": ["model.weights=s", "run.seed=1", "run.max_epoch=2"],
        "hybrid_prompt_template": ["model.weights=b", "model.soft_prompts=false", "run.max_epoch=2"],
    }


def test_the_quick_recipe_takes_no_steps_and_stores_only_the_probe(hybridprompt, on_blip, squares, tmp_path):
    data = [squares / "train.json", "--val", squares / "val.json", *on_blip]
    (row,) = hybridprompt.json("compare", *data, "--models", "hybrid_prompt_quick", "-o", tmp_path)
    run = tmp_path / row["folder"]
    assert "train" not in {json.loads(line)["event"] for line in (run / "log.jsonl").read_text().splitlines()}
    parts = {name.partition(".")[0] for name in load_file(run / "best/model.safetensors")}
    assert parts == {"probe", "domain", "weights", "calibration", "taught", "answers_checksum"}


def test_compare_tcf_on_a_test_split(hybridprompt, on_regions, squares, write_rows, tmp_path):
    val = read(squares / "val.json")
    splits = ["--val", write_rows("val.json", val[:9]), "--test", write_rows("test.json", val[9:])]
    models = ["--models", "tcf,tcf_adversarial", "tcf_adversarial:run.adversarial.epochs=1"]
    data = [squares / "train.json", "--images", squares, "--shots", 12, *splits]
    table = hybridprompt(
        "compare", *data, "-o", tmp_path / "out", *models, *on_regions, "run.init_lr=1e-3"
    ).out
    assert table == (tmp_path / "out/comparison.md").read_text()
    rows = read(tmp_path / "out/comparison.json")
    assert [(row["model"], row["questions"]) for row in rows] == [("tcf", 3), ("tcf_adversarial", 3)]
    plain, adversarial = (read(tmp_path / row["folder"] / "metrics.json") for row in rows)
    assert plain["questions"] == 9
    assert adversarial["steps"] == 2 * plain["steps"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--models", "hybridprompt"], "did you mean 'hybrid_prompt'?"),
        (["--models", "albef_vqa"], "albef_vqa=FILE"),
        (["--models", "tcf,tcf"], "only once"),
        (["model.tnue=all"], "did you mean 'tune'?"),
        (["--models", "hybrid_prompt,smolvlm=/absent"], "/absent"),
        (["tcf:run.max_epoch=1"], "not among"),
        (["blip_vqa:run.max_epochs=1"], "did you mean 'max_epoch'?"),
    ],
)
def test_compare_refuses_before_any_model_trains(hybridprompt, on_both, squares, tmp_path, words, expected):
    data = [squares / "train.json", "--val", squares / "val.json"]
    assert expected in hybridprompt.refuses("compare", *data, "-o", tmp_path, *on_both, *words)
    assert not any(tmp_path.iterdir())


def test_a_name_that_lavis_lacks_is_refused_before_any_model_trains(hybridprompt, on_blip, squares, tmp_path):
    pytest.importorskip("lavis")
    weights = on_blip[0].partition("=")[2]
    data = [squares / "train.json", "--val", squares / "val.json", "-o", tmp_path, *on_blip]
    message = hybridprompt.refuses("compare", *data, "--models", f"blip_vqa,albef_vqq={weights}")
    assert "did you mean 'albef_vqa'?" in message
    assert not (tmp_path / "runs/blip_vqa").exists()


def test_ablate(hybridprompt, on_blip, squares, tmp_path):
    data = [squares / "train.json", "--val", squares / "val.json", "--shots", 6]
    rows = hybridprompt.json("ablate", *data, *on_blip, "--lengths", 2, "-o", tmp_path)
    settings = {row["model"]: read(tmp_path / row["folder"] / "best/config.json")["model"] for row in rows}
    complete, plain = settings.pop("complete"), settings.pop("no_template")
    assert {key for key in plain.keys() & complete.keys() if plain[key] != complete[key]} == {"arch"}
    assert (plain["arch"], plain["label_smoothing"], plain["strip_punctuation"]) == ("blip_vqa", 0, False)
    assert len({read(tmp_path / row["folder"] / "metrics.json")["steps"] for row in rows}) == 1
    changes = {name: {k: v for k, v in own.items() if v != complete[k]} for name, own in settings.items()}
    assert changes.pop("soft_length_2") == {"soft_prompt_length": 2}
    assert len(changes) == 5
    assert changes == {name: {name.removeprefix("no_"): False} for name in changes}


@pytest.fixture(params=["raw", "spreadsheet"])
def vqa_rad(request, real_data, tmp_path):
    """The published files, or as a European spreadsheet saves them. Only a few test rows keep it quick."""
    raw = real_data / "vqa_rad/raw"
    splits = {"train": read(raw / "trainset.json")[:60], "val": read(raw / "testset.json")[:12]}
    if request.param == "raw":
        (tmp_path / "val.json").write_text(json.dumps(splits["val"]))
        return shutil.copy(raw / "trainset.json", tmp_path), tmp_path / "val.json"
    for name, rows in splits.items():
        with (tmp_path / f"{name}.csv").open("w", encoding="utf-8-sig", newline="") as file:
            header = [column.replace("_", " ").title() for column in rows[0]]
            cells = ([row[column] for column in rows[0]] for row in rows)
            csv.writer(file, delimiter=";").writerows(
                [["VQA-RAD", ""], [], header, *cells, [""] * len(header)]
            )
    return tmp_path / "train.csv", tmp_path / "val.csv"


def test_vqa_rad_becomes_a_model_a_comparison_and_a_page(hybridprompt, on_both, real_data, vqa_rad, tmp_path):
    images, (train, val) = real_data / "vqa_rad/images", vqa_rad
    data = [train, "--val", val, "--images", images, "--shots", 16, *on_both, "run.init_lr=1e-3"]
    data += ["--column", "question_id=qid"]
    topics = ["--topics", "configs/topics_radiology.yaml"]
    metrics = hybridprompt.json("train", *data, *topics, "-o", tmp_path / "run")
    assert metrics["by_type"].keys() == {"CLOSED", "OPEN"}
    models = ["--models", "hybrid_prompt,blip_vqa_untrained"]
    assert len(hybridprompt.json("compare", *data, *models, "-o", tmp_path / "out")) == 2
    assert read(tmp_path / "out/hybrid_prompt.json")[0]["question_id"] == 11
    page = ["-o", tmp_path / "page.html", "--model", tmp_path / "run"]
    hybridprompt("explain", images / "synpic42202.jpg", "Is this an axial plane?", *page)
    assert "axial plane" in (tmp_path / "page.html").read_text()
