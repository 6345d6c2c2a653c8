"""Training and scoring several models on the same split, answers and metric."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.contenders import (
    DEFAULT_MODELS,
    SOFT_PROMPT_LENGTHS,
    Contender,
    ablations,
    contender,
)
from lavis_hybridprompt.api.files import Data, PathLike, check_predictions_output, refuse_inputs
from lavis_hybridprompt.api.training import data_layer
from lavis_hybridprompt.data.predictions import write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.files import write_json, write_text
from lavis_hybridprompt.metrics import choose_metric, score
from lavis_hybridprompt.metrics.intervals import paired_difference
from lavis_hybridprompt.plugin.launch import prepare, run_recipe
from lavis_hybridprompt.reports.comparison import comparison_table, draw_comparison
from lavis_hybridprompt.store.answering import answer_records, best_answers, choose_device
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.store.run_folder import RunFolder
from lavis_hybridprompt.training.recipe import Recipe

logger = logging.getLogger(__name__)
Row = dict[str, Any]


def compare(
    data: PathLike | Data,
    val: PathLike | Data,
    output: PathLike,
    *,
    test: PathLike | Data | None = None,
    models: Sequence[str] = DEFAULT_MODELS,
    shots: int | None = None,
    seed: int | None = None,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    options: Sequence[str] = (),
) -> list[Row]:
    """One row for each model. Differences are from the fine-tuned `blip_vqa`, or else from the first.

    Scores are reported on `test`, with epochs and learning rates chosen on `val`. Without `test` they are
    reported on `val`, and chosen on images held out of `data`. An option `NAME:key=value` is for one model.
    """
    contenders = [contender(spec) for spec in models]
    layer = data_layer(_splits(data, val, test), shots, seed, answers=answers, topics=topics)
    names = [entry.name for entry in contenders]
    return _contest(contenders, "blip_vqa" if "blip_vqa" in names else names[0], layer, Path(output), options)


def ablate(
    data: PathLike | Data,
    val: PathLike | Data,
    output: PathLike,
    *,
    test: PathLike | Data | None = None,
    lengths: Sequence[int] = SOFT_PROMPT_LENGTHS,
    shots: int | None = None,
    seed: int | None = None,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    options: Sequence[str] = (),
) -> list[Row]:
    """The paper's Table 4 and Figure 5 on these files, with differences from the complete model."""
    layer = data_layer(_splits(data, val, test), shots, seed, answers=answers, topics=topics)
    return _contest(ablations(lengths), "complete", layer, Path(output), options)


def _splits(data: PathLike | Data, val: PathLike | Data, test: PathLike | Data | None) -> dict[str, Any]:
    choose_metric(Data.of(test or val).records(need_answers=True))
    return {"train": data, "val": val if test else None, "test": test or val}


def _contest(
    contenders: Sequence[Contender],
    reference: str,
    layer: Mapping[str, Any],
    output: Path,
    options: Sequence[str],
) -> list[Row]:
    names = [entry.name for entry in contenders]
    if len(set(names)) < len(names):
        raise InputError("Each model can be named only once.")
    # Every mistake in the options shows before the first model trains.
    recipes = {
        entry.name: Recipe.read(
            entry.recipe,
            _options_for(entry.name, names, options),
            {"model": entry.model, "run": entry.run},
            layer,
        )
        for entry in contenders
    }
    inputs = [path for paths in recipes[reference].data.files.values() for path in paths]
    refuse_inputs(output / "comparison.json", *inputs, recipes[reference].data.answers)
    for name in names:
        check_predictions_output(output / f"{name}.json", *inputs)

    rows, scores = [], {}
    for entry in contenders:
        logger.info("== %s", entry.name)
        row, records, answers = _enter(entry, recipes[entry.name], output / "runs" / entry.name)
        pairs = zip(records, answers, strict=True)
        write_predictions(
            output / f"{entry.name}.json", ({"question_id": r.question_id, "answer": a} for r, a in pairs)
        )
        scored = score(records, answers, recipes[entry.name].model)
        rows.append(
            {"model": entry.name, **scored.report, **row, "difference": None, "difference_interval": None}
        )
        scores[entry.name] = scored.scores
    for row in rows:
        if row["model"] != reference:
            difference, interval = paired_difference(
                scores[row["model"]], scores[reference], [r.image for r in records]
            )
            row.update(difference=difference, difference_interval=list(interval))
    write_json(output / "comparison.json", rows)
    write_text(output / "comparison.md", comparison_table(rows) + "\n")
    draw_comparison(rows, output / "comparison.png")
    return rows


def _options_for(name: str, names: Sequence[str], options: Sequence[str]) -> list[str]:
    chosen = []
    for option in options:
        owner, _, rest = option.partition(":") if ":" in option.partition("=")[0] else (name, "", option)
        if owner not in names:
            raise InputError(
                f"The option '{option}' is for '{owner}', which is not among {', '.join(names)}."
            )
        chosen += [rest] if owner == name else []
    return chosen


def _enter(entry: Contender, recipe: Recipe, folder: Path) -> tuple[Row, Sequence[Record], list[str]]:
    task, model, _ = prepare(recipe, choose_device(recipe.run.device))
    core, images, records = model.core.eval(), task.images, task.records("test")
    # Frozen features are made once and shared, so neither clock charges them to whichever model is first.
    if core.vision.identity:
        needed = [record for dataset in task.datasets.values() for record in dataset.annotation]
        for _ in answer_records(core, images, needed, lambda questions: questions.texts):
            pass
    row: Row = {"train_seconds": 0.0}
    if entry.trained:
        del core, model
        best = _train(entry, recipe, folder)
        core = StoredModel.open(Path(best["folder"])).build().to(choose_device(recipe.run.device)).eval()
        row = {key: best[key] for key in ("train_seconds", "folder", "init_lr", "best_epoch")}
        row["selection_accuracy"] = best["accuracy"]
    started = time.perf_counter()
    answers = best_answers(core, images, records)
    return {**row, "answer_seconds": time.perf_counter() - started}, records, answers


def _train(entry: Contender, recipe: Recipe, folder: Path) -> Row:
    """The metrics of the best learning rate's run."""
    results = []
    for rate in [recipe.run.init_lr] if recipe.run.init_lr or not entry.rates else entry.rates:
        run = RunFolder(folder / f"lr_{rate:g}" if rate else folder)
        metrics = run_recipe(
            replace(recipe, run=recipe.run.changed(init_lr=rate)), run.path, score_test=False
        )
        run.state_file.unlink(missing_ok=True)  # gigabytes, and of no use to a finished run
        results.append({**metrics, "init_lr": rate})
    return max(results, key=lambda metrics: metrics["accuracy"])
