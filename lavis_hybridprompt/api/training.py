"""Training from a file of questions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.checks import check_labelled
from lavis_hybridprompt.api.files import Data, PathLike
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.shipped import or_shipped


def train(
    data: PathLike | Data,
    output: PathLike,
    *,
    val: PathLike | Data | None = None,
    recipe: PathLike | None = None,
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
    splits = {name: Data.of(rows) for name, rows in (("train", data), ("val", val)) if rows is not None}
    check_labelled(splits.values(), options)

    from lavis_hybridprompt.store.run_folder import RunFolder
    from lavis_hybridprompt.training.recipe import Recipe
    from lavis_hybridprompt.training.run import run_recipe

    layer = argument_layer(shots, seed, answers=answers, topics=topics, regions=regions)
    stored = RunFolder(Path(output)).identity()
    settings = Recipe.read(Path(recipe) if recipe else None, options, layer, stored=stored)
    if settings.run.evaluate:
        raise InputError("run.evaluate is for train.py. To score a model, use `hybridprompt evaluate`.")
    return run_recipe(
        settings, {name: rows.records(need_answers=True) for name, rows in splits.items()}, Path(output)
    )


def argument_layer(
    shots: int | None,
    seed: int | None,
    *,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    regions: PathLike | None = None,
) -> dict[str, Any]:
    """Arguments as a recipe's settings. They replace the recipe's own `datasets` section."""
    given = {
        "shots": shots,
        "answers": answers,
        "topics": topics and or_shipped(topics),
        "regions": regions and {"storage": regions},
    }
    dataset = {key: value for key, value in given.items() if value is not None}
    return {"datasets": {"coco_vqa": dataset}, "run": {} if seed is None else {"seed": seed}}
