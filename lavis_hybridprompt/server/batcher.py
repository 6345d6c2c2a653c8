"""One thread runs the model. Requests that arrive while it is busy form its next batch."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

from lavis_hybridprompt.answering.batch import Picture
from lavis_hybridprompt.answering.mix import Answer
from lavis_hybridprompt.answering.pools import LIST_POOL
from lavis_hybridprompt.api.answerer import Answerer
from lavis_hybridprompt.store.pictures import BATCH_SIZE

_BATCH_IMAGES = 8  # everyone in a batch waits for all of its images
_BATCH_CANDIDATES = BATCH_SIZE * LIST_POOL


@dataclass(eq=False)
class _Job:
    picture: Picture
    questions: Sequence[str]
    top_k: int
    choices: tuple[str, ...]
    ranked: asyncio.Future[list[list[Answer]]] = field(default_factory=asyncio.Future)

    @property
    def candidates(self) -> int:
        """About how many answers the model must score for it."""
        return len(self.questions) * max(LIST_POOL, self.top_k, len(self.choices))


class Batcher:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: list[_Job] = []
        self._working: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        """The requests that wait for the model."""
        return len(self._waiting)

    async def rank(
        self, picture: Picture, questions: Sequence[str], top_k: int, choices: tuple[str, ...]
    ) -> list[list[Answer]]:
        """If it is cancelled before its turn, the model never sees it."""
        job = _Job(picture, questions, top_k, choices)
        self._waiting.append(job)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        try:
            return await job.ranked
        finally:
            if job in self._waiting:
                self._waiting.remove(job)

    async def _work(self) -> None:
        while self._waiting:
            await self._answer(self._take_batch())

    def _take_batch(self) -> list[_Job]:
        """The oldest request, and those that fit beside it. `top_k` steers the search, so theirs is equal."""
        batch = [self._waiting.pop(0)]
        for job in list(self._waiting):
            larger = [*batch, job]
            if (
                job.top_k == batch[0].top_k
                and len({member.picture for member in larger}) <= _BATCH_IMAGES
                and sum(member.candidates for member in larger) <= _BATCH_CANDIDATES
            ):
                batch = larger
                self._waiting.remove(job)
        return batch

    async def _answer(self, batch: Sequence[_Job]) -> None:
        """A batch that fails is halved until the request at fault is alone."""
        batch = [job for job in batch if not job.ranked.cancelled()]
        if not batch:
            return
        rows = [(job.picture, question, job.choices) for job in batch for question in job.questions]
        pictures, questions, choices = zip(*rows, strict=True)
        work = self._thread.submit(self._answerer.rank, pictures, questions, batch[0].top_k, choices)
        try:
            ranked = iter(await asyncio.wrap_future(work))
        except Exception as error:
            if len(batch) == 1:
                if not batch[0].ranked.cancelled():
                    batch[0].ranked.set_exception(error)
                return
        else:
            for job in batch:
                own = list(islice(ranked, len(job.questions)))
                if not job.ranked.cancelled():
                    job.ranked.set_result(own)
            return
        del work  # its traceback holds the failed batch's tensors, and memory may be what ran out
        await self._answer(batch[: len(batch) // 2])
        await self._answer(batch[len(batch) // 2 :])
