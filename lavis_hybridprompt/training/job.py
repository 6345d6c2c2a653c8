"""One run's parts, built once from its recipe and data."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch

from lavis_hybridprompt.answering.batch import Batch, encode
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.data.batching import answering_batches, distinct_images
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.network import BackboneNetwork
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.progress import progress
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB, affordable_gb, entry_bytes
from lavis_hybridprompt.store.model_folder import WEIGHTS
from lavis_hybridprompt.store.pictures import Pictures
from lavis_hybridprompt.store.run_folder import Entry, RunFolder
from lavis_hybridprompt.training.data import TrainingData
from lavis_hybridprompt.training.labels import build_vocabulary, choose_topics, extended_vocabulary, label_of
from lavis_hybridprompt.training.processes import gather, is_main, rank, world_size
from lavis_hybridprompt.training.recipe import Recipe
from lavis_hybridprompt.training.task import Task
from lavis_hybridprompt.training.tensorboard import TensorBoard

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_PRIMING_IMAGES = 32


class Job:
    def __init__(
        self, recipe: Recipe, data: TrainingData, folder: RunFolder, device: torch.device, task: Task
    ) -> None:
        self.recipe, self.run, self.data, self.folder, self.task = recipe, recipe.run, data, folder, task
        self.device = device
        cache_gb = DEFAULT_GB if self.run.cache_gb is None else self.run.cache_gb
        self.pictures = Pictures(data.regions, cache_gb, self.run.num_workers)
        self.candidates: tuple[str, ...] | None = None
        """An answer list that replaces the checkpoint's own, for scoring it."""
        self.model = self.build_model()
        task.start(self.model)
        self._check_questions()

    def build_model(self) -> Ensemble:
        """As it is before training. The answers and topics come from the training rows."""
        recipe, settings, start = self.recipe, self.recipe.model, self.recipe.checkpoint
        train, answers = self.data.splits.get("train", ()), self.data.answers(recipe)
        torch.manual_seed(self.run.seed)
        reads_topics = "hybrid_prompt" in getattr(settings, "experts", [settings.arch])
        backbone = load_backbone(settings) if reads_topics and train else None
        self.topics = choose_topics([*train, *self.data.learnt_last(recipe)], recipe.data.topics, backbone)
        if recipe.data.topics and not reads_topics:
            logger.warning("Only the paper's template reads topics. For that, add model.arch=hybrid_prompt.")
        if start and self.run.evaluate:
            self.candidates = answers if recipe.data.answer_list else None
            return start.build(**settings.model_dump()).to(self.device)

        closed = recipe.data.closed_answers or bool(recipe.data.answer_list)
        vocabulary = replace(build_vocabulary(train, answers, self.topics), closed=closed)
        if start:
            vocabulary = self._continued(start.vocabulary, vocabulary, reads_topics)
        model = Ensemble(settings, vocabulary, backbone)
        if start:
            model.load_trained_state(start.tensors(), start.folder / WEIGHTS, grow=True)
        model.to(self.device)
        for network in model.networks.values():
            if isinstance(network, BackboneNetwork) and not start:
                examples = list(map(self.pictures.open, distinct_images(train)[0][:_PRIMING_IMAGES]))
                network.backbone.prime(lambda: encode(examples, network.vision, self.device))  # noqa: B023
        return model

    def _continued(self, old: Vocabulary, new: Vocabulary, reads_topics: bool) -> Vocabulary:
        if reads_topics and list(self.topics.names) != old.library.topics:
            raise InputError("These training rows have other topics than model.checkpoint was trained with.")
        if self.recipe.data.answer_list and (lost := [a for a in old.answers if new.place(a) is None]):
            raise InputError(
                f"{self.recipe.data.answer_list} lacks '{lost[0]}', an answer of model.checkpoint."
            )
        vocabulary = replace(extended_vocabulary(old, new), closed=old.closed or new.closed)
        logger.info(
            "The update adds %d answers to %d.", len(vocabulary.answers) - len(old.answers), len(old.answers)
        )
        return vocabulary

    def _check_questions(self) -> None:
        # No tokenizer makes more pieces of plain text than it has characters.
        safe = self.recipe.model.max_question_tokens
        rows = (record for records in self.data.splits.values() for record in records)
        doubtful = {r.question: r for r in rows if len(r.question) > safe or not r.question.isascii()}
        for text, record in doubtful.items():
            try:
                self.model.readable(text)
            except InputError as error:
                raise InputError(f"{record.where}: {error}") from None

    def plan_cache(self) -> None:
        """Training images are read most often, so they get the cache first."""
        splits, limit = self.data.splits, self.run.cache_gb
        images = distinct_images(
            [r for name in dict.fromkeys(("train", "val", *splits)) for r in splits[name]]
        )[0]
        encoders = {
            e.identity: e for e in (*self.model.encoders, *(n.vision for n in self.model.networks.values()))
        }
        encoders.pop(None, None)
        if not encoders or limit == 0 or self.data.regions:
            self.pictures = Pictures(self.data.regions, 0, self.run.num_workers)
            return
        example = [self.pictures.open(images[0])]
        with torch.no_grad():
            each_gb = (
                sum(entry_bytes(encode(example, e.eval(), self.device)[0]) for e in encoders.values()) / 1e9
            )
        limit = affordable_gb(len(images) * each_gb) if limit is None else limit
        self.pictures = Pictures(None, limit, self.run.num_workers)
        if (fitting := int(limit / each_gb)) < len(images):
            self.pictures.admitted = set(images[:fitting])
            message = "The feature cache (%.3g GB) holds %d of the %d images, training images first."
            logger.warning(message, limit, fitting, len(images))
        else:
            logger.info(
                "The feature cache holds all %d images (%.1f GB).", len(images), len(images) * each_gb
            )

    def labels(self, records: Sequence[Record], places: Iterable[int], seed: str = "") -> list[Label]:
        return [label_of(records[i], self.topics, int(digest((seed, i)), 16)) for i in places]

    @torch.no_grad()
    def collect(
        self,
        records: Sequence[Record],
        title: str,
        encoders: Sequence[ImageEncoder],
        work: Callable[[Batch, list[int]], Iterable[Result]],
    ) -> list[Result]:
        """One result for each record, in order, on every process. Each is worked out by one of them."""
        self.model.eval()
        plan = answering_batches(records, self.run.batch_size_eval)[rank() :: world_size()]
        results: list[tuple[int, Result]] = []
        with progress(len(plan), title, unit="batch", show=is_main()) as bar:
            for places, batch in zip(plan, self.pictures.batches(records, plan, encoders), strict=True):
                results += zip(places, work(batch, places), strict=True)
                bar.update()
        return [result for _, result in sorted(gather(results), key=lambda pair: pair[0])]

    def log(self, entry: Entry) -> None:
        if is_main():
            if self.run.tensorboard:
                self._tensorboard.add(entry)
            self.folder.log(entry)

    @cached_property
    def _tensorboard(self) -> TensorBoard:
        return TensorBoard(self.folder.path / "tensorboard", self.folder.entries())


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
