"""Turning a recipe's rows into splits that share nothing they should not."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lavis_hybridprompt.data.answers import collect_answers, reachable_share, read_answer_list
from lavis_hybridprompt.data.images import file_digest
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource
from lavis_hybridprompt.data.splits import drop_repeats, hold_out_by_image, shared_images, take_shots
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import choose_metric
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.store.pictures import identify_images
from lavis_hybridprompt.store.run_folder import RunFolder
from lavis_hybridprompt.text import answer_key
from lavis_hybridprompt.training.recipe import DATASET, Recipe

logger = logging.getLogger(__name__)

FEWEST_TO_FIT = 30
"""Fewer held-out questions than this are too noisy to choose weights or a length by."""
_LARGEST_HELD_OUT = 500
_SMALLEST_CALIBRATION = 16
_SCORED = {"val": "validation", "test": "test"}

Rows = Sequence[Record]


@dataclass(frozen=True)
class TrainingData:
    splits: Mapping[str, Rows]
    """Any of train, val and test."""
    digests: Mapping[str, str]
    regions: RegionSource | None
    val_is_held_out: bool
    """Whether val came out of the training file, so that it may be learnt in the end."""

    @classmethod
    def prepare(
        cls, files: Mapping[str, Rows], recipe: Recipe, regions: RegionSource | None
    ) -> "TrainingData":
        settings, seed, splits = recipe.data, recipe.run.seed, dict(files)
        required = {"val", "test"} if recipe.run.evaluate else {"train"}
        if not required & files.keys():
            raise InputError(
                f"datasets.{DATASET}.build_info.annotations needs {' or '.join(sorted(required))}."
            )
        for name, records in files.items():
            if name == "val" or (name == "test" and any(record.answers for record in records)):
                choose_metric(records, recipe.run.metric)
        digests = identify_images([record for records in splits.values() for record in records], regions)
        if "train" in splits:
            earlier = _earlier_rows(recipe.checkpoint, splits["train"], digests, regions)
            for name in _SCORED.keys() & splits.keys():
                splits["train"] = _without_repeats(splits["train"], splits[name], _SCORED[name], digests)
                earlier = drop_repeats(earlier, splits[name], digests)
            if "val" not in splits:
                splits["train"], splits["val"] = hold_out_by_image(
                    splits["train"], digests, settings.val_share, seed, _LARGEST_HELD_OUT
                )
                choose_metric(splits["val"], recipe.run.metric)
                logger.info("Held out %d questions, by image, for validation.", len(splits["val"]))
            if settings.shots:
                splits["train"] = _shots(splits["train"], settings.shots, len(files["train"]), seed)
            splits["train"] = [*splits["train"], *earlier]
        # With shots, the user has bounded what may be learnt.
        data = cls(splits, digests, regions, "val" in splits and "val" not in files and not settings.shots)
        data._log_sizes()
        return data

    def _log_sizes(self) -> None:
        for name, records in self.splits.items():
            images = len({self.digests[record.image] for record in records})
            logger.info("%s: %d questions on %d images.", name, len(records), images)
            if name != "train" and (
                shared := shared_images(self.splits.get("train", ()), records, self.digests)
            ):
                logger.warning(
                    "%d %s images are shared with training, which may flatter the score.",
                    shared,
                    _SCORED[name],
                )

    def learnt_last(self, recipe: Recipe) -> Rows:
        return self.splits["val"] if self.val_is_held_out and recipe.run.train_on_held_out else ()

    def answers(self, recipe: Recipe) -> tuple[str, ...]:
        """The given list, or else the training answers, followed by those of the rows learnt last."""
        if recipe.data.answer_list:
            return tuple(read_answer_list(recipe.data.answer_list))
        limit, rows = recipe.data.max_answers, (self.splits.get("train", ()), self.learnt_last(recipe))
        answers: dict[str, str] = {}
        for answer in (answer for part in rows for answer in collect_answers(part, limit)):
            answers.setdefault(answer_key(answer), answer)
        return tuple(answers.values())[:limit]

    def log_reachable(self, answers: Sequence[str]) -> None:
        """For a model that cannot answer outside its list."""
        for name in sorted(_SCORED.keys() & self.splits.keys(), reverse=True):
            if self.splits[name][0].answers:
                share = 100 * reachable_share(self.splits[name], answers)
                message = "%.1f%% of %s answers are reachable with the %d known answers."
                logger.info(message, share, _SCORED[name], len(answers))

    def set_aside_calibration(self, share: float | None, seed: int) -> tuple[Rows, Rows]:
        """The rows to train on, and those on which the mix is fitted in place of val, if any."""
        train = self.splits["train"]
        if share is None:
            needed = len(self.splits["val"]) < FEWEST_TO_FIT and not self.val_is_held_out
            share = 0.2 if needed and 0.2 * len(train) >= FEWEST_TO_FIT else 0.0
        images = len({self.digests[record.image] for record in train})
        if share * len(train) < _SMALLEST_CALIBRATION or images < 1 / share:
            return train, []
        return hold_out_by_image(train, self.digests, share, seed + 1, _LARGEST_HELD_OUT)

    def fingerprints(self) -> dict[str, str | None]:
        """Each split's content, wherever its files lie."""
        prints: dict[str, str | None] = dict.fromkeys(("train", "val", "test"))
        for name, records in self.splits.items():
            digest = hashlib.sha256()
            for r in records:
                content = r.question_id, self.digests[r.image], r.question, r.answers, r.topic
                digest.update(repr((*content, *filter(None, (r.choices, r.weights)))).encode())
            prints[name] = digest.hexdigest()[:16]
        return prints


def _earlier_rows(
    checkpoint: StoredModel | None, new: Rows, digests: dict[str, str], regions: RegionSource | None
) -> Rows:
    """What the checkpoint learnt, to be learnt again. A new row replaces one with its question."""
    if checkpoint is None:
        return []
    stored = RunFolder.of_model(checkpoint.folder).rows()
    intact = {}
    for image, digest in dict.fromkeys((record.image, digest) for record, digest in stored):
        try:
            if (regions.find(image) if regions else file_digest(image)) == digest:
                intact[image] = digests[image] = digest
        except InputError:
            continue
    rows = drop_repeats([record for record, _ in stored if record.image in intact], new, digests)
    if lost := sum(record.image not in intact for record, _ in stored):
        logger.warning(
            "The images of %d of the checkpoint's rows are gone, so only its probe recalls them.", lost
        )
    if stored:
        logger.info("%d of the checkpoint's rows are trained on again, so that it keeps them.", len(rows))
    return rows


def _without_repeats(train: Rows, scored: Rows, name: str, digests: Mapping[str, str]) -> Rows:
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


def _shots(train: Rows, shots: int, in_file: int, seed: int) -> Rows:
    """Rows that were held out or dropped still count toward a request for the whole file."""
    return train if len(train) < shots <= in_file else take_shots(train, shots, seed)
