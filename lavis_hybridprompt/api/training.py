"""Training from a file of questions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.checks import check_labelled
from lavis_hybridprompt.api.files import Data, PathLike
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.training.shipped import or_shipped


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
    # torch and then LAVIS take seconds to load, so whatever can be refused without them comes first.
    check_labelled((data, val), options)

    from lavis_hybridprompt.training.recipe import Recipe

    layer = data_layer(
        {"train": data, "val": val}, shots, seed, answers=answers, topics=topics, regions=regions
    )
    settings = Recipe.read(Path(recipe) if recipe else None, options, layer)
    if settings.run.evaluate:
        raise InputError("run.evaluate is for train.py. To score a model, use `hybridprompt evaluate`.")

    from lavis_hybridprompt.plugin.launch import run_recipe

    return run_recipe(settings, Path(output))


def data_layer(
    splits: Mapping[str, PathLike | Data | None],
    shots: int | None,
    seed: int | None,
    *,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    regions: PathLike | None = None,
) -> dict[str, Any]:
    """Arguments as a recipe's settings. Their files replace all of the recipe's own."""
    annotations = {name: Data.of(data).as_split() for name, data in splits.items() if data}
    given = {
        "shots": shots,
        "answers": answers,
        "topics": topics and or_shipped(topics),
        "regions": regions and {"storage": regions},
    }
    dataset = {"build_info": {"annotations": annotations}} | {k: v for k, v in given.items() if v is not None}
    return {"datasets": {"coco_vqa": dataset}, "run": {} if seed is None else {"seed": seed}}
