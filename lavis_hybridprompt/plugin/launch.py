"""The one training path: from a recipe through LAVIS's task and runner."""

import logging
from pathlib import Path

import torch
from lavis.common.dist_utils import is_main_process
from lavis.common.registry import registry

from lavis_hybridprompt.data.sample import draw_sample, sample_location
from lavis_hybridprompt.pipeline.recipe import Recipe
from lavis_hybridprompt.pipeline.run_folder import Entry, job_id
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.distributed import process_group
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.plugin.task import HybridVQATask

logger = logging.getLogger(__name__)


def prepare(recipe: Recipe, device: torch.device) -> tuple[HybridVQATask, PluginModel, RecipeConfig]:
    config = RecipeConfig(recipe, device)
    task = registry.get_task_class(recipe.run.task).setup_task(config)
    task.build_datasets(config)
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
        task, model, config = prepare(recipe, device)
        name = folder.absolute() if folder else job_id(task.identity(model))
        runner = registry.get_runner_class(recipe.run.runner)(config, task, model, task.datasets, name)
        return {**runner.train(score_test=score_test), "folder": str(runner.folder.path)}
