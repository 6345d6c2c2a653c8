"""Checkpoint averaging, as in the TCF paper."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import check_fit
from lavis_hybridprompt.store.model_folder import StoredModel
from lavis_hybridprompt.store.run_folder import RunFolder

_LANDMARKS = "probe.landmarks"
_MAY_DIFFER = {"precision", "dropout", "activation_checkpointing"}


def last_snapshots(run: Path, count: int) -> list[StoredModel]:
    snapshots = RunFolder(run).snapshots()
    if not 1 <= count <= len(snapshots):
        raise InputError(
            f"{run} has {len(snapshots)} epoch snapshots, so the last {count} cannot be averaged. "
            "run.keep_snapshots sets how many a run keeps."
        )
    return [StoredModel.open(folder) for folder in snapshots[-count:]]


def average_tensors(models: Sequence[StoredModel]) -> dict[str, Tensor]:
    """The mean of the trained tensors, summed in float64 with one model in memory at a time."""
    for other in models[1:]:
        _check_same(models[0], other)
    sums: dict[str, Tensor] = {}
    landmarks = None
    for model in models:
        tensors = model.tensors()
        if landmarks is not None and not landmarks.equal(tensors[_LANDMARKS]):
            raise InputError(
                f"{models[0].folder} and {model.folder} cannot be averaged: their probes were fitted on "
                "different questions. Use vote on their predictions."
            )
        landmarks = tensors.get(_LANDMARKS)
        sums = sums or {
            name: torch.zeros_like(tensor, dtype=torch.float64) for name, tensor in tensors.items()
        }
        check_fit(sums, tensors, model.folder)
        dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
        for name in dtypes:
            sums[name] += tensors.pop(name)
    return {name: (sums.pop(name) / len(models)).to(dtype) for name, dtype in dtypes.items()}


def _check_same(first: StoredModel, other: StoredModel) -> None:
    keys = sorted(first.settings, key=lambda key: key != "arch")  # it explains any other difference
    compared = {key: (first.settings[key], other.settings.get(key)) for key in keys}
    compared["answer list"] = (first.vocabulary.answers, other.vocabulary.answers)
    compared["topics"] = (first.vocabulary.library.topics, other.vocabulary.library.topics)
    for name, (ours, theirs) in compared.items():
        if ours != theirs and name not in _MAY_DIFFER:
            raise InputError(f"{first.folder} and {other.folder} cannot be averaged: they differ in {name}.")
