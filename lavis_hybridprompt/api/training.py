"""Training from a file of questions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.checks import checked_splits
from lavis_hybridprompt.api.extras import require_plugin_for
from lavis_hybridprompt.api.files import DataLike, PathLike
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.shipped import or_shipped


def train(
    data: DataLike,
    output: PathLike,
    *,
    val: DataLike | None = None,
    recipe: PathLike | None = None,
    metric: str | None = None,
    shots: int | None = None,
    seed: int | None = None,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    regions: PathLike | None = None,
    options: Sequence[str] = (),
) -> dict[str, Any]:
    """Train into the run folder `output`, or resume there, and return the metrics.

    Without `val`, validation images are held out of `data`. `options` are a recipe's `key=value` pairs.
    """
    if Path(output).is_file():
        raise InputError(f"{output} is a file, and a run needs a folder.")
    # torch takes seconds to load, so whatever can be refused without it comes first.
    splits = checked_splits({"train": data, "val": val}, metric, options)

    from lavis_hybridprompt.api.runs import CommandTask, read_splits
    from lavis_hybridprompt.store.run_folder import RunFolder
    from lavis_hybridprompt.training.recipe import Recipe
    from lavis_hybridprompt.training.run import run_recipe

    layer = argument_layer(metric, shots, seed, answers, topics, regions)
    stored = RunFolder(Path(output)).identity()
    settings = Recipe.read(Path(recipe) if recipe else None, options, layer, stored=stored)
    if settings.run.evaluate:
        raise InputError("run.evaluate is for train.py. To score a model, use `hybridprompt evaluate`.")
    require_plugin_for(settings.model.arch)
    return run_recipe(settings, read_splits(splits, settings.datasets), Path(output), task=CommandTask())


def argument_layer(
    metric: str | None,
    shots: int | None,
    seed: int | None,
    answers: PathLike | None,
    topics: PathLike | None,
    regions: PathLike | None = None,
) -> dict[str, Any]:
    """Arguments as a recipe's settings. They replace the recipe's own `datasets` section."""
    dataset = _given(
        shots=shots,
        answers=answers,
        topics=topics and or_shipped(topics),
        regions=regions and {"storage": regions},
    )
    return {"datasets": {"coco_vqa": dataset}, "run": _given(seed=seed, metric=metric)}


def _given(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}
