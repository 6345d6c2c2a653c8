"""Averaging saved models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.api.answerer import Answerer
from lavis_hybridprompt.api.evaluation import check_evaluation
from lavis_hybridprompt.api.extras import require_plugin_for
from lavis_hybridprompt.api.files import Data, DataLike, PathLike
from lavis_hybridprompt.config import model_settings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.store.averaging import average_tensors, last_snapshots
from lavis_hybridprompt.store.model_folder import StoredModel, check_unused, write_model


def average(
    models: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    last: int | Sequence[int] = (),
    val: DataLike | None = None,
    metric: str | None = None,
    regions: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Average the named models, or the `last` epochs of one run, into the new model folder `output`.

    With several values of `last`, each is scored on `val` and the best is saved. One row for each.
    """
    output = Path(output)
    models = [models] if isinstance(models, str | Path) else models
    last = [last] if isinstance(last, int) else last
    check_unused(output)
    if last and len(models) != 1:
        raise InputError("--last takes one run.")
    if not last and len(models) < 2:
        raise InputError("Name at least two models, or one run with --last K.")
    if len(last) > 1 and val is None:
        raise InputError("Choosing among several values of --last needs --val DATA.")
    groups = [last_snapshots(Path(models[0]), count) for count in last]
    groups = groups or [[StoredModel.open(Path(model)) for model in models]]

    rows: list[dict[str, Any]] = [{"models": len(group)} for group in groups]
    if val is not None:
        val, first = Data.of(val), groups[0][0]
        check_evaluation(val, metric)
        require_plugin_for(first.settings["arch"])
        # With all its experts, since one that this model dropped may have a weight in the others.
        model = Ensemble(model_settings(first.settings), first.vocabulary).to(choose_device("auto"))
        for row, group in zip(rows, groups, strict=True):
            model.load_trained_state(average_tensors(group), group[0].folder)
            report = Answerer(model, regions=regions).evaluate(val, metric=metric)
            row.update({key: report[key] for key in ("accuracy", "metric", "interval")})
    best = max(range(len(rows)), key=lambda place: rows[place].get("accuracy", 0))
    first = groups[best][0]
    write_model(output, first.settings, first.vocabulary, average_tensors(groups[best]))
    return [{**row, "saved": place == best} for place, row in enumerate(rows)]
