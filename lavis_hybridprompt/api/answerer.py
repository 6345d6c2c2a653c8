"""Loading a model and asking it questions."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, overload

import torch

from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.answering.experts import PROBE
from lavis_hybridprompt.answering.mix import Answer
from lavis_hybridprompt.api.checks import (
    check_min_score,
    check_page_output,
    check_top_k,
    checked_choices,
    checked_questions,
)
from lavis_hybridprompt.api.evaluation import check_evaluation, evaluate_answers
from lavis_hybridprompt.api.extras import require_plugin_for
from lavis_hybridprompt.api.files import Data, DataLike, PathLike
from lavis_hybridprompt.api.prediction import PredictionRequest
from lavis_hybridprompt.api.replies import confident
from lavis_hybridprompt.config import ZOO, Precision, model_settings
from lavis_hybridprompt.data.answers import checked_answers, majority_answer, read_answer_list
from lavis_hybridprompt.data.images import ImageLike, file_digest, load_image
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import open_regions
from lavis_hybridprompt.data.text_files import Faults
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.reports.explanation import TrainingRow
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB
from lavis_hybridprompt.store.journal import journal_for
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.store.pictures import BATCH_SIZE, Pictures, check_regions, identify_images
from lavis_hybridprompt.store.run_folder import RunFolder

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
    require_plugin_for(values["arch"])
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
    def ask(
        self,
        image: ImageLike,
        questions: str,
        top_k: int = 1,
        *,
        choices: Iterable[str] | None = None,
        min_score: float | None = None,
    ) -> list[Answer]: ...

    @overload
    def ask(
        self,
        image: ImageLike,
        questions: list[str],
        top_k: int = 1,
        *,
        choices: Iterable[str] | None = None,
        min_score: float | None = None,
    ) -> list[list[Answer]]: ...

    def ask(
        self,
        image: ImageLike,
        questions: str | list[str],
        top_k: int = 1,
        *,
        choices: Iterable[str] | None = None,
        min_score: float | None = None,
    ) -> list[Answer] | list[list[Answer]]:
        """The `top_k` best answers to a question, or to each of several, best first.

        Only `choices` may answer, if given. Answers below `min_score` are left out, so a list may be empty.
        """
        texts = checked_questions([questions] if isinstance(questions, str) else questions)
        check_top_k(top_k)
        check_min_score(min_score)
        allowed = [checked_choices(choices)] * len(texts)
        ranked = self.rank([self.open(image)] * len(texts), texts, top_k, allowed)
        kept = [confident(answers, min_score) for answers in ranked]
        return kept[0] if isinstance(questions, str) else kept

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
        self,
        data: DataLike,
        output: PathLike | None = None,
        *,
        questions: str | Sequence[str] = (),
        top_k: int | None = None,
        min_score: float | None = None,
        evalai: PathLike | None = None,
    ) -> list[dict[str, Any]] | int:
        """An answer for each row, in order. `questions` are asked of each image in the folder `data`.

        Without `output` the rows are returned. With it they are written and counted, and an interrupted call
        resumes. With `top_k` they have scores. Below `min_score` the answer is None. With `evalai`, the
        official file of test questions, the ids are first checked to make a valid submission.
        """
        return self.fulfil(PredictionRequest.checked(data, output, questions, top_k, min_score, evalai))

    def fulfil(self, request: PredictionRequest) -> list[dict[str, Any]] | int:
        """`predict`, for a request that was checked before the model was loaded."""
        records, output = request.records, request.output
        digests = self._check_rows(records)

        def answer(todo: Sequence[Record]) -> Iterator[tuple[int, dict[str, Any]]]:
            return self._pictures.answer(self.model, todo, lambda batch: self._cells(batch, request))

        def rows(cells: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
            pairs = zip(records, cells, strict=True)
            return (prediction_row(record, evalai=request.evalai, **own) for record, own in pairs)

        if output is None:
            found = dict(answer(records))
            return list(rows(found[place] for place in range(len(records))))
        with journal_for(output, self._identity(request, digests)) as journal:
            places = [place for place in range(len(records)) if place not in journal]
            if len(places) < len(records):
                logger.info("resumed after %d of %d answers", len(records) - len(places), len(records))
            for index, cells in answer([records[place] for place in places]):
                journal.add(places[index], cells)
            return write_predictions(output, rows(journal.rows()))

    def evaluate(
        self,
        data: DataLike,
        *,
        metric: str | None = None,
        report: PathLike | None = None,
        min_score: float | None = None,
    ) -> dict[str, Any]:
        """`accuracy` from 0 to 100, its `metric` and 95% `interval`, and `by_type` and `by_topic`.

        `report` names an HTML page to write, for which the untrained model answers the questions too.
        """
        data = Data.of(data)
        records = check_evaluation(data, metric, report, min_score)
        self._check_rows(records)
        answers, confidences = zip(*self.answer_all(records), strict=True)
        name = "/".join(self._stored.folder.resolve().parts[-2:]) if self._stored else "The untrained model"
        return evaluate_answers(
            records,
            answers,
            confidences,
            metric=metric,
            min_score=min_score,
            report=report,
            title=f"{name} on {data.file.name}" if data.file else name,
            on_blip=self.model.is_on_blip,
            untrained=None if report is None else self._untrained_answers(records),
            train=[record for record, _ in self._training_rows()],
        )

    def explain(self, image: ImageLike, question: str, output: PathLike) -> None:
        """Write one self-contained HTML page on how the question was answered."""
        from lavis_hybridprompt.answering.explain import explain
        from lavis_hybridprompt.reports.explain_page import write_explain_page  # loads matplotlib
        from lavis_hybridprompt.training.frozen_experts import row_key

        (question,) = checked_questions([question])
        check_page_output(Path(output), image)
        photo = load_image(image)
        rows = {
            row_key(digest, record.question): (record, digest) for record, digest in self._training_rows()
        }
        explanation = explain(
            self.model,
            photo,
            self.open(image if self._regions else photo),
            question,
            self.candidates,
            lambda key: _shown(*rows[key]) if key in rows else None,
        )
        write_explain_page(explanation, Path(output))

    def answer_all(self, records: Sequence[Record]) -> list[Answer]:
        """The best answer to each record. Image features are cached, for data that is scored again."""
        pictures = Pictures(self._regions, DEFAULT_GB)
        ranked = dict(
            pictures.answer(self.model, records, lambda batch: self.model.rank(batch, 1, self.candidates))
        )
        return [ranked[place][0] for place in range(len(records))]

    def _check_rows(self, records: Sequence[Record]) -> dict[str, str]:
        """Refuse unreadable questions and images before the work starts. Returns each image's digest."""
        with Faults(records[0].source) as faults:
            for record in {record.question: record for record in records}.values():
                try:
                    self.model.readable(record.question)
                except InputError as error:
                    faults.add(record.row, error)
        return identify_images(records, self._regions)

    def _training_rows(self) -> list[tuple[Record, str]]:
        return RunFolder.of_model(self._stored.folder).rows() if self._stored else []

    def _untrained_answers(self, records: Sequence[Record]) -> list[str] | None:
        """Those of the pretrained model that this one began as, if it is trained and began as one."""
        model = self.model
        if not (self._stored and model.has_decoder):
            return None
        if model.pretrained:  # an ensemble holds it, and with no network answers as it does
            settings, backbone = model.settings.changed(experts=[PROBE]), model.pretrained.backbone
        else:
            settings, backbone = model.settings, None
        untrained = Answerer(
            Ensemble(settings, Vocabulary.untrained(), backbone).to(model.device), self.candidates
        )
        try:
            return [answer for answer, _ in untrained.answer_all(records)]
        except InputError as error:
            logger.warning("The report leaves out the untrained model. %s", error)
            return None

    def _cells(self, batch: Batch, request: PredictionRequest) -> list[dict[str, Any]]:
        if request.top_k is None:
            return [{"answer": answer} for answer in self.model.best(batch, self.candidates)]
        return list(map(request.cells, self.model.rank(batch, request.top_k, self.candidates)))

    def _identity(self, request: PredictionRequest, digests: dict[str, str]) -> str:
        model, options = self.model, (self.candidates, request.top_k, request.min_score)
        digest = hashlib.sha256(repr((model.settings, model.vocabulary, options)).encode())
        for tensor in model.trained_state().values() if model.vocabulary.answers else ():
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        if self._regions_file:  # its keys, unlike the digests of images, say nothing of the content
            status = self._regions_file.stat()
            digest.update(repr((self._regions_file.resolve(), status.st_size, status.st_mtime_ns)).encode())
        for record in request.records:
            digest.update(
                repr((record.question_id, digests[record.image], record.question, record.choices)).encode()
            )
        return digest.hexdigest()


def _shown(record: Record, digest: str) -> TrainingRow:
    """With its image, unless that has gone or changed since training."""
    image = None
    with suppress(InputError):
        image = load_image(record.image) if file_digest(record.image) == digest else None
    return TrainingRow(majority_answer(record), record.question, image)
