"""LAVIS's VQA task, on any device, for any of our data formats."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from lavis.common.dist_utils import get_world_size, is_main_process
from lavis.common.registry import registry
from lavis.tasks.vqa import VQATask
from torch import Tensor
from torch.utils.data import DataLoader

from lavis_hybridprompt.answering.ranking import SCORE_POOL
from lavis_hybridprompt.data.batching import distinct_images
from lavis_hybridprompt.data.images import file_digest
from lavis_hybridprompt.data.predictions import write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.splits import take_shots
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import choose_metric, score
from lavis_hybridprompt.models.batch import Answer, Label, Questions
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.model import BackboneModel
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.plugin.builder import QuestionBuilder, QuestionDataset
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.distributed import gather
from lavis_hybridprompt.plugin.models import PluginModel
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.store.answering import progress
from lavis_hybridprompt.store.features import ImageLoader, detector_setting
from lavis_hybridprompt.store.model_folder import WEIGHTS, model_class
from lavis_hybridprompt.store.run_folder import Identity
from lavis_hybridprompt.training.data import TrainingData
from lavis_hybridprompt.training.labels import build_vocabulary, choose_topics, label_of
from lavis_hybridprompt.training.recipe import DATASET

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_PRIMING_IMAGES = 32
_PROBE_QUESTIONS = 8192
_PROBE_SCORES = 100_000_000  # questions times answers, which bounds the memory of its fit
_CONFIDENCE_QUESTIONS = 2000


@registry.register_task("hybrid_vqa")
class HybridVQATask(VQATask):
    calibrating = False
    """Whether `evaluation`, which must then be of val, also calibrates the model's scores."""

    def build_datasets(self, cfg: RecipeConfig) -> dict[str, dict[str, QuestionDataset]]:
        self.recipe = recipe = cfg.recipe
        required = {"val", "test"} if recipe.run.evaluate else {"train"}
        if not required & recipe.data.files.keys():
            raise InputError(
                f"datasets.{DATASET}.build_info.annotations needs {' or '.join(sorted(required))}."
            )
        built = QuestionBuilder(recipe.data).build()
        files = {split: dataset.annotation for split, dataset in built.items()}
        for split, records in files.items():
            if split == "val" or (split == "test" and any(record.answers for record in records)):
                choose_metric(records)
        self.regions = recipe.data.regions.open() if recipe.data.regions else None
        self.data = TrainingData.prepare(files, recipe.data, self.regions, recipe.run.seed)
        like = next(iter(built.values()))
        self.datasets = {split: like.holding(records) for split, records in self.data.splits.items()}
        return {DATASET: self.datasets}

    def build_model(self, cfg: RecipeConfig) -> PluginModel:
        """Call after `build_datasets`: the answers and topics come from the training rows."""
        self.recipe = recipe = cfg.recipe
        train = self.data.splits.get("train", ())
        settings = recipe.model
        if self.regions and not recipe.checkpoint and "detector" not in settings.model_fields_set:
            settings = settings.changed(detector=detector_setting(self.regions))
        self.topics = choose_topics(train, recipe.data.topics, settings) if train else Topics.builtin()
        torch.manual_seed(recipe.run.seed)
        if recipe.checkpoint:
            core = recipe.checkpoint.build(**settings.model_dump())
            self._check_continuation(core.vocabulary)
        else:
            core = model_class(settings.arch)(
                settings, build_vocabulary(train, self.data.answers or (), self.topics)
            )
        if recipe.run.evaluate:
            core.check_can_answer()
        elif isinstance(core, HybridPrompt):
            self._add_fitting_splits(core)

        model = PluginModel(core).to(cfg.run_cfg.device)
        self.images = ImageLoader(core, self.regions, recipe.run.cache_gb)
        for dataset in self.datasets.values():
            dataset.images = self.images
        if isinstance(core, BackboneModel) and not recipe.checkpoint:
            examples = distinct_images(train)[0][:_PRIMING_IMAGES]
            core.backbone.prime(lambda: self.images.encode(list(map(self.images.load, examples)), core))
        self.settings = core.settings
        return model

    def _add_fitting_splits(self, core: HybridPrompt) -> None:
        train, seed = self.datasets["train"], self.recipe.run.seed
        rows = train.annotation
        if core.probe:
            count = min(len(rows), _PROBE_QUESTIONS, _PROBE_SCORES // len(core.vocabulary.answers))
            self.datasets["probe"] = train.holding(take_shots(rows, count, seed))
        if core.fits_score_weights:
            train.annotation, held = self.data.set_aside_calibration(self.recipe.data.calibration_share, seed)
            if held:
                aside = len(rows) - len(train.annotation)
                logger.info("%d training questions are set aside to fit the score's weights.", aside)
                self.datasets["calibration"] = train.holding(held)

    def _check_continuation(self, vocabulary: Vocabulary) -> None:
        recipe = self.recipe
        if recipe.run.evaluate:
            self.answer_list = self.data.answers if recipe.data.answer_list else None
        elif recipe.data.answer_list and tuple(self.data.answers or ()) != vocabulary.answers:
            raise InputError(f"{recipe.data.answer_list} is not the answer list of model.checkpoint.")
        elif list(self.topics.names) != vocabulary.library.topics:
            raise InputError("These training rows have other topics than model.checkpoint was trained with.")
        elif new := [answer for answer in self.data.answers or () if vocabulary.place(answer) is None]:
            logger.warning(
                "model.checkpoint keeps its answer list, which lacks %d of the training answers.", len(new)
            )

    def identity(self, model: PluginModel) -> Identity:
        data, start = self.recipe.data, self.recipe.checkpoint
        vocabulary = model.core.vocabulary
        return {
            "model": model.core.settings.model_dump(),
            "run": self.recipe.run.that_shape_results(get_world_size()),
            "data": {
                **dict.fromkeys(("train", "val", "test")),
                **self.data.fingerprints(),
                "answers": _digest((vocabulary.answers, self.answer_list)),
                "topics": _digest((vocabulary.answer_topics, vocabulary.library.samples)),
                "calibration_share": data.calibration_share,
                "checkpoint": file_digest(start.folder / WEIGHTS) if start else None,
            },
        }

    def records(self, split: str) -> Sequence[Record]:
        return self.datasets[split].annotation

    def train_step(self, model: PluginModel, samples: Mapping[str, Any]) -> dict[str, Tensor]:
        labels = self._labels("train", samples["instance_id"], f"{self.recipe.run.seed} {samples['epoch']}")
        return model({**samples, "questions": self._questions(model, samples), "labels": labels})

    def valid_step(self, model: PluginModel, samples: Mapping[str, Any]) -> list[list[Answer]]:
        """Each question's best answer, or its whole pool where that is to calibrate the scores."""
        questions = self._questions(model, samples)
        if self.calibrating and min(samples["instance_id"]) < _CONFIDENCE_QUESTIONS:
            return model.core.rank(questions, SCORE_POOL)
        return [[Answer(answer, 1.0)] for answer in model.core.best(questions, self.answer_list)]

    def evaluation(
        self, model: PluginModel, data_loader: DataLoader, cuda_enabled: bool = False
    ) -> list[str]:
        """Every question's answer, in order, on every process."""
        ranked = _collect(data_loader, "Answering", lambda samples: self.valid_step(model, samples))
        if self.calibrating:
            pools = ranked[:_CONFIDENCE_QUESTIONS]
            model.core.calibrate(pools, self._labels("val", range(len(pools))))
        return [answers[0].answer for answers in ranked]

    def after_evaluation(
        self, val_result: list[str], split_name: str, **unused: object
    ) -> dict[str, Any] | None:
        if not is_main_process():
            return None
        records = self.records(split_name)
        path = registry.get_path("result_dir") / f"{split_name}_vqa_result.json"
        rows = zip(records, val_result, strict=True)
        write_predictions(
            path, ({"question_id": record.question_id, "answer": answer} for record, answer in rows)
        )
        if not records[0].answers:
            return {"predictions": str(path)}
        report = score(records, val_result, self.settings).report
        return {**report, "agg_metrics": report["accuracy"], "predictions": str(path)}

    @torch.no_grad()
    def fit_probe(self, model: PluginModel, data_loader: DataLoader) -> None:
        core = model.eval().core
        assert isinstance(core, HybridPrompt) and core.pretrained
        look = core.pretrained.views
        views = _collect(data_loader, "Fitting the probe", lambda s: look(self._questions(model, s)).cpu())
        labels, images = self._labels("probe", range(len(views))), distinct_images(self.records("probe"))[1]
        core.fit_probe(torch.stack(views), labels, images)

    @torch.no_grad()
    def fit_score_weights(self, model: PluginModel, data_loader: DataLoader) -> None:
        core = model.eval().core
        assert isinstance(core, HybridPrompt)

        def evidence(samples: Mapping[str, Any]) -> Iterable[np.ndarray]:
            labels = self._labels("calibration", samples["instance_id"])
            return core.evidence(self._questions(model, samples), labels)

        core.fit_score_weights(_collect(data_loader, "Fitting score weights", evidence))

    def _questions(self, model: PluginModel, samples: Mapping[str, Any]) -> Questions:
        return Questions(
            self.images.encode(samples["images"], model.core), samples["image_index"], samples["text_input"]
        )

    def _labels(self, split: str, places: Iterable[int], seed: str = "") -> list[Label]:
        records = self.records(split)
        return [label_of(records[i], self.topics, int(_digest((seed, i)), 16)) for i in places]


def _collect(
    loader: DataLoader, title: str, work: Callable[[Mapping[str, Any]], Iterable[Result]]
) -> list[Result]:
    """One result for each question of a split, in order, on every process."""
    results: list[tuple[int, Result]] = []
    with progress(len(loader), title, unit="batch", show=is_main_process()) as bar:
        for samples in loader:
            results += zip(samples["instance_id"], work(samples), strict=True)
            bar.update()
    return [result for _, result in sorted(gather(results), key=lambda pair: pair[0])]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
