"""The one training path: from a recipe through LAVIS's task and runner."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from lavis.common.dist_utils import get_rank, is_main_process
from lavis.common.registry import registry

from lavis_hybridprompt.data.sample import draw_sample, sample_location
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.distributed import from_main, gather, process_group
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.plugin.task import HybridVQATask
from lavis_hybridprompt.store.run_folder import Entry, Identity, RunFolder, job_id
from lavis_hybridprompt.training.few_shot import with_few_shot_defaults
from lavis_hybridprompt.training.recipe import Recipe

logger = logging.getLogger(__name__)


def prepare(recipe: Recipe, device: torch.device) -> tuple[HybridVQATask, PluginModel, RecipeConfig]:
    config = RecipeConfig(recipe, device)
    task = registry.get_task_class(recipe.run.task).setup_task(config)
    task.build_datasets(config)
    train = task.data.splits.get("train", ())
    own_topics = bool(recipe.data.topics) or any(record.topic for record in train)
    config = RecipeConfig(with_few_shot_defaults(recipe, len(train), own_topics=own_topics), device)
    return task, task.build_model(config), config


def run_recipe(recipe: Recipe, folder: Path | None = None, *, score_test: bool = True) -> Entry:
    """The run's metrics and its `folder`.

    By default the folder lies under `run.output_dir` and is named after the settings and the data,
    so the same command resumes and no other can touch it.
    """
    with process_group(recipe.run) as device:
        if not is_main_process():
            logging.getLogger("lavis_hybridprompt").setLevel(logging.ERROR)
        if any(sample_location() in paths[0].parents for paths in recipe.data.files.values()):
            logger.info("Using the built-in sample: generated scenes, not real VQA data.")
            draw_sample()
        if folder and from_main(RunFolder(folder).predates_few_shot_defaults):
            recipe = replace(recipe, automatic=False)  # the command that began it must still resume it
        task, model, config = prepare(recipe, device)
        identity = task.identity(model)
        _check_processes_agree(identity)
        name = folder.absolute() if folder else job_id(identity)
        runner = registry.get_runner_class(recipe.run.runner)(config, task, model, task.datasets, name)
        return {**runner.train(score_test=score_test), "folder": str(runner.folder.path)}


def _check_processes_agree(identity: Identity) -> None:
    """Each node reads its own copies. Weights are named `place@digest`, and only the place may differ."""
    mine = {
        f"{section}.{key}": str(value).rpartition("@")[2]
        for section, values in identity.items()
        for key, value in values.items()
    }
    for rank, theirs in enumerate(gather([mine])):
        if differing := [key for key in mine if mine[key] != theirs.get(key)]:
            raise InputError(f"{differing[0]} differs between processes {get_rank()} and {rank} of this run.")
