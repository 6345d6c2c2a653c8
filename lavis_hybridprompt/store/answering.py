"""Answering many questions from image files."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from tqdm import tqdm

from lavis_hybridprompt.data.batching import answering_batches, distinct_images
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.store.features import ImageLoader

BATCH_SIZE = 64
Result = TypeVar("Result")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device '{name}' is not available here; use auto, cpu or cuda.") from error
    return device


def answer_records(
    model: AnswerModel,
    loader: ImageLoader,
    records: Sequence[Record],
    answer: Callable[[Questions], Sequence[Result]],
) -> Iterator[tuple[int, Result]]:
    """Each record's place and result, image by image. Records' answers never reach the model."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool, progress(len(records), "Answering") as bar:
        for batch in answering_batches(records, BATCH_SIZE):
            rows = [records[place] for place in batch]
            paths, images = distinct_images(rows)
            visuals = loader.encode(list(pool.map(loader.load, paths)), model)
            yield from zip(
                batch, answer(Questions(visuals, images, [row.question for row in rows])), strict=True
            )
            bar.update(len(batch))


def best_answers(
    model: AnswerModel,
    loader: ImageLoader,
    records: Sequence[Record],
    candidates: Sequence[str] | None = None,
) -> list[str]:
    answers = dict(
        answer_records(model, loader, records, lambda questions: model.best(questions, candidates))
    )
    return [answers[place] for place in range(len(records))]


def progress(total: int, title: str, *, unit: str = "question", show: bool = True, done: int = 0) -> tqdm:
    """A bar on stderr, if that is a terminal."""
    return tqdm(total=total, desc=title, unit=unit, initial=done, leave=False, disable=None if show else True)
