"""Every shipped recipe, through the launcher's command line, on tiny weights."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from vqa_layouts import write_lavis_cache, write_vqav2

from lavis_hybridprompt.data import sample

pytest_plugins = ["user_fixtures"]

ROOT = Path(__file__).parents[1]
ON_SAMPLE, ON_VQAV2 = (sorted((ROOT / folder).glob("*.yaml")) for folder in ("projects", "projects/vqav2"))
SHORT = ["run.max_epoch=2", "run.max_steps=2", "run.batch_size_train=4", "run.num_workers=0"]
TINY = ["model.region_width=32", "model.precision=float32"]
SPLITS = "datasets.coco_vqa.build_info.annotations"


@pytest.fixture(autouse=True)
def vqav2(squares, tiny_defaults, tmp_path, monkeypatch):
    """The squares in the official layout, where the recipes look for VQA v2."""
    folder = write_vqav2(squares, tmp_path / "vqav2")
    monkeypatch.setenv("VQAV2_DIR", str(folder))
    monkeypatch.chdir(tmp_path)
    return folder


def launch(train_py, recipe, *options):
    result = train_py("--cfg-path", recipe, "--options", *options)
    return json.loads(result.out), result.err


def short(recipe):
    return [*SHORT, *TINY, *(["run.adversarial.epochs=1"] if "tcf" in recipe.name else [])]


@pytest.mark.parametrize("recipe", ON_SAMPLE, ids=lambda path: path.stem)
def test_a_sample_recipe_runs_and_says_so_first(train_py, recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sample, "_SCENES", {"train": 3, "val": 1})
    metrics, log = launch(train_py, recipe, *short(recipe))
    assert "built-in sample" in log.splitlines()[0]
    folder = Path(metrics["folder"])
    assert folder.is_relative_to(tmp_path / "output")
    assert json.loads((folder / "metrics.json").read_text())["accuracy"] == metrics["accuracy"]
    assert metrics["recipe"] == recipe.stem
    assert metrics["steps"] >= (1 if recipe.stem == "quick" else 2)


@pytest.mark.parametrize("recipe", ON_VQAV2, ids=lambda path: path.stem)
def test_a_vqav2_recipe_runs(train_py, recipe):
    metrics, log = launch(train_py, recipe, *short(recipe))
    assert "train: 9 questions" in log
    assert (metrics["metric"], metrics["questions"]) == ("vqa_accuracy", 9)
    assert metrics["steps"] >= 2
    assert 0 <= metrics["lavis_accuracy"] <= 100 if find_spec("lavis") else "lavis_accuracy" not in metrics
    for_evalai = json.loads(Path(metrics["test"]["predictions"]).read_text())
    assert [list(row) for row in for_evalai] == [["question_id", "answer"]] * 6
    assert metrics.get("seen", False) == (recipe.stem in ("hybridprompt", "blip_vqa"))


@pytest.mark.parametrize("recipe", ON_VQAV2, ids=lambda path: path.stem)
def test_without_the_data_a_recipe_says_what_to_do(train_py, recipe, monkeypatch, tmp_path):
    monkeypatch.delenv("VQAV2_DIR")
    assert "hybridprompt download vqav2" in train_py.refuses("--cfg-path", recipe)
    assert not (tmp_path / "output").exists()


def test_the_test_split_can_be_downloaded_later(train_py, vqav2):
    recipe, questions = (
        ROOT / "projects/vqav2/hybridprompt.yaml",
        next(vqav2.glob("*test2015_questions.json")),
    )
    away = questions.rename(questions.with_name("away"))
    metrics, log = launch(train_py, recipe, *SHORT, *TINY)
    assert "test" not in metrics and "The test split is left out" in log
    away.rename(questions)
    later = launch(train_py, recipe, "run.evaluate=true", f"model.checkpoint={metrics['folder']}")[0]
    assert len(json.loads(Path(later["test"]["predictions"]).read_text())) == 6


def test_several_data_sets_train_together_and_each_has_its_own_metric(train_py, squares, tmp_path):
    write_lavis_cache(squares, tmp_path / "lavis")
    (tmp_path / "all.yaml").write_text(
        "cache_root: lavis\ndatasets: {vg_vqa: , gqa: {type: balanced_val}, aok_vqa: , ok_vqa: }"
    )
    metrics, log = launch(train_py, "all.yaml", *SHORT, *TINY)
    scored = {"aok_vqa": metrics, "gqa": metrics["gqa_val"], "ok_vqa": metrics["ok_vqa_test"]}
    assert [report["metric"] for report in scored.values()] == ["vqa_accuracy", "exact_match", "vqa_accuracy"]
    assert "answer lists by open answers" in log
    written = {
        path.name.removesuffix("_vqa_result.json") for path in Path(metrics["folder"]).rglob("*_result.json")
    }
    assert written == {"val", "test", "gqa_val", "gqa_test", "ok_vqa_test"}


def test_a_lost_annotation_file_is_named(train_py, vqav2):
    (vqav2 / "v2_mscoco_train2014_annotations.json").unlink()
    assert "annotation file" in train_py.refuses("--cfg-path", ROOT / "projects/vqav2/hybridprompt.yaml")


@pytest.fixture
def own_recipe(squares, tmp_path):
    """As configs/my_data.yaml tells users to make one."""
    shutil.copytree(squares, tmp_path / "data/images")
    for name in ("train", "val"):
        rows = json.loads((squares / f"{name}.json").read_text())
        lines = ["image,question,answer", *(",".join(row.values()) for row in rows)]
        (tmp_path / f"data/{name}.csv").write_text("\n".join(lines))
    (tmp_path / "own.yaml").write_text("extends: configs/my_data.yaml\n")
    return tmp_path / "own.yaml"


def test_evaluating_loads_the_checkpoint_reads_files_in_place_and_saves_no_model(
    train_py, own_recipe, blip_run
):
    evaluate = ["run.evaluate=true", f"model.checkpoint={blip_run}"]
    metrics, _ = launch(train_py, own_recipe, *evaluate)
    assert metrics["accuracy"] == json.loads((blip_run / "metrics.json").read_text())["accuracy"]
    assert not list(Path(metrics["folder"]).rglob("*.safetensors"))
    val = own_recipe.parent / "data/val.csv"
    val.write_text("\n".join(val.read_text().splitlines()[:4]))
    assert launch(train_py, own_recipe, *evaluate)[0]["questions"] == 3


def test_validation_rows_are_never_trained_on(train_py, own_recipe):
    _, log = launch(train_py, own_recipe, *SHORT, f"{SPLITS}.train.storage=[data/train.csv,data/val.csv]")
    assert "Left out 12 training rows" in log
    assert "train: 36 questions" in log


def test_lavis_positional_answer_lists_must_exist_and_agree(train_py, own_recipe):
    options = ["--cfg-path", own_recipe, "--options", f"{SPLITS}.val.storage=[data/val.csv,a.json]"]
    assert "a.json: no such file" in train_py.refuses(*options)
    assert "one answer list" in train_py.refuses(*options, f"{SPLITS}.test.storage=[data/val.csv,b.json]")
