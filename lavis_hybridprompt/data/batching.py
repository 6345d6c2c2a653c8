"""Which questions go together. Questions about one image share its keys and values."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lavis_hybridprompt.data.records import Record

Batch = list[int]
"""Places in a list of records."""

_IMAGES_PER_BATCH = 16
# More would save little work, and would fill a training batch with the same few images.
_TRAINING_QUESTIONS_PER_IMAGE = 4


def _by_image(records: Sequence[Record]) -> Iterable[Batch]:
    groups = defaultdict(list)
    for place, record in enumerate(records):
        groups[record.image].append(place)
    return groups.values()


def _cut(places: Batch, size: int) -> list[Batch]:
    return [places[start : start + size] for start in range(0, len(places), size)]


def answering_batches(records: Sequence[Record], size: int) -> list[Batch]:
    """An image's questions stay in one batch unless they alone exceed it."""
    batches: list[Batch] = []
    images = 0
    for group in _by_image(records):
        for part in _cut(group, size):
            if not batches or len(batches[-1]) + len(part) > size or images == _IMAGES_PER_BATCH:
                batches.append([])
                images = 0
            batches[-1] += part
            images += 1
    return batches


@dataclass(frozen=True)
class Step:
    """One process's part of an optimizer step."""

    batches: list[Batch]
    shares: list[float]
    """Each batch's share of the step's questions, over all processes."""


def training_steps(
    records: Sequence[Record], seed: str, batch_size: int, accumulation: int, rank: int, world_size: int
) -> list[Step]:
    """One epoch. Which questions share a step depends only on the seed and the global batch size."""
    rng, together = random.Random(seed), _TRAINING_QUESTIONS_PER_IMAGE
    parts = [part for group in _by_image(records) for part in _cut(rng.sample(group, len(group)), together)]
    rng.shuffle(parts)
    steps = []
    for step in _cut([place for part in parts for place in part], batch_size * accumulation * world_size):
        mine = step[len(step) * rank // world_size : len(step) * (rank + 1) // world_size]
        batches = _cut(mine, batch_size)
        # A process with no question still takes part in the exchange of gradients.
        steps.append(Step(batches or [step[:1]], [len(batch) / len(step) for batch in batches] or [0.0]))
    return steps


def distinct_images(records: Sequence[Record]) -> tuple[list[str], list[int]]:
    """The images, and each record's place among them."""
    places: dict[str, int] = {}
    index = [places.setdefault(record.image, len(places)) for record in records]
    return list(places), index
