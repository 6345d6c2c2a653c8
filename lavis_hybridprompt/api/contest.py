"""Training several models in turn, and scoring each on the same test rows."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from lavis_hybridprompt.answering.batch import encode
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.api.contenders import Contender
from lavis_hybridprompt.api.evaluation import with_lavis_accuracy
from lavis_hybridprompt.api.extras import require_plugin_for
from lavis_hybridprompt.api.files import Data
from lavis_hybridprompt.api.runs import CommandTask, read_splits
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.data.batching import answering_batches
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.files import write_json, write_text
from lavis_hybridprompt.metrics import score
from lavis_hybridprompt.metrics.intervals import paired_difference
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.progress import progress
from lavis_hybridprompt.reports.comparison import comparison_table, draw_comparison
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB
from lavis_hybridprompt.store.model_folder import StoredModel, pinned
from lavis_hybridprompt.store.pictures import Pictures
from lavis_hybridprompt.store.run_folder import RunFolder
from lavis_hybridprompt.training.data import TrainingData
from lavis_hybridprompt.training.recipe import Recipe
from lavis_hybridprompt.training.run import prepare_data, run_recipe

logger = logging.getLogger(__name__)
Row = dict[str, Any]

_IMAGES_AT_ONCE = 8


def hold_contest(
    contenders: Sequence[Contender],
    splits: Mapping[str, Data],
    layer: Mapping[str, Any],
    options: Mapping[str, Sequence[str]],
    output: Path,
) -> list[Row]:
    # Every mistake in the options, the data or the weights' names shows before the first model trains.
    recipes = {
        entry.name: Recipe.read(
            entry.recipe, options[entry.name], {"model": entry.model, "run": entry.run}, layer
        )
        for entry in contenders
    }
    reference = "blip_vqa" if "blip_vqa" in recipes else contenders[0].name
    files, metric = read_splits(splits, recipes[reference].datasets), recipes[reference].run.metric
    prepared: dict[str, TrainingData] = {}
    for recipe in recipes.values():
        require_plugin_for(recipe.model.arch)
        if _data_key(recipe) not in prepared:
            prepared[_data_key(recipe)] = prepare_data(recipe, files)
        pinned(recipe.model)

    rows, scores, records = [], {}, files["test"]
    # Only building one of LAVIS's models shows whether its name and file fit, so those go first.
    for entry in sorted(contenders, key=lambda entry: entry.model["arch"] != "lavis"):
        logger.info("== %s", entry.name)
        recipe = recipes[entry.name]
        row, answers = _Entry(recipe, prepared[_data_key(recipe)]).run(entry, output / "runs" / entry.name)
        write_predictions(output / f"{entry.name}.json", map(prediction_row, records, answers))
        scored = score(records, answers, metric, on_blip=row.pop("on_blip"))
        report = with_lavis_accuracy(scored.report, records, answers)
        rows.append({"model": entry.name, **report, **row, "difference": None, "difference_interval": None})
        scores[entry.name] = scored.scores
    rows.sort(key=lambda row: list(recipes).index(row["model"]))
    images = [record.image for record in records]
    for row in rows:
        if row["model"] != reference:
            difference, interval = paired_difference(scores[row["model"]], scores[reference], images)
            row.update(difference=difference, difference_interval=list(interval))
    write_json(output / "comparison.json", rows)
    write_text(output / "comparison.md", comparison_table(rows) + "\n")
    draw_comparison(rows, output / "comparison.png")
    return rows


def _data_key(recipe: Recipe) -> str:
    """All that decides the splits. It is the same for every model, unless one has options of its own."""
    return repr((recipe.data, recipe.run.seed, recipe.checkpoint and recipe.checkpoint.folder))


class _Entry(CommandTask):
    """One model's turn. As the task of its runs it meets their model, which then answers the test rows.

    Frozen image features are cached before a clock starts, so none is charged to whichever model is first.
    """

    def __init__(self, recipe: Recipe, data: TrainingData) -> None:
        self._recipe, self._data, self._device = recipe, data, choose_device(recipe.run.device)
        cache_gb = DEFAULT_GB if recipe.run.cache_gb is None else recipe.run.cache_gb
        self._pictures = Pictures(data.regions, cache_gb, recipe.run.num_workers)
        self._caches = bool(cache_gb) and data.regions is None
        self._model: Ensemble | None = None

    def run(self, entry: Contender, folder: Path) -> tuple[Row, list[str]]:
        row: Row = self._train(entry.rates, folder) if entry.trained else {"train_seconds": 0.0}
        model = (
            (self._best(Path(row["folder"])) if entry.trained else self._untrained()).to(self._device).eval()
        )
        records = self._data.splits["test"]
        self._cache_features(records, model.encoders)
        started = time.perf_counter()
        found = dict(self._pictures.answer(model, records, model.best))
        row |= {"answer_seconds": time.perf_counter() - started, "on_blip": model.is_on_blip}
        return row, [found[place] for place in range(len(records))]

    def report(
        self, model: Ensemble, records: Sequence[Record], answers: Sequence[str], metric: str | None
    ) -> Row:
        if self._model is None:  # a run reports on its untrained model before its first step
            encoders = [*model.encoders, *(network.vision for network in model.networks.values())]
            self._cache_features(self._data.splits["train"], encoders)
        self._model = model
        return super().report(model, records, answers, metric)

    def _train(self, rates: Sequence[float], folder: Path) -> Row:
        """Of the best learning rate's run."""
        recipe, rows = self._recipe, []
        for rate in [recipe.run.init_lr] if recipe.run.init_lr or not rates else rates:
            run, self._model = RunFolder(folder / f"lr_{rate:g}" if rate else folder), None
            at_rate = replace(recipe, run=recipe.run.changed(init_lr=rate))
            metrics = run_recipe(at_rate, self._data, run.path, task=self, score_test=False)
            run.state_file.unlink(missing_ok=True)  # gigabytes, and of no use to a finished run
            row = {key: metrics[key] for key in ("train_seconds", "folder", "best_epoch")}
            rows.append({**row, "init_lr": rate, "selection_accuracy": metrics["accuracy"]})
        return max(rows, key=lambda row: row["selection_accuracy"])

    def _best(self, run: Path) -> Ensemble:
        stored = StoredModel.open(run)
        if self._model is None:  # the run was finished already
            return stored.build()
        self._model.load_trained_state(stored.tensors(), stored.folder)
        return self._model

    def _untrained(self) -> Ensemble:
        settings = self._recipe.data
        if not (
            settings.closed_answers
            or settings.answer_list
            or getattr(self._recipe.model, "inference", "") == "rank"
        ):
            return Ensemble(self._recipe.model, Vocabulary.untrained())
        listed = Vocabulary.untrained(self._data.answers(self._recipe))
        return Ensemble(self._recipe.model, replace(listed, closed=True))

    @torch.no_grad()
    def _cache_features(self, records: Sequence[Record], encoders: Iterable[ImageEncoder]) -> None:
        frozen = list({encoder.identity: encoder for encoder in encoders if encoder.identity}.values())
        if not (frozen and self._caches):
            return
        distinct = list({record.image: record for record in records}.values())
        plan = answering_batches(distinct, _IMAGES_AT_ONCE)
        with progress(len(distinct), "Encoding", unit="image") as bar:
            for batch in self._pictures.batches(distinct, plan, frozen):
                for encoder in frozen:
                    encode(batch.pictures, encoder, self._device)
                bar.update(len(batch.pictures))
