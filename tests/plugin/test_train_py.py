"""Our train.py and LAVIS's own, with our recipes and its own, and our runner and its own."""

import json
import socket
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from lavis import tasks
from lavis.common import optims  # noqa: F401
from lavis.common.config import Config
from lavis.common.dist_utils import init_distributed_mode
from lavis.common.registry import registry
from lavis.common.utils import get_abs_path, now
from lavis.datasets.builders.base_dataset_builder import BaseDatasetBuilder
from lavis.models import load_model
from lavis.runners import runner_base
from omegaconf import OmegaConf
from runs import models
from vqa_layouts import LISTED, write_lavis_cache, write_vqav2

from lavis_hybridprompt import load
from lavis_hybridprompt.cli import launcher
from lavis_hybridprompt.data import sample
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.training.recipe import Recipe
from lavis_hybridprompt.training.stock_recipes import STOCK_FILES, stock_build_info

pytest_plugins = ["user_fixtures"]

ROOT = Path(__file__).parents[2]
RECIPES = sorted(ROOT.glob("projects/**/*.yaml"))
SHORT = ["run.max_epoch=1", "run.max_steps=2", "run.batch_size_train=4", "model.precision=float32"]
STOCK = ["train/vqav2_ft", "train/okvqa_ft", "train/aokvqa_ft"]
STOCK += ["eval/vqav2_eval", "eval/okvqa_eval", "eval/aokvqa_eval"]


@pytest.fixture(autouse=True)
def workplace(squares, tiny_defaults, tmp_path, monkeypatch):
    """All data is small and local, and LAVIS's registry ends as it began."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VQAV2_DIR", str(write_vqav2(squares, tmp_path / "vqav2")))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sample, "_SCENES", {"train": 3, "val": 1})
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: pytest.fail(f"looked up {address}"))
    cache = {"cache_root": str(write_lavis_cache(squares, tmp_path / "lavis"))}
    monkeypatch.setitem(registry.mapping, "paths", registry.mapping["paths"] | cache)
    monkeypatch.setitem(registry.mapping, "state", dict(registry.mapping["state"]))


def lavis_train_py(recipe, *options):
    """What LAVIS's train.py does, which its wheel lacks. Returns the runner and what `train` returned."""
    for name in ("output_dir", "result_dir"):  # as in a new process
        registry.mapping["paths"].pop(name, None)
    cfg = Config(Namespace(cfg_path=str(recipe), options=list(options)))
    init_distributed_mode(cfg.run_cfg)
    torch.manual_seed(cfg.run_cfg.seed)
    cfg.pretty_print()
    task = tasks.setup_task(cfg)
    datasets = task.build_datasets(cfg)
    model = task.build_model(cfg)
    kind = registry.get_runner_class(cfg.run_cfg.get("runner", "runner_base"))
    runner = kind(cfg=cfg, job_id=now(), task=task, model=model, datasets=datasets)
    return runner, runner.train()


def launch(train_py, recipe, *options):
    result = train_py("--cfg-path", recipe, "--options", *options)
    return json.loads(result.out), result.err


def stock_recipe(name, **model):
    """One of LAVIS's, with another `arch` and `model_type`."""
    recipe = OmegaConf.load(get_abs_path(f"projects/blip/{name}.yaml"))
    recipe.model.update({"arch": "hybrid_prompt", "model_type": "base", "image_size": 32, **model})
    OmegaConf.save(recipe, "stock.yaml")
    return Path("stock.yaml")


@pytest.mark.parametrize("name", ["hybridprompt", "ensemble"])
def test_all_three_routes_end_with_the_same_weights(name, train_py, monkeypatch):
    recipe, passes, forward = ROOT / f"projects/{name}.yaml", [], PluginModel.forward
    monkeypatch.setattr(PluginModel, "forward", lambda *both: passes.append(1) or forward(*both))
    ours = launch(train_py, recipe, *SHORT, "run.output_dir=ours")[0]
    runner, theirs = lavis_train_py(recipe, *SHORT, "run.output_dir=theirs")
    through_lavis = len(passes)
    monkeypatch.setattr(launcher, "find_spec", lambda _: None)
    plain = launch(train_py, recipe, *SHORT, "run.output_dir=plain")[0]
    assert len(passes) == through_lavis >= 4
    weights = [models(Path(metrics["folder"])) for metrics in (ours, theirs, plain)]
    assert len(weights[0]) == 2 and weights[0] == weights[1] == weights[2]
    best = load(theirs["folder"]).model.trained_state()
    torch.testing.assert_close(runner.model.core.trained_state(), best, atol=0, rtol=0)
    assert runner.evaluate()["accuracy"] == ours["accuracy"]


def test_the_builder_gets_the_real_paths_and_its_data_sets_give_lavis_batches(monkeypatch):
    seen, build = [], BaseDatasetBuilder.build
    monkeypatch.setattr(BaseDatasetBuilder, "build", lambda self: seen.append(self.config) or build(self))
    runner, metrics = lavis_train_py(ROOT / "projects/vqav2/hybridprompt.yaml", *SHORT)
    paths = [path for c in seen for split in c.build_info.annotations.values() for path in split.storage]
    assert len(paths) == 3 and all(Path(path).is_file() for path in paths)
    assert 0 <= metrics["lavis_accuracy"] <= 100
    train = runner.datasets["coco_vqa"]["train"]
    batch = train.collater([train[0], train[1]])
    assert batch["weight"].tolist() == pytest.approx([0.9, 0.1] * 2)
    assert runner.task.train_step(runner.model, batch).isfinite()


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_lavis_config_takes_each_shipped_recipe(recipe):
    cfg = Config(Namespace(cfg_path=str(recipe), options=None))
    cfg.pretty_print()
    assert (cfg.run_cfg.runner, cfg.run_cfg.dist_url, cfg.run_cfg.seed) == ("hybrid_runner", "env://", 42)
    read = tasks.setup_task(cfg).config.recipe
    assert read == Recipe.read(recipe) and not read.replaced and read.data.files


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_recipe_ports_by_its_model_section(name, train_py, monkeypatch, tmp_path):
    recipe, short = stock_recipe(name, precision="float32"), ["run.max_steps=1"]
    metrics, log = launch(train_py, recipe, *short)
    (line,) = [line for line in log.splitlines() if "Replaced" in line]
    assert "run.num_beams" in line and "vis_processor" in line
    scored = metrics["test"] if "okvqa" in name and "aok" not in name else metrics
    assert scored["metric"] == "vqa_accuracy"
    assert ("lavis_accuracy" in scored) == ("aok" not in name)
    if name != "eval/vqav2_eval":
        answers = json.loads(Path(metrics["test"]["predictions"]).read_text())
        assert answers[0]["question_id"] == 1000 and {row["answer"] for row in answers} <= set(LISTED)
    monkeypatch.setattr(launcher, "find_spec", lambda _: None)
    assert launch(train_py, recipe, *short, f"cache_root={tmp_path}/lavis")[0] == metrics


@pytest.mark.parametrize(("name", "kind"), [(n, k) for n, (*_, kinds) in STOCK_FILES.items() for k in kinds])
def test_the_default_files_without_lavis_are_its_own(name, kind):
    ours, theirs = stock_build_info(name, kind), RecipeConfig._default_build_info(name, kind)
    listed = {
        split: {"storage": files["storage"] if isinstance(files["storage"], list) else [files["storage"]]}
        for split, files in theirs["annotations"].items()
    }
    assert ours == {"annotations": listed, "images": theirs["images"]}


def test_our_runner_takes_over_from_a_stock_task(stock_runner_on_cpu):
    metrics = lavis_train_py(stock_recipe("train/okvqa_ft"), "run.runner=hybrid_runner", "run.max_steps=1")[1]
    assert metrics["steps"] >= 1 and metrics["test"]["questions"] == 9


def test_a_lavis_that_does_not_load_is_done_without(train_py, monkeypatch):
    monkeypatch.setitem(sys.modules, "lavis_hybridprompt.plugin", None)
    monkeypatch.setattr(launcher, "load_plugin", launcher.load_plugin.__wrapped__)
    metrics, log = launch(train_py, ROOT / "projects/hybridprompt.yaml", *SHORT)
    assert "installed but cannot be imported" in log and metrics["steps"] == 2


# LAVIS's own runner


@pytest.fixture
def stock_runner_on_cpu(monkeypatch):
    """Wherever LAVIS assumes CUDA or a launcher."""
    monkeypatch.setattr(runner_base, "PrefetchLoader", lambda loader: loader)
    monkeypatch.setattr(runner_base.RunnerBase, "model", property(lambda self: self._model))
    monkeypatch.setattr("lavis.tasks.base_task.prepare_sample", lambda samples, **_: samples)
    monkeypatch.setattr("lavis.datasets.datasets.dataloader_utils.time.sleep", lambda _: None)
    monkeypatch.setattr(BaseDatasetBuilder, "_download_data", lambda _: None)
    monkeypatch.setattr(dist, "barrier", lambda: None)


def under_stock_runner(arch, *options, folder="out"):
    recipe = stock_recipe("train/vqav2_ft", arch=arch, precision="float32")
    config = OmegaConf.load(recipe)
    del config.model["image_size"]
    image = {"name": "hybrid_detector_image"} if arch == "tcf" else {"name": "hybrid_image", "image_size": 32}
    config.model.region_width = 32
    for dataset in config.datasets.values():
        dataset.vis_processor = {"train": image, "eval": image}
    config.run.update(device="cpu", num_workers=0, max_epoch=2, batch_size_train=12, init_lr=1e-3)
    config.run.update(lr_sched="hybrid_warmup_cosine", output_dir=str(Path(folder).absolute()))
    OmegaConf.save(config, recipe)
    return lavis_train_py(recipe, *options)[0]


@pytest.mark.parametrize(
    ("arch", "task"), [("hybrid_prompt", "vqa"), ("tcf", "vqa"), ("hybrid_prompt", "hybrid_vqa")]
)
def test_the_stock_runner_trains_validates_and_saves_what_loads(arch, task, stock_runner_on_cpu, picture):
    options = [f"run.task={task}", "run.valid_splits=[val]", "run.init_lr=1e-2"]
    runner = under_stock_runner(arch, *options)
    entries = [json.loads(line) for line in (runner.output_dir / "log.txt").read_text().splitlines()[-2:]]
    assert float(entries[0]["train_loss"]) > 0 and entries[1]["val_agg_metrics"] > 0
    assert len(json.loads((runner.result_dir / "test_vqa_result.json").read_text())) == 6
    moments = runner.optimizer.state
    trained = [
        name for name, p in runner.model.named_parameters() if p in moments and moments[p]["exp_avg"].any()
    ]
    assert arch == "tcf" or all(
        any(f".{head}." in name for name in trained) for head in ("amc", "afv", "atc")
    )

    loaded = load_model(arch, "base", is_eval=True, checkpoint=str(runner.output_dir / "checkpoint_best.pth"))
    torch.testing.assert_close(loaded.state_dict(), runner.model.state_dict(), atol=0, rtol=0)
    assert loaded.core.vocabulary == runner.model.core.vocabulary
    samples = {"image": loaded.vis_processor(picture)[None], "text_input": ["What color is the square?"]}
    loaded.save_checkpoint("model")
    answer = load("model").ask(picture, samples["text_input"][0])[0].answer
    assert loaded.predict_answers(samples) == runner.model.predict_answers(samples) == [answer]


def test_the_stock_runner_resumes_from_its_checkpoint(stock_runner_on_cpu):
    whole = under_stock_runner("hybrid_prompt")
    first, last = (whole.output_dir / f"checkpoint_{epoch}.pth" for epoch in (0, 1))
    resumed = under_stock_runner("hybrid_prompt", f"run.resume_ckpt_path={first}", folder="resumed")
    assert [path.name for path in resumed.output_dir.glob("*.pth")] == [last.name]
    groups = [runner.optimizer.param_groups[0] for runner in (whole, resumed)]
    assert groups[0]["lr"] == groups[1]["lr"] < 1e-3
    assert not any("vision" in name for name in torch.load(last, weights_only=True)["model"])
    options = ["run.evaluate=true", f"model.checkpoint={last}"]
    scored = under_stock_runner("hybrid_prompt", *options, folder="scored")
    results = [(runner.result_dir / "test_vqa_result.json").read_text() for runner in (whole, scored)]
    assert results[0] == results[1]


def test_the_scheduler_takes_lavis_keywords():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    keywords = {"max_epoch": 4, "min_lr": 0.0, "init_lr": 1.0, "decay_rate": None, "warmup_start_lr": -1}
    scheduler = registry.get_lr_scheduler_class("hybrid_warmup_cosine")(
        optimizer=optimizer, warmup_steps=4, **keywords
    )
    rates = []
    for step in range(8):
        scheduler.step(cur_epoch=step // 2, cur_step=step % 2)
        rates.append(optimizer.param_groups[0]["lr"])
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)
