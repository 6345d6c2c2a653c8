"""Loading a model and asking it questions."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import torch

from lavis_hybridprompt.api.checks import (
    check_page_output,
    check_top_k,
    checked_questions,
    records_to_predict,
)
from lavis_hybridprompt.api.files import Data, PathLike
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.config import HybridPromptSettings, Precision
from lavis_hybridprompt.data.answers import read_answer_list
from lavis_hybridprompt.data.images import load_image
from lavis_hybridprompt.data.predictions import write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import open_regions
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Answer, Questions
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.store.answering import BATCH_SIZE, answer_records, best_answers, choose_device
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB
from lavis_hybridprompt.store.features import ImageLike, ImageLoader, identify_images
from lavis_hybridprompt.store.journal import journal_for
from lavis_hybridprompt.store.model_folder import StoredModel

logger = logging.getLogger(__name__)


def load(
    model: PathLike | None = None,
    *,
    answers: PathLike | Sequence[str] | None = None,
    regions: PathLike | None = None,
    device: str = "auto",
    precision: Precision | None = None,
) -> "Answerer":
    """A run, a model folder, or by default the zoo's untrained model, which answers as BLIP does.

    `answers`, a list or a file, replaces the model's candidates. `regions` is a file of region features
    to use in place of the detector.
    """
    candidates = read_answer_list(Path(answers)) if isinstance(answers, str | Path) else answers
    target, changes = choose_device(device), {"precision": precision} if precision else {}
    if model is None or (model == "base" and not Path(model).exists()):
        core: AnswerModel = HybridPrompt(HybridPromptSettings.parse(changes, "model"), Vocabulary.untrained())
    else:
        core = StoredModel.open(Path(model)).build(**changes)
    return Answerer(core.to(target), candidates, regions)


class Answerer:
    """A model that is ready to answer. `load` makes one."""

    def __init__(
        self, model: AnswerModel, candidates: Sequence[str] | None = None, regions: PathLike | None = None
    ) -> None:
        model.check_can_answer()
        self.model = model.eval()
        self.candidates = None if candidates is None else list(dict.fromkeys(candidates))
        self._regions_file = Path(regions) if regions else None
        self._regions = open_regions(self._regions_file) if self._regions_file else None
        self._images = ImageLoader(model, self._regions)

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
        visual, ranked = self._see(image), []
        for start in range(0, len(texts), BATCH_SIZE):
            part = texts[start : start + BATCH_SIZE]
            ranked += self.model.rank(Questions([visual], [0] * len(part), part), top_k, self.candidates)
        return ranked[0] if isinstance(questions, str) else ranked

    def predict(
        self,
        data: PathLike | Data,
        output: PathLike,
        *,
        top_k: int | None = None,
        evalai: PathLike | None = None,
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
            for index, row in answer_records(
                self.model, self._images, todo, lambda batch: self._rows(batch, top_k)
            ):
                journal.add(places[index], {"question_id": todo[index].question_id, **row})
            return write_predictions(output, journal.rows())

    def evaluate(self, data: PathLike | Data) -> dict[str, Any]:
        """`accuracy` from 0 to 100, its `metric` and 95% `interval`, and `by_type` and `by_topic`."""
        from lavis_hybridprompt.metrics import choose_metric, score  # loads LAVIS

        records = Data.of(data).records(need_answers=True)
        choose_metric(records)
        identify_images(records, self._regions)
        return score(records, self.answer_all(records), self.model.settings).report

    def answer_all(self, records: Sequence[Record]) -> list[str]:
        """The best answer to each record. Image features are cached, for data that is scored again."""
        return best_answers(
            self.model, ImageLoader(self.model, self._regions, DEFAULT_GB), records, self.candidates
        )

    def explain(self, image: ImageLike, question: str, output: PathLike) -> None:
        """Write one self-contained HTML page on how the question was answered."""
        from lavis_hybridprompt.answering.explain import explain
        from lavis_hybridprompt.reports.explain_page import write_explain_page  # loads matplotlib

        (question,) = checked_questions([question])
        check_page_output(Path(output), image)
        if not isinstance(self.model, HybridPrompt):
            raise InputError(
                f"explain shows HybridPrompt's prompts, and {self.model.settings.arch} has none."
            )
        explanation = explain(self.model, load_image(image), self._see(image), question, self.candidates)
        write_explain_page(explanation, Path(output))

    def _see(self, image: ImageLike) -> Visual:
        return self._images.encode([self._images.load(image)], self.model)[0]

    def _rows(self, questions: Questions, top_k: int | None) -> list[dict[str, Any]]:
        if top_k is None:
            return [{"answer": answer} for answer in self.model.best(questions, self.candidates)]
        return [
            ranked[0]._asdict() | ({"answers": [answer._asdict() for answer in ranked]} if top_k > 1 else {})
            for ranked in self.model.rank(questions, top_k, self.candidates)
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
            digest.update(repr((record.question_id, digests[record.image], record.question)).encode())
        return digest.hexdigest()
