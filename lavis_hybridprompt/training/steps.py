"""Optimizer steps that can stop after any one and go on exactly."""

import logging
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import torch

from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.data.batching import Step, training_steps
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.progress import progress
from lavis_hybridprompt.store.run_folder import Entry, ResumeState
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.optimizer import NetworkOptimizer
from lavis_hybridprompt.training.processes import (
    deferred_interrupts,
    from_main,
    gather,
    is_main,
    rank,
    world_size,
)
from lavis_hybridprompt.training.schedule import Epoch

logger = logging.getLogger(__name__)


class Steps:
    """Batches, rates and random numbers all follow from the seed and the step, so a save needs none."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.optimizers = {name: NetworkOptimizer(n, job.run) for name, n in job.model.networks.items()}
        self.step, self.seconds = 0, 0.0

    def resume(self) -> list[Entry]:
        """Go back to the last save, if there is one, and return the log up to it."""
        model, folder = self._job.model, self._job.folder
        state = from_main(lambda: folder.load_state(len(model.vocabulary.answers)))
        entries = from_main(lambda: folder.rewind_log(state.step))
        self.step, self.seconds = state.step, state.seconds
        if state.step:
            model.load_trained_state(state.model, folder.state_file)
            for name, optimizer in self.optimizers.items():
                own = {
                    k.removeprefix(f"{name}."): t
                    for k, t in state.optimizer.items()
                    if k.startswith(f"{name}.")
                }
                optimizer.load_state(own)
            logger.info("resumed at step %d", state.step)
        return entries

    def finish_epoch(self, epoch: Epoch, records: Sequence[Record], networks: Sequence[str]) -> None:
        """Take the epoch's remaining steps, and save. On a signal, save and raise KeyboardInterrupt."""
        job, run = self._job, self._job.run
        plan = self._plan(epoch, records)[self.step - epoch.steps.start : len(epoch.steps)]
        encoders = list(dict.fromkeys(job.model.networks[name].vision for name in networks))
        loaded = job.pictures.batches(records, [batch for step in plan for batch in step.batches], encoders)
        title, done = f"Epoch {epoch.number}", len(epoch.steps) - len(plan)
        job.model.train()
        saved, window = time.monotonic(), []
        with (
            deferred_interrupts() as interrupt,
            closing(loaded),
            progress(len(epoch.steps), title, unit="step", show=is_main(), done=done) as bar,
        ):
            for step in plan:
                started = time.monotonic()
                window.append(self._take(step, loaded, records, epoch, networks))
                self.step, self.seconds = self.step + 1, self.seconds + time.monotonic() - started
                # The processes must agree, though their clocks and signals differ.
                wishes = gather([(interrupt.is_set(), time.monotonic() - saved >= run.save_seconds)])
                stop, due = (any(column) for column in zip(*wishes, strict=True))
                if stop:  # before any output, since Ctrl-C also ends a `tee` that reads it
                    self.save()
                    break
                bar.set_postfix(loss=f"{window[-1]['total']:.3f}", refresh=False)
                bar.update()
                if self.step % run.log_freq == 0 or self.step == epoch.steps.stop:
                    self._log_losses(window, epoch, networks)
                    window = []
                if due or self.step == epoch.steps.stop:
                    self.save()
                    saved = time.monotonic()
        if stop or interrupt.is_set():
            raise KeyboardInterrupt(f"Stopped and saved at step {self.step}. The same command resumes.")

    def _plan(self, epoch: Epoch, records: Sequence[Record]) -> list[Step]:
        run = self._job.run
        seeds = [f"{run.seed} {(epoch.number - 1) * epoch.passes + repeat}" for repeat in range(epoch.passes)]
        sizes = run.batch_size_train, run.accum_grad_iters, rank(), world_size()
        return [step for seed in seeds for step in training_steps(records, seed, *sizes)]

    def _take(
        self,
        step: Step,
        loaded: Iterator[Batch],
        records: Sequence[Record],
        epoch: Epoch,
        networks: Sequence[str],
    ) -> dict[str, float]:
        """One update of each network. Returns the mean losses over all processes."""
        job, run = self._job, self._job.run
        torch.manual_seed(random.Random(f"{run.seed} {self.step} {rank()}").getrandbits(63))
        stage = min(1.0, self.step / epoch.progress_steps), run.adversarial if epoch.adversarial else None
        measured: list[tuple[str, torch.Tensor]] = []
        for places, share, batch in zip(step.batches, step.shares, loaded, strict=False):
            labels = job.labels(records, places, f"{run.seed} {epoch.number - 1}")
            for name in networks:
                losses = partial(job.task.losses, job.model.networks[name], batch, labels, *stage)
                parts = self.optimizers[name].backward(losses, share, last=places is step.batches[-1])
                measured += (
                    parts.items()
                    if len(self.optimizers) == 1
                    else [(name, parts["total"]), ("total", parts["total"])]
                )
        measured += [("norm", self.optimizers[name].clip()) for name in networks]
        names, values = zip(*measured, strict=True)
        means: dict[str, float] = defaultdict(float)
        for name, value in gather(list(zip(names, torch.stack(values).tolist(), strict=True))):
            means[name] += value
        if not math.isfinite(means.pop("norm") + means["total"]):
            raise InputError(
                f"The loss or its gradient is not finite at step {self.step + 1}. Nothing of that step was "
                "saved. Train into a new folder with a lower run.init_lr and run.head_lr."
            )
        for name in networks:
            self.optimizers[name].step(epoch, self.step)
        return dict(means)

    def _log_losses(self, window: Sequence[dict[str, float]], epoch: Epoch, networks: Sequence[str]) -> None:
        means = {name: sum(losses[name] for losses in window) / len(window) for name in window[0]}
        rate = self.optimizers[networks[0]].optimizer.param_groups[0]["lr"]
        self._job.log(
            {"event": "train", "step": self.step, "epoch": epoch.number, "lr": rate, "losses": means}
        )
        text = ", ".join(f"{name} {mean:.3f}" for name, mean in means.items())
        logger.info("step %d/%d: %s", self.step, epoch.cycle.stop, text)

    def save(self) -> None:
        moments = {f"{name}.{k}": t for name, own in self.optimizers.items() for k, t in own.state().items()}
        if is_main():
            self._job.folder.save_state(
                ResumeState(self.step, self.seconds, self._job.model.trained_state(), moments)
            )
