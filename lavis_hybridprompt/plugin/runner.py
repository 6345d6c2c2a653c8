"""LAVIS's runner, made to work on any device and to lose nothing."""

import logging
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lavis.common.dist_utils import get_rank, get_world_size, is_main_process
from lavis.common.registry import registry
from lavis.runners.runner_base import RunnerBase

from lavis_hybridprompt.answering.confidence import UNCALIBRATED
from lavis_hybridprompt.data.batching import answering_batches
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.distributed import from_main
from lavis_hybridprompt.plugin.loader import BatchLoader
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.plugin.task import HybridVQATask
from lavis_hybridprompt.plugin.training_loop import TrainingLoop
from lavis_hybridprompt.reports.curves import draw_curves
from lavis_hybridprompt.store.model_folder import StoredModel, save_model
from lavis_hybridprompt.store.run_folder import Entry, RunFolder

logger = logging.getLogger(__name__)


@registry.register_runner("hybrid_runner")
class HybridRunner(RunnerBase):
    """Only the main process touches the run folder, which is `run.output_dir / job_id`."""

    task: HybridVQATask

    def __init__(
        self, cfg: RecipeConfig, task: HybridVQATask, model: PluginModel, datasets: Any, job_id: str | Path
    ) -> None:
        self.settings = cfg.recipe.run
        self.validations: dict[int, Entry] = {}
        """By step; step 0 is the untrained model."""
        super().__init__(cfg, task, model, datasets, job_id)

    def setup_output_dir(self) -> None:
        self.folder = RunFolder(self.settings.output_dir / self.job_id)
        registry.mapping["paths"].update(output_dir=self.folder.path, result_dir=self.folder.results)

    @property
    def model(self) -> PluginModel:
        return self._model

    def unwrap_dist_model(self, model: PluginModel) -> PluginModel:
        return model

    @cached_property
    def loop(self) -> TrainingLoop:
        return TrainingLoop(self.task, self.model, self.settings, self.folder)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.loop.optimization.optimizer

    @property
    def lr_scheduler(self) -> Any:
        return self.loop.scheduler

    @cached_property
    def dataloaders(self) -> dict[str, BatchLoader]:
        """For answering. Each question goes to exactly one process."""
        self.datasets = self.task.datasets
        size, mine = self.settings.batch_size_eval, slice(get_rank(), None, get_world_size())
        return {
            split: BatchLoader(
                dataset, answering_batches(dataset.annotation, size)[mine], self.settings.num_workers
            )
            for split, dataset in self.datasets.items()
            if split != "train"
        }

    def train(self, *, score_test: bool = True) -> Entry:
        """Train, or go on from the last save, and return the metrics."""
        with self.folder.claim(self.task.identity(self.model)) if is_main_process() else nullcontext():
            if finished := from_main(self.folder.metrics):
                logger.info("This run is already finished: %s", self.folder.path)
                return finished
            logger.info("Run folder: %s", self.folder.path)
            metrics = self._evaluate_only() if self.evaluate_only else self._train_all()
            if score_test and "test" in self.dataloaders:
                metrics["test"] = self._score("test", "best", reload=not self.evaluate_only)
                logger.info("Test answers: %s", metrics["test"]["predictions"])
            if is_main_process():
                self.folder.finish(metrics)
            return metrics

    def _evaluate_only(self) -> Entry:
        return self._score("val", 0) if "val" in self.dataloaders else {}

    def _train_all(self) -> Entry:
        loop, schedule = self.loop, self.loop.schedule
        entries = loop.resume()
        self.validations = {entry["step"]: entry for entry in entries if entry["event"] == "validation"}
        epochs = schedule.epochs
        if self.model.core.settings.takes_steps:
            logger.info("Training for %d steps in %d epochs on %s.", schedule.steps, len(epochs), self.device)
        if not self.validations:
            self._record(self._score("val", 0), 0)
        if "probe" in self.dataloaders and not loop.step:
            loop.fit_probe(self.dataloaders["probe"])
        for epoch, steps in enumerate(epochs):
            if loop.step < steps.stop:
                self.train_epoch(epoch)
            if loop.step == steps.stop and loop.step not in self.validations:
                self._end_epoch(epoch + 1, last=steps.stop == schedule.steps)
        return self._summary()

    def train_epoch(self, epoch: int) -> None:
        self.loop.finish_epoch(epoch)

    def _end_epoch(self, epoch: int, *, last: bool) -> None:
        """The state is already saved, and the log entry comes last, so a crash here only repeats this."""
        validate, core = last or epoch % self.settings.validate_every == 0, self.model.core
        if "calibration" in self.dataloaders and (validate or self.settings.keep_snapshots):
            self.task.fit_score_weights(self.model, self.dataloaders["calibration"])
        core.confidence.copy_(torch.tensor(UNCALIBRATED))
        calibrate = core.gives_scores and bool(core.vocabulary.answers)
        report = self._score("val", epoch, calibrate=calibrate) if validate else None
        if is_main_process():
            save_model(core, self.folder.last)
            if self.settings.keep_snapshots:
                self.folder.save_snapshot(core, epoch, self.settings.keep_snapshots)
        if report:
            best = self._best()
            if is_main_process() and (best is None or report["accuracy"] > best["accuracy"]):
                save_model(core, self.folder.best)
            self._record(report, epoch)

    def _score(self, split: str, epoch: int | str, *, reload: bool = False, calibrate: bool = False) -> Entry:
        self.task.calibrating = calibrate
        result = self.eval_epoch(split, epoch, skip_reload=not reload)
        report = from_main(lambda: {key: value for key, value in result.items() if key != "agg_metrics"})
        if "accuracy" in report:
            note = f" {report['note']}" if "note" in report else ""
            logger.info("%s, epoch %s: %s %.2f.%s", split, epoch, report["metric"], report["accuracy"], note)
        return report

    def _record(self, report: Entry, epoch: int) -> None:
        step = self.loop.step
        self.validations[step] = {"event": "validation", "step": step, "epoch": epoch, **report}
        if is_main_process():
            self.folder.log(self.validations[step])
            draw_curves(self.folder.entries(), self.folder.curves)

    def _best(self) -> Entry | None:
        trained = (entry for step, entry in self.validations.items() if step)
        return max(trained, key=lambda entry: entry["accuracy"], default=None)

    def _summary(self) -> Entry:
        before, best = self.validations[0], self._best()
        assert best is not None
        if best["accuracy"] < before["accuracy"]:
            logger.warning("Training did not help here: the untrained model scores higher on validation.")
        report = {key: best[key] for key in best if key not in ("event", "step", "epoch", "predictions")}
        return {
            **report,
            "accuracy_before": before["accuracy"],
            "accuracy_last": self.validations[self.loop.step]["accuracy"],
            "best_epoch": best["epoch"],
            "steps": self.loop.step,
            "train_seconds": self.loop.seconds,
        }

    def _reload_best_model(self, model: PluginModel) -> PluginModel:
        model.core.load_trained_state(
            from_main(lambda: StoredModel.open(self.folder.best).tensors()), self.folder.best
        )
        return model
