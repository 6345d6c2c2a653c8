"""A run's course: score the untrained model, train epoch by epoch, keep the best, learn the held-out rows.

Every decision is in the log, which is written after the state that it rests on. So a resumed run reads its
past from there, and a crash only repeats the part that it cut short.
"""

import logging
import random
import time
from collections.abc import Sequence

from lavis_hybridprompt.answering.mix import Answer
from lavis_hybridprompt.data.answers import collect_answers
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.splits import take_shots
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.smolvlm import SmolVLM
from lavis_hybridprompt.store.model_folder import StoredModel, save_model
from lavis_hybridprompt.store.run_folder import Entry
from lavis_hybridprompt.training import results
from lavis_hybridprompt.training.frozen_experts import FrozenExperts
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.processes import from_main, is_main, world_size
from lavis_hybridprompt.training.reading import choose_reading
from lavis_hybridprompt.training.schedule import Epoch, fixed_epochs, steps_for, stoppable_epochs
from lavis_hybridprompt.training.selection import Selection
from lavis_hybridprompt.training.steps import Steps
from lavis_hybridprompt.training.validation import best_answers

logger = logging.getLogger(__name__)

_ROWS_KEPT = 4096
_CLOSING_PEAK = 0.5
_ONLY_IN_LOG = {
    "event",
    "step",
    "epoch",
    "predictions",
    "experts",
    "training",
    "losses",
    "expected_accuracy",
    "mix",
}


class Trainer:
    def __init__(self, job: Job) -> None:
        self.job, self.model, self.run, self.folder = job, job.model, job.run, job.folder
        data, run = job.data, job.run
        self.val = data.splits["val"]
        self.train_rows, calibration = data.set_aside_calibration(job.recipe.data.calibration_share, run.seed)
        if calibration:
            logger.info("%d training questions are set aside to fit the mix.", len(calibration))
        self.selection = Selection(job, calibration)
        self.held_out = [*data.learnt_last(job.recipe), *(calibration if run.train_on_held_out else ())]

        plan = stoppable_epochs if self.selection.stops_early else fixed_epochs
        # Without a network, fitting the probe is the one step.
        only_fit = [Epoch(1, range(1), range(1), 1)]
        self.epochs = plan(run, len(self.train_rows), world_size()) if self.model.networks else only_fit
        if run.adversarial.epochs and not any(n.takes_perturbation for n in self.model.networks.values()):
            raise InputError(
                f"run.adversarial: this {self.model.settings.arch} model has no adversarial stage."
            )

        self.steps = Steps(job)
        self.frozen = FrozenExperts(job, self.model.pretrained) if self.model.pretrained else None
        self.history: dict[int, Entry] = {}
        """Validations by step; step 0 is the untrained model."""

    def train(self) -> Entry:
        """Train, or go on from the last save, and return the metrics. `best/` is then the model to use."""
        entries = self.steps.resume()
        self.history = {entry["step"]: entry for entry in entries if entry["event"] == "validation"}
        self._set_reading(entries)
        self.job.plan_cache()
        if not self.history:
            self._record(0, 0, best_answers(self.job, self.val), self.selection.at_start())
        if not self.steps.step:
            self._fit_frozen(self.train_rows)

        networks = [name for name in self.model.networks if name in self.selection.experts(self.history[0])]
        last = self.epochs[0]
        if networks:
            length = (
                f"up to {len(self.epochs)}"
                if self.selection.stops_early
                else f"{self.epochs[-1].steps.stop} steps in {len(self.epochs)}"
            )
            logger.info("Training %s for %s epochs on %s.", " and ".join(networks), length, self.job.device)
        for last in self.epochs:
            if self.steps.step < last.steps.stop:
                self._train_epoch(last, self.train_rows, networks)
            if self.steps.step == last.steps.stop and last.steps.stop not in self.history:
                self._end_epoch(last, networks)
            networks = self.history.get(last.steps.stop, {}).get("training", networks)
            if not networks:
                break
        return self._finish(last)

    def _set_reading(self, entries: Sequence[Entry]) -> None:
        smolvlm = self.model.networks.get("smolvlm")
        if isinstance(smolvlm, SmolVLM) and smolvlm.settings.tiles is None:
            chosen = next((entry for entry in entries if entry["event"] == "tiles"), None)
            if chosen is None:
                tiles, ocr = choose_reading(self.job, smolvlm, self.train_rows)
                chosen = {"event": "tiles", "step": 0, "tiles": tiles, "ocr": ocr}
                self.job.log(chosen)
            smolvlm.set_tiles(chosen["tiles"])
            smolvlm.set_ocr(chosen.get("ocr", False))

    def _fit_frozen(self, *parts: Sequence[Record]) -> None:
        started, model, rows = time.monotonic(), self.model, [row for part in parts for row in part]
        places = map(model.vocabulary.place, collect_answers(rows, len(model.vocabulary.answers) + len(rows)))
        seen = max((place + 1 for place in places if place is not None), default=0)
        start = self.job.recipe.checkpoint
        earlier = len(start.vocabulary.answers) if start else 0
        model.taught = len(model.vocabulary.answers) if model.vocabulary.closed else max(seen, earlier)
        if self.frozen:
            self.frozen.fit(*parts)
        self.steps.seconds += time.monotonic() - started

    def _train_epoch(self, epoch: Epoch, rows: Sequence[Record], networks: Sequence[str]) -> None:
        if networks:
            self.steps.finish_epoch(epoch, rows, networks)
        else:
            self.steps.step = epoch.steps.stop
            self.steps.save()

    def _end_epoch(self, epoch: Epoch, networks: Sequence[str]) -> None:
        due = (
            self.selection.stops_early
            or epoch is self.epochs[-1]
            or epoch.number % self.run.validate_every == 0
        )
        previous = self.history[max(self.history)]
        answers, details = self.selection.validate(networks, previous) if due else ([], {})
        if not due:
            self.model.mix = self.selection.mix(previous)
        if is_main():
            save_model(self.model, self.folder.last)
            if self.run.keep_snapshots:
                self.folder.save_snapshot(self.model, epoch.number, self.run.keep_snapshots)
        if due:
            self._record(epoch.steps.stop, epoch.number, answers, details)

    def _record(self, step: int, epoch: int, answers: Sequence[Answer], details: Entry) -> None:
        report = results.scored(self.job, "val", answers, f"epoch {epoch}")
        entry = {"event": "validation", "step": step, "epoch": epoch, **report, **details}
        if len(self.model.experts) > 1 and step:
            losses = ", ".join(f"{name} {loss:.3f}" for name, loss in details["losses"].items())
            measured = f"Held-out loss: {losses}. " if losses else ""
            logger.info("%sKept: %s.", measured, ", ".join(details["kept"]))
        self.history[step] = entry
        if is_main() and entry is (self._best() if step else entry):
            results.keep_answers(self.job, "best" if step else "before", answers)
            if step:
                save_model(self.model, self.folder.best)
        self.job.log(entry)
        if is_main():
            results.draw(self.job)

    def _best(self) -> Entry:
        trained = [entry for step, entry in self.history.items() if step]
        return max(
            trained,
            key=lambda entry: entry["expected_accuracy" if self.selection.stops_early else "accuracy"],
        )

    def _finish(self, last: Epoch) -> Entry:
        before, best = self.history[0], self._best()
        start = self.job.recipe.checkpoint
        # A handful of rows must not throw an update's new answers away.
        may_stand = self.selection.trusted if start else self.model.answers_untrained
        learnt = [*self.train_rows, *self.held_out]
        if may_stand and before["accuracy"] > best["accuracy"]:
            logger.warning("Training did not help here, so best/ is the model as it was before training.")
            best = before
            untrained = self.job.build_model()
            if is_main():
                save_model(untrained, self.folder.best)
        elif self.held_out:
            self._learn_held_out(last, best)
        if not self.selection.trusted:
            logger.warning("%d validation questions are too few to fit by, or to rely on.", len(self.val))
        if is_main():
            rows = take_shots(learnt, min(len(learnt), _ROWS_KEPT), self.run.seed)
            self.folder.save_rows(rows, self.job.data.digests)
        page = from_main(
            lambda: results.write_page(self.job, "best" if best["step"] else "before", self.train_rows)
        )
        return {
            **{key: value for key, value in best.items() if key not in _ONLY_IN_LOG},
            **(page or {}),
            "interval_before": before["interval"],
            "accuracy_before": before["accuracy"],
            "accuracy_last": self.history[last.steps.stop]["accuracy"],
            "best_epoch": best["epoch"],
            "steps": self.steps.step,
            "train_seconds": self.steps.seconds,
        }

    def _learn_held_out(self, last: Epoch, best: Entry) -> None:
        """One more short epoch of the best model, on those rows and as many others. The mix stays."""
        logger.info("Training on the %d held-out questions too.", len(self.held_out))
        start, rng = last.steps.stop, random.Random(self.run.seed)
        others = take_shots(
            self.train_rows, min(len(self.held_out), len(self.train_rows)), rng.getrandbits(32)
        )
        rows, passes = [*self.held_out, *others], min(2, last.passes)
        steps = range(start, start + passes * steps_for(self.run, len(rows), world_size()))
        if self.steps.step == start:
            tensors = from_main(lambda: StoredModel.open(self.folder.best).tensors())
            self.model.load_trained_state(tensors, self.folder.best)
        networks = [name for name in self.model.networks if name in self.model.experts_in(self.model.mix)]
        if networks and self.steps.step < steps.stop:
            closing = Epoch(last.number + 1, steps, steps, 1, last.adversarial, passes, _CLOSING_PEAK)
            self.steps.finish_epoch(closing, rows, networks)
        self._fit_frozen(self.train_rows, self.held_out)
        if is_main():
            save_model(self.model, self.folder.best)
