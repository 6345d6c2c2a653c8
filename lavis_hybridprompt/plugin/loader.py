"""Loading planned batches, in this process or in workers."""

from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader

from lavis_hybridprompt.data.batching import Batch
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.plugin.builder import QuestionDataset
from lavis_hybridprompt.plugin.interrupts import ignore_interrupts


class BatchLoader(DataLoader):
    def __init__(self, dataset: QuestionDataset, batches: Sequence[Batch], workers: int) -> None:
        super().__init__(
            dataset,
            batch_sampler=batches,
            collate_fn=partial(_collate, dataset),
            num_workers=workers,
            worker_init_fn=ignore_interrupts,
            generator=torch.Generator(),  # or starting to load would shift the random numbers of dropout
        )

    def __bool__(self) -> bool:
        """LAVIS takes an empty loader for a missing one, but a process may rightly have no batch."""
        return True

    def __iter__(self) -> Generator[dict[str, Any], None, None]:  # type: ignore[override]
        batches: Any = super().__iter__()
        try:
            for samples in batches:
                if isinstance(samples, InputError):
                    raise samples
                yield samples
        finally:
            if self.num_workers:  # they ignore the SIGTERM with which Python would end them at its exit
                batches._shutdown_workers()


def _collate(dataset: QuestionDataset, items: Sequence[dict[str, int]]) -> dict[str, Any] | InputError:
    """An error that is raised in a worker would come back with a traceback for its message."""
    try:
        return dataset.collater(items)
    except InputError as error:
        return InputError(str(error))  # a subclass may not survive pickling
