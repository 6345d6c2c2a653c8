"""Turning the files of a recipe into splits that share nothing they should not."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lavis_hybridprompt.data.answers import collect_answers, reachable_share, read_answer_list
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource
from lavis_hybridprompt.data.splits import drop_repeats, hold_out_by_image, shared_images, take_shots
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.store.features import identify_images
from lavis_hybridprompt.text import answer_key
from lavis_hybridprompt.training.recipe_settings import DataSettings

logger = logging.getLogger(__name__)

_LARGEST_HELD_OUT_VALIDATION = 500
_LARGEST_CALIBRATION = 500
_SMALLEST_CALIBRATION = 16
_SCORED = {"val": "validation", "test": "test"}


@dataclass(frozen=True)
class TrainingData:
    splits: Mapping[str, Sequence[Record]]
    """Any of train, val and test."""
    digests: Mapping[str, str]
    answers: Sequence[str] | None
    """None if there is neither an answer list nor training rows."""

    @classmethod
    def prepare(
        cls,
        files: Mapping[str, Sequence[Record]],
        settings: DataSettings,
        regions: RegionSource | None,
        seed: int,
    ) -> "TrainingData":
        splits = dict(files)
        digests = identify_images([record for records in splits.values() for record in records], regions)
        answers = read_answer_list(settings.answer_list) if settings.answer_list else None
        if "train" in splits:
            for name in _SCORED.keys() & splits.keys():
                splits["train"] = _without_repeats(splits["train"], splits[name], _SCORED[name], digests)
            if "val" not in splits:
                splits["train"], splits["val"] = hold_out_by_image(
                    splits["train"], digests, settings.val_share, seed, _LARGEST_HELD_OUT_VALIDATION
                )
                logger.info("Held out %d questions, by image, for validation.", len(splits["val"]))
            if settings.shots:
                splits["train"] = _shots(splits["train"], settings.shots, len(files["train"]), seed)
            answers = answers or collect_answers(splits["train"], settings.max_answers)
        data = cls(splits, digests, answers)
        data._report()
        return data

    def _report(self) -> None:
        for name, records in self.splits.items():
            images = len({self.digests[record.image] for record in records})
            logger.info("%s: %d questions on %d images.", name, len(records), images)
            if name == "train":
                continue
            if shared := shared_images(self.splits.get("train", ()), records, self.digests):
                logger.warning(
                    "%d %s images are shared with training, which may flatter the score.",
                    shared,
                    _SCORED[name],
                )
            if self.answers and records[0].answers:
                share = 100 * reachable_share(records, self.answers)
                logger.info(
                    "%.1f%% of %s answers are reachable with the %d known answers.",
                    share,
                    _SCORED[name],
                    len(self.answers),
                )

    def set_aside_calibration(self, share: float, seed: int) -> tuple[Sequence[Record], Sequence[Record]]:
        """The rows to train on, and those on which the score's weights are fitted, if there are enough."""
        train = self.splits["train"]
        if (
            share * len(train) < _SMALLEST_CALIBRATION
            or len({self.digests[r.image] for r in train}) < 1 / share
        ):
            return train, []
        kept, held = hold_out_by_image(train, self.digests, share, seed + 1, _LARGEST_CALIBRATION)
        # An answer that only these rows give is in the list, but the heads never learn it.
        learnt = {answer_key(answer) for record in kept for answer in record.answers}
        return kept, [record for record in held if not learnt.isdisjoint(map(answer_key, record.answers))]

    def fingerprints(self) -> dict[str, str]:
        """Each split's content, wherever its files lie."""
        prints = {}
        for name, records in self.splits.items():
            digest = hashlib.sha256()
            for r in records:
                digest.update(
                    repr((r.question_id, self.digests[r.image], r.question, r.answers, r.topic)).encode()
                )
            prints[name] = digest.hexdigest()[:16]
        return prints


def _without_repeats(
    train: Sequence[Record], scored: Sequence[Record], name: str, digests: Mapping[str, str]
) -> Sequence[Record]:
    kept = drop_repeats(train, scored, digests)
    if not kept:
        raise InputError(f"{train[0].source}: every training row repeats a {name} row's image and question.")
    if len(kept) < len(train):
        logger.warning(
            "Left out %d training rows that repeat a %s row's image and question.",
            len(train) - len(kept),
            name,
        )
    return kept


def _shots(train: Sequence[Record], shots: int, in_file: int, seed: int) -> Sequence[Record]:
    """Rows that were held out or dropped still count toward a request for the whole file."""
    return train if len(train) < shots <= in_file else take_shots(train, shots, seed)
