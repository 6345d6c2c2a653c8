"""LAVIS's VQA task, for any of our data formats, under our runner or LAVIS's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lavis.common.config import Config
from lavis.common.dist_utils import is_main_process
from lavis.common.registry import registry
from lavis.tasks.vqa import VQATask
from torch import Tensor

from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.config import AdversarialSettings
from lavis_hybridprompt.data.answers import read_answer_list
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.plugin.config import RecipeConfig
from lavis_hybridprompt.plugin.datasets import QuestionDataset, build_dataset
from lavis_hybridprompt.plugin.evaluator import lavis_accuracy
from lavis_hybridprompt.plugin.models import PluginModel, model_for_rows
from lavis_hybridprompt.training.processes import gather
from lavis_hybridprompt.training.task import Task


class LavisSteps(Task):
    """The trainer's steps, through the registered model and LAVIS's evaluator."""

    def __init__(self, model: PluginModel) -> None:
        self._model = model

    def start(self, model: Ensemble) -> None:
        self._model.adopt(model)

    def losses(
        self,
        network: Network,
        batch: Batch,
        labels: Sequence[Label],
        progress: float = 1.0,
        adversarial: AdversarialSettings | None = None,
    ) -> dict[str, Tensor]:
        samples = {"network": network, "batch": batch, "labels": labels}
        parts = self._model({**samples, "progress": progress, "adversarial": adversarial})
        del parts["loss"]
        return parts

    def report(
        self, model: Ensemble, records: Sequence[Record], answers: Sequence[str], metric: str | None
    ) -> dict[str, Any]:
        report = super().report(model, records, answers, metric)
        if report["metric"] == "vqa_accuracy" and not any(record.weights for record in records):
            report["lavis_accuracy"] = lavis_accuracy(records, answers)
        return report


@registry.register_task("hybrid_vqa")
class HybridVQATask(VQATask):
    config: RecipeConfig
    datasets: dict[str, dict[str, QuestionDataset]]
    steps: LavisSteps

    @classmethod
    def setup_task(cls, cfg: Config) -> "HybridVQATask":
        task = super().setup_task(cfg)
        task.config = RecipeConfig.of(cfg)
        return task

    def build_datasets(self, cfg: Config) -> dict[str, dict[str, QuestionDataset]]:
        datasets, processors = self.config.recipe.datasets, self.config.config.preprocess
        datasets.make_ready()
        self.datasets = {
            name: {split: build_dataset(name, data, split, processors) for split in data.files}
            for name, data in datasets.named.items()
        }
        return self.datasets

    @property
    def rows(self) -> dict[str, list[Record]]:
        return self.config.recipe.datasets.joined(
            {name: {split: d.annotation for split, d in own.items()} for name, own in self.datasets.items()}
        )

    def build_model(self, cfg: Config) -> PluginModel:
        """Its weights load when they are first needed, since our runner hands it those that it trains."""
        recipe, kind = self.config.recipe, registry.get_model_class(self.config.model_cfg.arch)

        def build() -> Ensemble:
            if recipe.checkpoint:
                return recipe.checkpoint.build(**recipe.model.model_dump())
            return model_for_rows(recipe.model, self.rows.get("train", ()), recipe.data.max_answers)

        self._model = model = kind(build)
        self.steps = LavisSteps(model)
        for dataset in (dataset for own in self.datasets.values() for dataset in own.values()):
            dataset.vis_processor = model.process_image
        return model

    # Only LAVIS's own runner calls these.

    def before_evaluation(self, model: PluginModel, dataset: QuestionDataset, **unused: object) -> None:
        listed, self._scored = self.config.recipe.data.answer_list, dataset.annotation
        self.answer_list = read_answer_list(listed) if listed else None

    def evaluation(self, model: PluginModel, data_loader: Any, cuda_enabled: bool = True) -> list[Any]:
        return super().evaluation(model, data_loader, cuda_enabled=False)  # the model moves what it needs

    def valid_step(self, model: PluginModel, samples: Mapping[str, Any]) -> list[tuple[int, str]]:
        answers = model.predict_answers(samples, answer_list=self.answer_list)
        return list(zip(samples["instance_id"], answers, strict=True))

    def after_evaluation(
        self, val_result: list[tuple[int, str]], split_name: str, **unused: object
    ) -> dict[str, Any] | None:
        by_row, records = dict(gather(val_result)), self._scored  # the sampler pads with repeats
        if not is_main_process():
            return None
        answers = [by_row[row] for row in range(len(records))]
        rows = (
            prediction_row(r, answer, evalai=r.has_id) for r, answer in zip(records, answers, strict=True)
        )
        write_predictions(Path(registry.get_path("result_dir"), f"{split_name}_vqa_result.json"), rows)
        if not records[0].answers:
            return {}
        report = self.steps.report(self._model.core, records, answers, self.config.recipe.run.metric)
        return {**report, "agg_metrics": report["accuracy"]}
