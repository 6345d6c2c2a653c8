"""The commands and Python snippets of the manual, as written, on tiny weights."""

import json
import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from lavis_hybridprompt.backbones.images import Preprocessing
from lavis_hybridprompt.data import sample
from lavis_hybridprompt.training.recipe import Recipe

pytest_plugins = ["user_fixtures"]

DOCS = Path(__file__).parents[2] / "docs"
QUICK = ["run.max_epoch=1", "run.init_lr=1e-3", "model.region_width=32"]


@pytest.fixture
def follow(hybridprompt, train_py, tiny_defaults, squares, picture, tmp_path, monkeypatch):
    """Runs a page in a folder that holds the files it speaks of."""
    monkeypatch.chdir(tmp_path)
    read = Recipe.read
    monkeypatch.setattr(
        Recipe, "read", lambda path, options, *rest, **named: read(path, [*QUICK, *options], *rest, **named)
    )
    Path("data").mkdir()
    Path("photos").mkdir()
    rows = json.loads((squares / "val.json").read_text())
    for name, part in {"train": rows[:6], "val": rows[6:9], "test": rows[9:]}.items():
        lines = ["image,question,answer"]
        for row in part:
            lines.append(f"{Path(shutil.copy(squares / row['image'], 'photos')).absolute()},")
            lines[-1] += f"{row['question']},{row['answer']}"
        for folder in (tmp_path, tmp_path / "data"):
            (folder / f"{name}.csv").write_text("\n".join(lines))
    shutil.copy(picture, "photo.png")
    Path("answers.txt").write_text("cat\nfire hydrant\n")

    def serve(words):
        """Everything but waiting for requests."""
        if find_spec("fastapi"):
            idle = SimpleNamespace(run=lambda sockets: None)
            monkeypatch.setattr("lavis_hybridprompt.server.listening.server_for", lambda app: idle)
            assert "Serving at" in hybridprompt("serve", *words, "--port", 0).err

    def shrink_the_zoos_images():
        from lavis_hybridprompt.plugin.processors import ImageProcessor

        monkeypatch.setattr(ImageProcessor, "from_config", lambda cfg: ImageProcessor(Preprocessing(32)))

    def follow(page):
        names = {}
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
            if language == "python":
                if re.search(r"^(from|import) lavis\b", code, re.MULTILINE):
                    if not find_spec("lavis"):
                        continue
                    shrink_the_zoos_images()
                exec(code, names)
                continue
            for words in filter(None, map(shlex.split, code.splitlines())):
                if words[:2] == ["hybridprompt", "serve"]:
                    serve(words[2:])
                elif words[0] == "hybridprompt":
                    hybridprompt(*words[1:])
                else:
                    assert words[0] == "python"  # with or without the launcher
                    train_py(*words[words.index("train.py") + 1 :])

    return follow


def test_own_data(follow):
    follow("own-data.md")
    assert len(json.loads(Path("voted.json").read_text())) == 3
    assert Path("second.html").exists()
    assert Path("runs/second/best").is_dir()


def test_evaluation(follow, hybridprompt, blip_run):
    shutil.copytree(blip_run, "runs/first")
    hybridprompt("predict", "test.csv", "-o", "answers.csv", "--model", "runs/first")
    rows = [{"question_id": number, "text": "red"} for number in (1, 2, 3)]
    Path("llava.jsonl").write_text("\n".join(map(json.dumps, rows)))
    follow("evaluation.md")
    assert "Untrained model" in Path("page.html").read_text()


def test_lavis(follow, blip_run):
    pytest.importorskip("lavis")
    shutil.copytree(blip_run, "runs/first")
    follow("lavis.md")
    assert json.loads(Path("own_model/answers.json").read_text()) == ["red", "blue", "yes", "no"]


def test_region_files(follow):
    follow("region-files.md")
    assert Path("runs/tcf/best").is_dir()


@pytest.mark.parametrize("page", ["configuration.md", "runs.md"])
def test_pages_on_recipes(follow, page, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sample, "_SCENES", {"train": 3, "val": 1})
    follow(page)
    assert list(Path("output/hybridprompt").glob("*/best"))
    assert Path("runs/first/best").is_dir()


def test_readme(follow):
    follow("../README.md")
    assert len(Path("answers.csv").read_text().splitlines()) == 1 + 3
    assert Path("comparison/comparison.png").exists()
    assert Path("page.html").exists()
