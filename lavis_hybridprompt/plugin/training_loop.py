"""Optimizer steps that can stop after any one and go on exactly."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import torch
from lavis.common.dist_utils import get_rank, get_world_size, is_main_process
from lavis.common.registry import registry
from torch import Tensor

from lavis_hybridprompt.data.batching import Step, training_steps
from lavis_hybridprompt.plugin.distributed import from_main, gather
from lavis_hybridprompt.plugin.interrupts import deferred_interrupts
from lavis_hybridprompt.plugin.loader import BatchLoader
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.plugin.optimization import Optimization
from lavis_hybridprompt.plugin.task import HybridVQATask
from lavis_hybridprompt.store.answering import progress
from lavis_hybridprompt.store.run_folder import Entry, ResumeState, RunFolder
from lavis_hybridprompt.training.recipe_settings import RunSettings
from lavis_hybridprompt.training.schedule import Schedule

logger = logging.getLogger(__name__)


class TrainingLoop:
    """Batches, rates and random numbers all follow from the seed and the step, so a save needs none."""

    def __init__(self, task: HybridVQATask, model: PluginModel, run: RunSettings, folder: RunFolder) -> None:
        self._task, self._model, self._run, self._folder = task, model, run, folder
        self.schedule = Schedule.plan(run, len(task.records("train")), get_world_size())
        if not model.core.settings.takes_steps:
            self.schedule = Schedule(1, 1, 0)  # fitting the probe is its one step
        self.optimization = Optimization(model.core, run)
        self.scheduler = registry.get_lr_scheduler_class(run.lr_sched)(
            self.optimization.optimizer, self.schedule, run.min_lr, run.warmup_steps
        )
        self.step, self.seconds = 0, 0.0

    def resume(self) -> list[Entry]:
        """Go back to the last save, if there is one, and return the log up to it."""
        state = from_main(self._folder.load_state)
        entries = from_main(lambda: self._folder.rewind_log(state.step))
        self.step, self.seconds = state.step, state.seconds
        if state.step:
            self._model.core.load_trained_state(state.model, self._folder.state_file)
            self.optimization.load_state(state.optimizer)
            logger.info("resumed at step %d", state.step)
        return entries

    def fit_probe(self, loader: BatchLoader) -> None:
        logger.info("Fitting the probe on %d questions.", len(self._task.records("probe")))
        started = time.monotonic()
        self._task.fit_probe(self._model, loader)
        self.seconds += time.monotonic() - started
        if not self._model.core.settings.takes_steps:
            self.step = 1
            self._save()

    def finish_epoch(self, epoch: int) -> None:
        """Take the epoch's remaining steps, and save. On a signal, save and raise KeyboardInterrupt."""
        run, steps = self._run, self.schedule.epochs[epoch]
        plan = self._plan(epoch)[self.step - steps.start : len(steps)]
        batches = [batch for step in plan for batch in step.batches]
        loaded = iter(BatchLoader(self._task.datasets["train"], batches, run.num_workers))
        title, done = f"Epoch {epoch + 1}/{len(self.schedule.epochs)}", len(steps) - len(plan)
        self._model.train()
        saved, window = time.monotonic(), []
        with (
            deferred_interrupts() as interrupt,
            closing(loaded),
            progress(len(steps), title, unit="step", show=is_main_process(), done=done) as bar,
        ):
            for step in plan:
                started = time.monotonic()
                self.scheduler.step(cur_epoch=epoch, cur_step=self.step - steps.start)
                losses = self._losses(islice(loaded, len(step.batches)), step.questions, epoch)
                window.append(self.optimization.step(losses, self.step))
                self.step, self.seconds = self.step + 1, self.seconds + time.monotonic() - started
                # The processes must agree, though their clocks and signals differ.
                wishes = gather([(interrupt.is_set(), time.monotonic() - saved >= run.save_seconds)])
                stop, due = (any(column) for column in zip(*wishes, strict=True))
                if stop:  # before any output, since Ctrl-C also ends a `tee` that reads it
                    self._save()
                    break
                bar.set_postfix(loss=f"{window[-1]['total']:.3f}", refresh=False)
                bar.update()
                if self.step % run.log_freq == 0 or self.step == steps.stop:
                    self._log_losses(window, epoch + 1)
                    window = []
                if due or self.step == steps.stop:
                    self._save()
                    saved = time.monotonic()
        if stop or interrupt.is_set():
            raise KeyboardInterrupt(f"Stopped and saved at step {self.step}. The same command resumes.")

    def _plan(self, epoch: int) -> list[Step]:
        run, records = self._run, self._task.records("train")
        seed = f"{run.seed} {epoch}"
        return training_steps(
            records, seed, run.batch_size_train, run.accum_grad_iters, get_rank(), get_world_size()
        )

    def _losses(
        self, batches: Iterator[Any], questions: int, epoch: int
    ) -> Iterator[tuple[dict[str, Tensor], float]]:
        """Each batch's losses, with its share of the step's questions."""
        torch.manual_seed(random.Random(f"{self._run.seed} {self.step} {get_rank()}").getrandbits(63))
        stage = {
            "epoch": epoch,
            "progress": min(1.0, self.step / self.schedule.plain_steps),
            "adversarial": self._run.adversarial if self.schedule.is_adversarial(self.step) else None,
        }
        for samples in batches:
            yield self._task.train_step(self._model, samples | stage), len(samples["text_input"]) / questions

    def _log_losses(self, window: Sequence[dict[str, float]], epoch: int) -> None:
        if not is_main_process():
            return
        means = {name: sum(losses[name] for losses in window) / len(window) for name in window[0]}
        rate = self.optimization.optimizer.param_groups[0]["lr"]
        self._folder.log({"event": "train", "step": self.step, "epoch": epoch, "lr": rate, "losses": means})
        text = ", ".join(f"{name} {mean:.3f}" for name, mean in means.items())
        logger.info("step %d/%d: %s", self.step, self.schedule.steps, text)

    def _save(self) -> None:
        model, optimizer = self._model.core.trained_state(), self.optimization.state()
        if is_main_process():
            self._folder.save_state(ResumeState(self.step, self.seconds, model, optimizer))
