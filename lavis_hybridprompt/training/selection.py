"""What validation decides after an epoch: the mix, the experts that stay, and the networks that train on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean

from lavis_hybridprompt.answering.experts import PROBE
from lavis_hybridprompt.answering.mix import Answer, Mix
from lavis_hybridprompt.data.answers import majority_answer
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.prompts.instructions import readable_part
from lavis_hybridprompt.store.run_folder import Entry
from lavis_hybridprompt.text import answer_key
from lavis_hybridprompt.training.data import FEWEST_TO_FIT
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.validation import best_answers, fit_mix, held_out_loss

_MOST_TO_FIT = 2000
_LEAST_PROGRESS = 0.05
"""A network trains on while an epoch lowers its held-out loss by this share."""
_BEHIND = 1.15
"""As a multiple of the best network's held-out loss."""
_HOPELESS, _HOPELESS_NATS, _HOPELESS_UNTRAINED_NATS = 3.0, 1.0, 10.0
"""So many times that loss, and so much more, is clear even on a handful of questions."""
_SKIPPED_NATS = 50.0


class Selection:
    """It keeps no state: each decision follows from the one before, as the log has it."""

    def __init__(self, job: Job, calibration: Sequence[Record]) -> None:
        self._job, self._model, self._val = job, job.model, job.data.splits["val"]
        self._calibration, self._rows = calibration, calibration or self._val[:_MOST_TO_FIT]
        self.trusted = bool(calibration) or len(self._val) >= FEWEST_TO_FIT
        """Whether there are enough held-out rows to choose anything by."""
        run = job.run
        wanted = job.model.settings.stops_early if run.early_stopping is None else run.early_stopping
        has_length = run.max_epoch or run.max_steps or run.adversarial.epochs
        self.stops_early = wanted and self.trusted and not has_length
        # An update starts from the checkpoint's mix, if that has a trained expert.
        is_update = job.recipe.checkpoint and job.model.experts_in(job.model.mix)
        self._inherited = job.model.mix if is_update else None

    def experts(self, previous: Entry) -> list[str]:
        """Those that had not been given up by that validation."""
        if self._inherited and not self.trusted:
            return self._model.experts_in(self._inherited)
        return previous.get("experts", list(self._model.experts))

    def at_start(self) -> Entry:
        """Give up, before it costs an epoch, a network that is far from writing these answers."""
        experts = self.experts({})
        networks = [name for name in experts if name in self._model.networks]
        if len(networks) < 2:
            return {}
        experts = _hopeful(experts, self._losses(networks), _HOPELESS_UNTRAINED_NATS)
        if [name for name in networks if name in experts] == ["smolvlm"] and self._probe_would_mislead():
            experts = [name for name in experts if name != PROBE]
        return {"experts": experts}

    def _probe_would_mislead(self) -> bool:
        """It sees through BLIP. Where answers are read, it can only vote for an old one against the reading.

        Held-out rows hide that if they share their sources, such as shops, with the training rows.
        """
        rows, digests = self._job.data.splits["train"], self._job.data.digests
        recalls_old_rows = self._inherited and self._inherited.weights.get(PROBE)
        return self._model.is_open and not recalls_old_rows and _seldom_repeat(rows, digests)

    def mix(self, previous: Entry) -> Mix:
        """For an epoch that is not validated."""
        if "mix" in previous:
            return Mix(**previous["mix"])
        return self._inherited or self._model.start_mix(self.experts(previous))

    def validate(self, networks: Sequence[str], previous: Entry) -> tuple[list[Answer], Entry]:
        """Set the model's mix, after an epoch of `networks`. Returns val's answers, and the decisions."""
        job, model = self._job, self._model
        before = previous.get("losses", {})
        losses = before | (self._losses(networks) if self.stops_early or len(model.networks) > 1 else {})
        lowest = min(losses.values(), default=0.0)
        experts = _hopeful(self.experts(previous), losses, _HOPELESS_NATS)
        stalled = {n for n in before if self.stops_early and losses[n] > (1 - _LEAST_PROGRESS) * before[n]}

        answers: list[Answer] = []
        decisions: Entry = {"losses": losses}
        if self.trusted:
            fit = fit_mix(job, self._rows, experts, self._needed(experts, losses))
            model.mix, decisions["expected_accuracy"] = fit.mix, fit.expected_accuracy
            behind = stalled | {name for name, loss in losses.items() if loss > _BEHIND * lowest}
            experts = [name for name in experts if name in fit.kept or name not in behind]
            answers = [] if self._calibration else fit.answers
        else:
            model.mix = self._inherited or model.start_mix(experts)
        decisions |= {
            "experts": experts,
            "kept": model.experts_in(model.mix),
            "training": [name for name in networks if name in experts and name not in stalled],
            "mix": asdict(model.mix),
        }
        return answers + best_answers(job, self._val[len(answers) :]), decisions

    def _losses(self, networks: Sequence[str]) -> dict[str, float]:
        """A row that a network must skip costs it dearly, or it would seem to be the best."""
        losses = {}
        for name in networks:
            network = self._model.networks[name]
            skipped = fmean(
                not (
                    readable_part(row.question, network.can_read) and network.can_write(majority_answer(row))
                )
                for row in self._rows
            )
            losses[name] = held_out_loss(self._job, network, self._rows) + _SKIPPED_NATS * skipped
        return losses

    def _needed(self, experts: Sequence[str], losses: Mapping[str, float]) -> list[str]:
        """The best network writes the open answers. In an update, only the probe may recall the old rows."""
        networks = [name for name in experts if name in self._model.networks]
        best = sorted(networks, key=lambda name: losses.get(name, 0))[:1]
        return [*best, PROBE] if not best or self._job.recipe.checkpoint else best


def _seldom_repeat(records: Sequence[Record], digests: Mapping[str, str]) -> bool:
    """Whether most answers are given about one image only, so that most new images have new ones."""
    given = {(digests[record.image], answer_key(majority_answer(record))) for record in records}
    counts = Counter(answer for _, answer in given)
    return sum(count == 1 for count in counts.values()) > len(given) / 2


def _hopeful(experts: Sequence[str], losses: Mapping[str, float], margin: float) -> list[str]:
    bound = _HOPELESS * min(losses.values(), default=0.0) + margin
    return [name for name in experts if losses.get(name, 0) <= bound]
