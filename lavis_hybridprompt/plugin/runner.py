"""LAVIS's runner, made to work on any device and to lose nothing."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lavis.common.dist_utils import get_rank, get_world_size, is_main_process, main_process
from lavis.common.registry import registry
from lavis.runners.runner_base import RunnerBase
from torch import Tensor
from torch.utils.data import DataLoader

from lavis_hybridprompt.pipeline.answering import progress
from lavis_hybridprompt.pipeline.batching import Batch, answering_batches, training_steps
from lavis_hybridprompt.pipeline.model_folder import StoredModel, save_model
from lavis_hybridprompt.pipeline.run_folder import Entry, ResumeState, RunFolder
from lavis_hybridprompt.pipeline.schedule import Schedule
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.distributed import from_main, gather
from lavis_hybridprompt.plugin.interrupts import deferred_interrupts
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.plugin.optimization import Optimization
from lavis_hybridprompt.plugin.task import HybridVQATask
from lavis_hybridprompt.reports.curves import draw_curves

logger = logging.getLogger(__name__)


@registry.register_runner("hybrid_runner")
class HybridRunner(RunnerBase):
    """Only the main process touches the run folder, which is `run.output_dir / job_id`."""

    task: HybridVQATask

    def __init__(
        self, cfg: RecipeConfig, task: HybridVQATask, model: PluginModel, datasets: Any, job_id: str | Path
    ) -> None:
        self.settings = cfg.recipe.run
        self.step, self.seconds = 0, 0.0
        self.validations: dict[int, Entry] = {}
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
    def schedule(self) -> Schedule:
        return Schedule.plan(self.settings, len(self.task.records("train")), get_world_size())

    @cached_property
    def optimization(self) -> Optimization:
        return Optimization(self.model.core, self.settings)

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.optimization.optimizer

    @cached_property
    def lr_scheduler(self) -> Any:
        scheduler = registry.get_lr_scheduler_class(self.settings.lr_sched)
        return scheduler(self.optimizer, self.schedule, self.settings.min_lr, self.settings.warmup_steps)

    @cached_property
    def dataloaders(self) -> dict[str, DataLoader]:
        """For answering; each question goes to exactly one process. Training makes a loader for each epoch."""
        self.datasets = self.task.datasets
        size, mine = self.settings.batch_size_eval, slice(get_rank(), None, get_world_size())
        return {
            split: self._loader(split, answering_batches(self.task.records(split), size)[mine])
            for split in self.datasets.keys() - {"train"}
        }

    def _loader(self, split: str, batches: Sequence[Batch]) -> DataLoader:
        dataset = self.task.datasets[split]
        return _Loader(
            dataset, batch_sampler=batches, collate_fn=dataset.collater, num_workers=self.settings.num_workers
        )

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
        self._load_checkpoint()
        epochs = self.schedule.epochs
        logger.info(
            "Training for %d steps in %d epochs on %s.", self.schedule.steps, len(epochs), self.device
        )
        if self.step == 0 and 0 not in self.validations:
            self._record(self._score("val", 0), 0)
        for epoch, steps in enumerate(epochs):
            if self.step < steps.stop:
                self.train_epoch(epoch)
            if self.step == steps.stop and self.step not in self.validations:
                self._end_epoch(epoch + 1, last=steps.stop == self.schedule.steps)
        before, best = self.validations[0], self._best()
        assert best is not None
        if best["accuracy"] < before["accuracy"]:
            logger.warning("Training did not help here: the untrained model scores higher on validation.")
        return {
            **{
                key: value
                for key, value in best.items()
                if key not in ("event", "step", "epoch", "predictions")
            },
            "accuracy_before": before["accuracy"],
            "accuracy_last": self.validations[self.step]["accuracy"],
            "best_epoch": best["epoch"],
            "steps": self.step,
            "train_seconds": self.seconds,
        }

    def train_epoch(self, epoch: int) -> None:
        run, steps = self.settings, self.schedule.epochs[epoch]
        done = self.step - steps.start
        plan = training_steps(
            self.task.records("train"),
            f"{run.seed} {epoch}",
            run.batch_size_train,
            run.accum_grad_iters,
            get_rank(),
            get_world_size(),
        )[done : len(steps)]
        batches = iter(self._loader("train", [batch for step in plan for batch in step.batches]))
        self.model.train()
        saved, window = time.monotonic(), []
        title = f"Epoch {epoch + 1}/{len(self.schedule.epochs)}"
        with (
            deferred_interrupts() as interrupt,
            progress(len(steps), title, unit="step", show=is_main_process(), done=done) as bar,
        ):
            for step in plan:
                started = time.monotonic()
                self.lr_scheduler.step(cur_epoch=epoch, cur_step=self.step - steps.start)
                losses = self._losses(islice(batches, len(step.batches)), step.questions, epoch)
                window.append(self.optimization.step(losses, self.step))
                self.step, self.seconds = self.step + 1, self.seconds + time.monotonic() - started
                bar.set_postfix(loss=f"{window[-1]['total']:.3f}", refresh=False)
                bar.update()
                if self.step % run.log_freq == 0 or self.step == steps.stop:
                    self._log_losses(window, epoch + 1)
                    window = []
                # The processes must agree, though their clocks and signals differ.
                wishes = gather([(interrupt.is_set(), time.monotonic() - saved >= run.save_seconds)])
                stop, due = (any(column) for column in zip(*wishes, strict=True))
                if stop or due or self.step == steps.stop:
                    self._save_checkpoint()
                    saved = time.monotonic()
                if stop:
                    break
        if stop or interrupt.is_set():
            raise KeyboardInterrupt(f"Stopped and saved at step {self.step}. The same command resumes.")

    def _losses(
        self, batches: Iterator[Any], questions: int, epoch: int
    ) -> Iterator[tuple[dict[str, Tensor], float]]:
        torch.manual_seed(random.Random(f"{self.settings.seed} {self.step} {get_rank()}").getrandbits(63))
        stage = {
            "epoch": epoch,
            "progress": min(1.0, self.step / self.schedule.plain_steps),
            "adversarial": self.settings.adversarial if self.schedule.is_adversarial(self.step) else None,
        }
        for samples in batches:
            yield self.task.train_step(self.model, samples | stage), len(samples["text_input"]) / questions

    @main_process
    def _log_losses(self, window: Sequence[dict[str, float]], epoch: int) -> None:
        means = {name: sum(losses[name] for losses in window) / len(window) for name in window[0]}
        rate = self.optimizer.param_groups[0]["lr"]
        self.folder.log({"event": "train", "step": self.step, "epoch": epoch, "lr": rate, "losses": means})
        logger.info(
            "step %d/%d: %s",
            self.step,
            self.schedule.steps,
            ", ".join(f"{k} {v:.3f}" for k, v in means.items()),
        )

    def _end_epoch(self, epoch: int, *, last: bool) -> None:
        """The state is already saved, and the log entry comes last, so a crash here only repeats this."""
        validate, core = last or epoch % self.settings.validate_every == 0, self.model.core
        if "calibration" in self.dataloaders and (validate or self.settings.keep_snapshots):
            self.task.calibrate(self.model, self.dataloaders["calibration"])
        if is_main_process():
            save_model(core, self.folder.last)
            if self.settings.keep_snapshots:
                self.folder.save_snapshot(core, epoch, self.settings.keep_snapshots)
        if validate:
            report, best = self._score("val", epoch), self._best()
            if is_main_process() and (best is None or report["accuracy"] > best["accuracy"]):
                save_model(core, self.folder.best)
            self._record(report, epoch)

    def _score(self, split: str, epoch: int | str, *, reload: bool = False) -> Entry:
        result = self.eval_epoch(split, epoch, skip_reload=not reload)
        report = from_main(lambda: {key: value for key, value in result.items() if key != "agg_metrics"})
        if "accuracy" in report:
            note = f" {report['note']}" if "note" in report else ""
            logger.info("%s, epoch %s: %s %.2f.%s", split, epoch, report["metric"], report["accuracy"], note)
        return report

    def _record(self, report: Entry, epoch: int) -> None:
        self.validations[self.step] = {"event": "validation", "step": self.step, "epoch": epoch, **report}
        if is_main_process():
            self.folder.log(self.validations[self.step])
            draw_curves(self.folder.entries(), self.folder.curves)

    def _best(self) -> Entry | None:
        trained = (entry for step, entry in self.validations.items() if step)
        return max(trained, key=lambda entry: entry["accuracy"], default=None)

    def _save_checkpoint(self) -> None:
        state = ResumeState(
            self.step, self.seconds, self.model.core.trained_state(), self.optimization.state()
        )
        if is_main_process():
            self.folder.save_state(state)

    def _load_checkpoint(self) -> None:
        state = from_main(self.folder.load_state)
        entries = from_main(lambda: self.folder.rewind_log(state.step))
        self.validations = {entry["step"]: entry for entry in entries if entry["event"] == "validation"}
        self.step, self.seconds = state.step, state.seconds
        if state.step:
            self.model.core.load_trained_state(state.model, self.folder.state_file)
            self.optimization.load_state(state.optimizer)
            logger.info("resumed at step %d", state.step)

    def _reload_best_model(self, model: PluginModel) -> PluginModel:
        model.core.load_trained_state(
            from_main(lambda: StoredModel.open(self.folder.best).tensors()), self.folder.best
        )
        return model


class _Loader(DataLoader):
    def __bool__(self) -> bool:
        """LAVIS takes an empty loader for a missing one, but a process may rightly have no batch."""
        return True
