"""LAVIS's runner interface over our trainer, and `train.py`'s way through LAVIS."""

from pathlib import Path
from typing import Any

from lavis import tasks
from lavis.common.config import Config
from lavis.common.dist_utils import get_rank, get_world_size, is_main_process
from lavis.common.registry import registry
from lavis.common.utils import now
from lavis.runners.runner_base import RunnerBase

from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.plugin.task import HybridVQATask
from lavis_hybridprompt.store.run_folder import Entry
from lavis_hybridprompt.training.processes import process_group
from lavis_hybridprompt.training.recipe import Recipe
from lavis_hybridprompt.training.run import run_recipe


@registry.register_runner("hybrid_runner")
class HybridRunner(RunnerBase):
    def __init__(self, cfg: Config, task: Any, model: PluginModel, datasets: Any, job_id: str) -> None:
        if not isinstance(task, HybridVQATask):  # a stock task's data sets have no checked rows to hand over
            task = HybridVQATask.setup_task(cfg)
            datasets, model = task.build_datasets(cfg), task.build_model(cfg)
        super().__init__(task.config, task, model, datasets, job_id)
        self._trained: Path | None = None

    def setup_output_dir(self) -> None:
        """A run's folder is named after its settings and data, not `job_id`, so the same command resumes."""

    @property
    def model(self) -> PluginModel:
        return self._model

    def train(self) -> Entry:
        """Returns the run's metrics. The model is then the run's best."""
        metrics = self._run(self.config.recipe)
        if not self.config.recipe.run.evaluate:
            self._trained = self.output_dir
            if is_main_process():  # the others may not see its disk
                self.model.load_later(self.output_dir)
        return metrics

    def evaluate(self, cur_epoch: object = "best", skip_reload: bool = False) -> Entry:
        """Score the recipe's model, or after `train` the trained one."""
        recipe = self.config.recipe
        model = {"model": {"checkpoint": str(self._trained)}} if self._trained else {}
        values = {**recipe.values, **model, "run": {**recipe.values["run"], "evaluate": True}}
        return self._run(Recipe.of(values, recipe.path))

    def _run(self, recipe: Recipe) -> Entry:
        metrics = run_recipe(recipe, self.task.rows, task=self.task.steps)
        self.output_dir = Path(metrics["folder"])
        self.result_dir = self.output_dir / "result"
        # LAVIS's `register_path` refuses a second run in one process.
        registry.mapping["paths"].update(output_dir=str(self.output_dir), result_dir=str(self.result_dir))
        return metrics


def launch(args: Any) -> Entry:
    """The steps of LAVIS's own train.py, on any device."""
    cfg = RecipeConfig(args)
    with process_group(cfg.recipe.run):  # its `init_distributed_mode` needs CUDA
        cfg.run_cfg.update(rank=get_rank(), world_size=get_world_size(), distributed=get_world_size() > 1)
        task = tasks.setup_task(cfg)
        datasets = task.build_datasets(cfg)
        model = task.build_model(cfg)
        runner = registry.get_runner_class(cfg.run_cfg.runner)
        return runner(cfg=cfg, job_id=now(), task=task, model=model, datasets=datasets).train()
