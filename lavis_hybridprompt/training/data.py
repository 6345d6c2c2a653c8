"""Turning a recipe's rows into splits that share nothing they should not."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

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
_FOLDERS = 4
"""An update looks for moved images in this many of its new images' folders."""

Rows = Sequence[Record]


@dataclass(frozen=True)
class TrainingData:
    splits: Mapping[str, Rows]
    """Any of train, val and test, and further data sets' scored splits, such as gqa_val."""
    digests: Mapping[str, str]
    regions: RegionSource | None
    val_is_held_out: bool
    """Whether val came out of the training file, so that it may be learnt in the end."""
    relearnt: int = 0
    """How many rows at the end of train an update's checkpoint has learnt already."""

    @classmethod
    def prepare(
        cls, files: Mapping[str, Rows], recipe: Recipe, regions: RegionSource | None
    ) -> "TrainingData":
        settings, seed, splits = recipe.data, recipe.run.seed, dict(files)
        scored = [name for name in files if name != "train"]
        if not (scored if recipe.run.evaluate else "train" in files):
            required = "test or val" if recipe.run.evaluate else "train"
            raise InputError(f"datasets.{DATASET}.build_info.annotations needs {required}.")
        for name in scored:
            if name == "val" or any(record.answers for record in files[name]):
                choose_metric(files[name], recipe.run.metric)
        digests = identify_images([record for records in splits.values() for record in records], regions)
        held_out, earlier = False, list[Record]()
        if "train" in splits:
            earlier = _earlier_rows(recipe.checkpoint, splits["train"], digests, regions)
            for name in scored:
                splits["train"] = _without_repeats(splits["train"], splits[name], _title(name), digests)
                earlier = drop_repeats(earlier, splits[name], digests)
            one_image = len({digests[record.image] for record in splits["train"]}) == 1
            if "val" not in splits and recipe.checkpoint and one_image:
                # Nothing of a correction can be held out. These rows are too few to decide anything.
                splits["val"] = splits["train"][: FEWEST_TO_FIT - 1]
                choose_metric(splits["val"], recipe.run.metric)
            elif "val" not in splits:
                held_out = not settings.shots  # with shots, the user has bounded what may be learnt
                splits["train"], splits["val"] = _hold_out(splits["train"], recipe, digests)
                choose_metric(splits["val"], recipe.run.metric)
                logger.info("Held out %d questions, by image, for validation.", len(splits["val"]))
            if settings.shots:
                splits["train"] = _shots(splits["train"], settings.shots, len(files["train"]), seed)
            splits["train"] = [*splits["train"], *earlier]
        data = cls(splits, digests, regions, held_out, len(earlier))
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
                    _title(name),
                )

    def with_val_sample(self, most: int | None, seed: int) -> "TrainingData":
        """With at most that many questions of a user's val, on whole images."""
        val = self.splits["val"]
        if most is None or len(val) <= most or self.val_is_held_out:
            return self
        return replace(self, splits={**self.splits, "val": take_shots(val, most, seed)})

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
        for name, records in self.splits.items():
            if name != "train" and records[0].answers:
                share = 100 * reachable_share(records, answers)
                message = "%.1f%% of %s answers are reachable with the %d known answers."
                logger.info(message, share, _title(name), len(answers))

    def set_aside_calibration(self, share: float | None, seed: int) -> tuple[Rows, Rows]:
        """The rows to train on, and those on which the mix is fitted in place of val, if any."""
        new = len(self.splits["train"]) - self.relearnt  # what is learnt already would flatter the fit
        train, earlier = self.splits["train"][:new], self.splits["train"][new:]
        if share is None:
            needed = len(self.splits["val"]) < FEWEST_TO_FIT and not self.val_is_held_out
            share = 0.2 if needed and 0.2 * len(train) >= FEWEST_TO_FIT else 0.0
        images = len({self.digests[record.image] for record in train})
        if share * len(train) < _SMALLEST_CALIBRATION or images < 1 / share:
            return self.splits["train"], []
        kept, held = hold_out_by_image(train, self.digests, share, seed + 1, _LARGEST_HELD_OUT)
        return [*kept, *earlier], held

    @cached_property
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


def _title(split: str) -> str:
    return "validation" if split == "val" else split


def _hold_out(train: Rows, recipe: Recipe, digests: Mapping[str, str]) -> tuple[Rows, Rows]:
    """Only the first data set's rows are scored, so that val has one metric."""
    sources = {str(path) for path in recipe.data.files.get("train", ())}
    own = [record for record in train if record.source in sources] or train
    _, val = hold_out_by_image(own, digests, recipe.data.val_share, recipe.run.seed, _LARGEST_HELD_OUT)
    held = {digests[record.image] for record in val}
    return [record for record in train if digests[record.image] not in held], val


def _earlier_rows(
    checkpoint: StoredModel | None, new: Rows, digests: dict[str, str], regions: RegionSource | None
) -> list[Record]:
    """What the checkpoint learnt, to be learnt again. A new row replaces one with its question."""
    if checkpoint is None:
        return []
    stored = RunFolder.of_model(checkpoint.folder).rows()
    if not stored:
        logger.warning("model.checkpoint lies in no finished run that holds its rows, so it may forget them.")
        return []
    folders = [folder for folder, _ in Counter(Path(r.image).parent for r in new).most_common(_FOLDERS)]
    places = {}
    for image, digest in dict.fromkeys((record.image, digest) for record, digest in stored):
        for place in (image, *(str(folder / Path(image).name) for folder in folders)):
            with suppress(InputError):
                if (regions.find(place) if regions else file_digest(place)) == digest:
                    places[image], digests[place] = place, digest
                    break
    found = [replace(record, image=places[record.image]) for record, _ in stored if record.image in places]
    if lost := len(stored) - len(found):
        logger.warning("The images of %d of the checkpoint's rows are gone, so it may forget them.", lost)
    rows = drop_repeats(found, new, digests)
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
