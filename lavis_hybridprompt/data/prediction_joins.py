"""Finding each question's prediction: by id where the data has ids, else by image and question."""

import filecmp
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import PurePosixPath

from lavis_hybridprompt.data.embedded import PREFIX
from lavis_hybridprompt.data.images import SUFFIXES
from lavis_hybridprompt.data.prediction_rows import NAME_THE_COLUMN, Prediction, Predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.text_files import brief
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.text import answer_key

logger = logging.getLogger(__name__)


def match_predictions(records: Sequence[Record], predictions: Predictions) -> list[Prediction]:
    """Each record's prediction. One that is missing, left over or about something else is an error."""
    rows, images = predictions.rows, _Images(records, predictions)
    numbered = all(row.question_id is not None for row in rows)
    if numbered and all(record.has_id for record in records):
        return _by_id(records, predictions, images)

    with_image, with_question = all(row.image for row in rows), all(row.question for row in rows)
    keys = [(r.image if with_image else "", answer_key(r.question) if with_question else "") for r in records]
    if (with_image and with_question) or ((with_image or with_question) and len(set(keys)) == len(keys)):
        given = [
            (images.find(row.image) if with_image else "", answer_key(row.question) if with_question else "")
            for row in rows
        ]
        return _by_content(records, keys, predictions, given)
    if not numbered:
        raise InputError(
            f"{predictions.name}: each row needs a question_id, or an image and a question. "
            f"If the columns have other names, use {NAME_THE_COLUMN.format('question_id')}"
        )
    matched = _by_id(records, predictions, images)
    logger.warning(
        "%s lacks the image or the question, and %s has no ids, so they were joined by row number. "
        "That is right only if the rows have kept their order.",
        predictions.name,
        records[0].source,
    )
    return matched


def require_same_ids(wanted: Collection[str], given: Collection[str], context: str) -> None:
    wanted_set, given_set = set(wanted), set(given)
    faults = []
    if missing := [question_id for question_id in wanted if question_id not in given_set]:
        count = f"{len(missing):,} of {len(wanted):,}"
        faults.append(f"answers are missing for {count} questions (question_id {_some(missing)})")
    if unknown := [question_id for question_id in given if question_id not in wanted_set]:
        count = f"{len(unknown):,} of {len(given):,}"
        faults.append(f"{count} answers have an unknown id (question_id {_some(unknown)})")
    if faults:
        raise InputError(f"{context}: {'; '.join(faults)}")


def _by_id(records: Sequence[Record], predictions: Predictions, images: "_Images") -> list[Prediction]:
    """Ids are compared as text, because a CSV file cannot tell 12 from "12"."""
    by_id: dict[str, Prediction] = {}
    for row in predictions.rows:
        if (first := by_id.setdefault(str(row.question_id), row)) is not row:
            raise InputError(
                f"{predictions.name}, row {row.row}: question_id {brief(row.question_id)} "
                f"is also on row {first.row}"
            )
    ids = [str(record.question_id) for record in records]
    require_same_ids(ids, by_id, f"{predictions.name} does not match {records[0].source}")
    matched = [by_id[question_id] for question_id in ids]
    for record, row in zip(records, matched, strict=True):
        if row.question and record.question and not _same_question(row.question, record.question):
            theirs, ours = row.question, record.question
        elif row.image and record.image and not images.same(row.image, record.image):
            theirs, ours = row.image, record.image_name or record.image
        else:
            continue
        raise InputError(
            f"{predictions.name}, row {row.row}: question_id {brief(row.question_id)} has {brief(theirs)} "
            f"here, but {brief(ours)} in {record.where}"
        )
    return matched


def _same_question(one: str, other: str) -> bool:
    """Other tools add choices or an instruction on further lines."""
    if one == other:
        return True
    shorter, longer = sorted((one, other), key=len)
    return answer_key(shorter) in (answer_key(longer), answer_key(longer.partition("\n")[0]))


def _by_content(
    records: Sequence[Record],
    keys: Sequence[tuple[str, str]],
    predictions: Predictions,
    given: Sequence[tuple[str, str]],
) -> list[Prediction]:
    asked, answered = defaultdict(list), defaultdict(list)
    for place, key in enumerate(keys):
        asked[key].append(place)
    for pair, row in zip(given, predictions.rows, strict=True):
        answered[pair].append(row)

    missing = [records[p] for key, places in asked.items() for p in places[len(answered.get(key, ())) :]]
    extra = [row for pair, rows in answered.items() for row in rows[len(asked.get(pair, ())) :]]
    faults = []
    if missing:
        first = missing[0]
        faults.append(
            f"answers are missing for {len(missing):,} of {len(records):,} questions, such as its row "
            f"{first.row} ({brief(first.image_name or first.image)}, {brief(first.question)})"
        )
    if extra:
        faults.append(
            f"{len(extra):,} of {len(given):,} answers belong to no question, such as row {extra[0].row} "
            f"({brief(extra[0].image)}, {brief(extra[0].question)})"
        )
    if faults:
        raise InputError(f"{predictions.name} does not match {records[0].source}: {'; '.join(faults)}")

    matched: dict[int, Prediction] = {}
    for key, places in asked.items():
        rows = answered[key]
        if len(rows) > 1:
            rows = _among_repeats([records[place] for place in places], rows, predictions.name)
        matched.update(zip(places, rows, strict=True))
    return [matched[place] for place in range(len(records))]


def _among_repeats(records: Sequence[Record], rows: list[Prediction], name: str) -> list[Prediction]:
    """Pairs up the rows of a question that is asked of one image several times."""
    if len({row.answer for row in rows}) > 1 and len({record.answers for record in records}) > 1:
        raise InputError(
            f"{name}, rows {rows[0].row} and {rows[1].row}: one question about one image has different "
            f"predictions, and {records[0].source} gives it different answers. Give both files a question_id"
        )
    by_id = {str(row.question_id): row for row in rows}
    ids = [str(record.question_id) for record in records]
    return [by_id[question_id] for question_id in ids] if by_id.keys() == set(ids) else rows


class _Images:
    """Tells which of the data's images a prediction names. Either file may have been moved since, and the
    images need not be there, so a path also matches one that it is the end of."""

    def __init__(self, records: Sequence[Record], predictions: Predictions) -> None:
        self._predictions = predictions
        self._names = {record.image: record.image_name for record in records}
        self.find, self.same = cache(self._find), cache(self._same)

    @cached_property
    def _by_end(self) -> dict[tuple[str, ...], list[str]]:
        images = defaultdict(list)
        for image, name in self._names.items():
            for end in {*_ends(image), *_ends(name)}:
                images[end].append(image)
        return images

    def _find(self, name: str) -> str:
        """Empty if it is none of them, or could be several."""
        if (path := self._predictions.image_path(name)) in self._names:
            return path
        alike = next(filter(None, map(self._by_end.get, _ends(name))), [])
        if len(alike) > 1:
            alike = [image for image in alike if _parts(self._names[image]) == _parts(name)] or alike
        fitting = list(islice((image for image in alike if self._same(name, image)), 2))
        return fitting[0] if len(fitting) == 1 else ""

    def _same(self, name: str, image: str) -> bool:
        path = self._predictions.image_path(name)
        if path == image:
            return True
        if os.path.isfile(path) and os.path.isfile(image):  # noqa: PTH113  (pathlib raises on long names)
            return filecmp.cmp(path, image, shallow=False)
        return any(_one_ends_the_other(_parts(name), _parts(ours)) for ours in (image, self._names[image]))


@lru_cache(maxsize=1 << 16)
def _parts(path: str) -> tuple[str, ...]:
    parts = PurePosixPath(answer_key(path.removeprefix(PREFIX)).replace("\\", "/")).parts
    return tuple(part for part in parts if part not in ("/", ".."))


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix in SUFFIXES else name


def _ends(path: str) -> list[tuple[str, ...]]:
    """Without the extension, longest first."""
    parts = _parts(path)
    return [(*parts[start:-1], _stem(parts[-1])) for start in range(len(parts))]


def _one_ends_the_other(one: Sequence[str], other: Sequence[str]) -> bool:
    """One of them may leave the extension out."""
    length = min(len(one), len(other))
    if not length or one[-length:-1] != other[-length:-1]:
        return False
    return one[-1] in (other[-1], _stem(other[-1])) or _stem(one[-1]) == other[-1]


def _some(ids: Sequence[str]) -> str:
    return ", ".join([*ids[:3], *["..."] * (len(ids) > 3)])
