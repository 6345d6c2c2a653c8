"""Comparing models, or the parts of one, on the same split and metric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.api.checks import checked_splits
from lavis_hybridprompt.api.contenders import (
    DEFAULT_MODELS,
    SOFT_PROMPT_LENGTHS,
    Contender,
    ablations,
    contender,
    share_options,
)
from lavis_hybridprompt.api.files import DataLike, PathLike, check_predictions_output, refuse_inputs
from lavis_hybridprompt.api.training import argument_layer
from lavis_hybridprompt.errors import InputError


def compare(
    data: DataLike,
    val: DataLike,
    output: PathLike,
    *,
    test: DataLike | None = None,
    models: Sequence[str] = DEFAULT_MODELS,
    metric: str | None = None,
    shots: int | None = None,
    seed: int | None = None,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    options: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """One row for each model. Differences are from the fine-tuned `blip_vqa`, or else from the first.

    Scores are reported on `test`, with lengths and learning rates chosen on `val`. Without `test` they are
    reported on `val`, and chosen on images held out of `data`. An option `NAME:key=value` is for one model.
    """
    layer = argument_layer(metric, shots, seed, answers, topics)
    return _run([contender(spec) for spec in models], (data, val, test), layer, Path(output), options)


def ablate(
    data: DataLike,
    val: DataLike,
    output: PathLike,
    *,
    test: DataLike | None = None,
    lengths: Sequence[int] = SOFT_PROMPT_LENGTHS,
    metric: str | None = None,
    shots: int | None = None,
    seed: int | None = None,
    answers: PathLike | None = None,
    topics: PathLike | None = None,
    options: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """The paper's Table 4 and Figure 5 on these files, with differences from the complete model."""
    layer = argument_layer(metric, shots, seed, answers, topics)
    return _run(ablations(lengths, options), (data, val, test), layer, Path(output), options)


def _run(
    contenders: Sequence[Contender],
    given: tuple[DataLike, DataLike, DataLike | None],
    layer: Mapping[str, Any],
    output: Path,
    options: Sequence[str],
) -> list[dict[str, Any]]:
    if not contenders:
        raise InputError("Name at least one model.")
    shares, (data, val, test) = share_options(contenders, options), given
    named = {"train": data, "test": val} if test is None else {"train": data, "val": val, "test": test}
    splits = checked_splits(named, layer["run"].get("metric"), options)
    inputs = [*(split.file for split in splits.values()), layer["datasets"]["coco_vqa"].get("answers")]
    refuse_inputs(output / "comparison.json", *inputs)
    for name in shares:
        check_predictions_output(output / f"{name}.json", *inputs)

    from lavis_hybridprompt.api.contest import hold_contest  # loads torch

    return hold_contest(contenders, splits, layer, shares, output)
