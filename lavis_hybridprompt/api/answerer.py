"""Loading a model and asking it questions."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import torch

from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.answering.mix import Answer
from lavis_hybridprompt.api.checks import check_top_k, checked_questions, records_to_predict
from lavis_hybridprompt.api.evaluation import evaluate_answers
from lavis_hybridprompt.api.files import Data, DataLike, PathLike
from lavis_hybridprompt.config import ZOO, Precision, model_settings
from lavis_hybridprompt.data.answers import checked_answers, read_answer_list
from lavis_hybridprompt.data.images import ImageLike
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import open_regions
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import choose_metric
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB
from lavis_hybridprompt.store.journal import journal_for
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.store.pictures import BATCH_SIZE, Pictures, check_regions, identify_images

logger = logging.getLogger(__name__)


def load(
    model: PathLike | None = None,
    *,
    answers: PathLike | Sequence[str] | None = None,
    regions: PathLike | None = None,
    device: str = "auto",
    precision: Precision | None = None,
    tiles: int | None = None,
) -> "Answerer":
    """A run, a model folder, or one of the zoo's untrained models: `base`, which is BLIP, or `smolvlm`.

    `answers`, a list or a file, are then the only ones that it gives. `regions` is a file of region features
    to use in place of the detector. `tiles` is the most that SmolVLM lays along an image's longer side.
    """
    if isinstance(answers, str | Path):
        answers = read_answer_list(Path(answers))
    candidates = None if answers is None else checked_answers(answers, "answers")
    target, name = choose_device(device), str(model or "base")
    stored = (
        None if name in ZOO and (model is None or not Path(name).exists()) else StoredModel.open(Path(name))
    )
    values = stored.settings if stored else {"arch": ZOO[name]}
    if tiles is not None and "smolvlm" not in values.get("experts", [values["arch"]]):
        raise InputError(f"Only SmolVLM reads tiles, and {name} has none. Try --model smolvlm.")
    changes = {key: value for key, value in (("precision", precision), ("tiles", tiles)) if value is not None}
    core = (
        stored.build(**changes)
        if stored
        else Ensemble(model_settings({**values, **changes}), Vocabulary.untrained())
    )
    return Answerer(core.to(target), candidates, regions, stored)


class Answerer:
    """A model that is ready to answer. `load` makes one."""

    def __init__(
        self,
        model: Ensemble,
        candidates: Sequence[str] | None = None,
        regions: PathLike | None = None,
        stored: StoredModel | None = None,
    ) -> None:
        model.check_can_answer()
        self.model, self._stored = model.eval(), stored
        self.candidates = None if candidates is None else tuple(dict.fromkeys(candidates))
        self._regions_file = Path(regions) if regions else None
        self._regions = open_regions(self._regions_file) if self._regions_file else None
        if self._regions:
            check_regions(model.settings, self._regions, may_lack_tags=bool(stored and stored.old_settings))
        self._pictures = Pictures(self._regions)

    @overload
    def ask(self, image: ImageLike, questions: str, top_k: int = 1) -> list[Answer]: ...

    @overload
    def ask(self, image: ImageLike, questions: list[str], top_k: int = 1) -> list[list[Answer]]: ...

    def ask(
        self, image: ImageLike, questions: str | list[str], top_k: int = 1
    ) -> list[Answer] | list[list[Answer]]:
        """The `top_k` best answers to a question, or to each of several, best first."""
        texts = checked_questions([questions] if isinstance(questions, str) else questions)
        check_top_k(top_k)
        ranked = self.rank([self.open(image)] * len(texts), texts, top_k)
        return ranked[0] if isinstance(questions, str) else ranked

    def open(self, image: ImageLike) -> Picture:
        """It keeps the image's features once they are made, so further questions about it cost little."""
        return self._pictures.open(image)

    def rank(
        self,
        pictures: Sequence[Picture],
        questions: Sequence[str],
        top_k: int = 1,
        choices: Sequence[tuple[str, ...]] = (),
    ) -> list[list[Answer]]:
        """For checked questions, each with its own picture and, if any has them, its own choices."""
        parts = (slice(start, start + BATCH_SIZE) for start in range(0, len(questions), BATCH_SIZE))
        batches = (Batch.of(pictures[part], questions[part], choices[part]) for part in parts)
        return [row for batch in batches for row in self.model.rank(batch, top_k, self.candidates)]

    def predict(
        self, data: DataLike, output: PathLike, *, top_k: int | None = None, evalai: PathLike | None = None
    ) -> int:
        """Write an answer for each row, in order, and return their number. An interrupted call resumes.

        With `top_k`, rows also have scores. With `evalai`, the official file of test questions,
        the ids are first checked to make a valid submission.
        """
        output = Path(output)
        records = records_to_predict(Data.of(data), output, top_k, evalai)
        digests = identify_images(records, self._regions)

        with journal_for(output, self._identity(records, digests, top_k)) as journal:
            places = [place for place in range(len(records)) if place not in journal]
            if len(places) < len(records):
                logger.info("resumed after %d of %d answers", len(records) - len(places), len(records))
            todo = [records[place] for place in places]
            for index, row in self._pictures.answer(self.model, todo, lambda batch: self._rows(batch, top_k)):
                journal.add(places[index], row)
            rows = zip(records, journal.rows(), strict=True)
            return write_predictions(
                output, (prediction_row(r, evalai=bool(evalai), **row) for r, row in rows)
            )

    def evaluate(self, data: DataLike) -> dict[str, Any]:
        """`accuracy` from 0 to 100, its `metric` and 95% `interval`, and `by_type` and `by_topic`."""
        records = Data.of(data).records(need_answers=True)
        choose_metric(records)
        identify_images(records, self._regions)
        answers, confidences = zip(*self.answer_all(records), strict=True)
        return evaluate_answers(records, answers, confidences, on_blip=self.model.is_on_blip)

    def answer_all(self, records: Sequence[Record]) -> list[Answer]:
        """The best answer to each record. Image features are cached, for data that is scored again."""
        pictures = Pictures(self._regions, DEFAULT_GB)
        ranked = dict(
            pictures.answer(self.model, records, lambda batch: self.model.rank(batch, 1, self.candidates))
        )
        return [ranked[place][0] for place in range(len(records))]

    def _rows(self, batch: Batch, top_k: int | None) -> list[dict[str, Any]]:
        if top_k is None:
            return [{"answer": answer} for answer in self.model.best(batch, self.candidates)]
        return [
            ranked[0]._asdict() | ({"answers": [answer._asdict() for answer in ranked]} if top_k > 1 else {})
            for ranked in self.model.rank(batch, top_k, self.candidates)
        ]

    def _identity(self, records: Sequence[Record], digests: dict[str, str], top_k: int | None) -> str:
        model = self.model
        digest = hashlib.sha256(repr((model.settings, model.vocabulary, self.candidates, top_k)).encode())
        for tensor in model.trained_state().values() if model.vocabulary.answers else ():
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        if self._regions_file:  # its keys, unlike the digests of images, say nothing of the content
            status = self._regions_file.stat()
            digest.update(repr((self._regions_file.resolve(), status.st_size, status.st_mtime_ns)).encode())
        for record in records:
            digest.update(
                repr((record.question_id, digests[record.image], record.question, record.choices)).encode()
            )
        return digest.hexdigest()
