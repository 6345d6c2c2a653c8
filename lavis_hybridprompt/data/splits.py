"""Dividing rows so that no image, and no question, is both learnt and scored.

`digests` is the result of `check_images`: copies of an image under two names count as one. Rows keep their
order, and no choice depends on where the files live.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError


def hold_out_by_image(
    records: Sequence[Record], digests: Mapping[str, str], share: float, seed: int, at_most: int | None = None
) -> tuple[list[Record], list[Record]]:
    """The kept and the held rows. About `share` of the questions are held, or `at_most` if that is fewer."""
    if not 0 < share < 1:
        raise InputError(f"the share to hold out must be between 0 and 1, not {share}")
    sizes = Counter(digests[record.image] for record in records)
    if len(sizes) < 2:
        raise InputError(
            "cannot hold out questions by image: they are all about one image; add more, or give --val DATA"
        )
    images = sorted(sizes)
    random.Random(seed).shuffle(images)

    wanted = share * len(records) if at_most is None else min(share * len(records), at_most)
    held: set[str] = set()
    for image in images:
        # An image is taken if that brings the count nearer to what is wanted.
        if sizes[image] < 2 * wanted and len(held) < len(images) - 1:
            held.add(image)
            wanted -= sizes[image]
    held = held or {min(images, key=sizes.__getitem__)}
    return (
        [record for record in records if digests[record.image] not in held],
        [record for record in records if digests[record.image] in held],
    )


def take_shots(records: Sequence[Record], count: int, seed: int) -> list[Record]:
    """Exactly `count` rows, drawn an image at a time. With one seed, a larger draw contains a smaller."""
    if not 1 <= count <= len(records):
        raise InputError(f"cannot take {count:,} shots from {len(records):,} training questions")
    rows_by_image = defaultdict(list)
    for index, record in enumerate(records):
        rows_by_image[record.image].append(index)
    groups = list(rows_by_image.values())
    generator = random.Random(seed)
    generator.shuffle(groups)
    drawn: list[int] = []
    while len(drawn) < count:
        group = groups.pop()
        drawn += generator.sample(group, len(group))
    return [records[index] for index in sorted(drawn[:count])]


def drop_repeats(
    train: Sequence[Record], scored: Sequence[Record], digests: Mapping[str, str]
) -> list[Record]:
    """`train` without the rows that ask a scored row's question about the same image."""

    def identity(record: Record) -> tuple[str, str]:
        return digests[record.image], "".join(record.question.casefold().split()).rstrip("?.!,;:\u2026\uff1f")

    taken = set(map(identity, scored))
    return [record for record in train if identity(record) not in taken]


def shared_images(a: Sequence[Record], b: Sequence[Record], digests: Mapping[str, str]) -> int:
    return len({digests[record.image] for record in a} & {digests[record.image] for record in b})
