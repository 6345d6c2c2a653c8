"""The questions that every contestant gets, and how many of them."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from measure import Row

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.sample import draw_sample
from lavis_hybridprompt.files import write_json

PER_IMAGE = 5
EPOCHS = 3
RECEIPT_TILES = 2


@dataclass(frozen=True)
class Scale:
    images: int
    """In each of the workloads `five` and `one`."""
    receipts: int
    """Their tiles differ in number, so peers answer all of them."""
    peer_questions: int
    """Of the other workloads, a peer takes only the first questions."""
    batches: tuple[int, ...]
    """The sizes that a peer tries, smallest first."""
    trials: int
    """How many questions a peer's setting is judged by."""
    adapter_questions: int
    default_questions: int
    stops_early: bool
    """Whether default training finds its own length. On few questions it would repeat them many times."""


SCALES = {
    "small": Scale(8, 1, 5, (1, 5), 1, 48, 64, stops_early=False),
    "full": Scale(24, 4, 20, (1, 5, 20), 4, 256, 1024, stops_early=True),
}


def write_workloads(folder: Path, scale: Scale) -> str:
    """Write a file for each workload, and say where the questions are from."""
    if real := os.environ.get("HYBRIDPROMPT_DATA"):
        scenes, source = Path(real, "daquar"), "DAQUAR's questions and SROIE's receipts"
        receipts = _fives(Path(real, "sroie/val.json"))
    else:
        scenes, source = draw_sample(), "the built-in sample, which has no receipts, so scenes stand in"
        receipts = _fives(scenes / "train.json")
    fives = _fives(scenes / "val.json")
    train = [row for rows in _by_image(scenes / "train.json") for row in rows]

    def take(groups: list[list[Row]], images: int, each: int) -> list[Row]:
        if len(groups) < images:
            raise SystemExit(f"There are too few images with {PER_IMAGE} questions in {source}.")
        return [row for _ in range(images) for row in groups.pop(0)[:each]]

    workloads = {
        "warm_up": take(fives, 1, PER_IMAGE),
        "trial": take(fives, scale.trials, 1),
        "val": take(fives, 1, PER_IMAGE),
        "one": take(fives[::-1], scale.images, 1),
        "five": take(fives, scale.images, PER_IMAGE),
        "receipts": take(receipts, scale.receipts, PER_IMAGE),
        "adapters": train[: scale.adapter_questions],
        "training": train[: scale.default_questions],
    }
    for name, rows in workloads.items():
        write_json(folder / f"{name}.json", rows)
    return source


def _by_image(path: Path) -> list[list[Row]]:
    groups = defaultdict(list)
    for record in read_records(path, need_answers=True):
        groups[record.image].append(
            {"image": record.image, "question": record.question, "answer": record.answers[0]}
        )
    return list(groups.values())


def _fives(path: Path) -> list[list[Row]]:
    return [rows for rows in _by_image(path) if len(rows) >= PER_IMAGE]
