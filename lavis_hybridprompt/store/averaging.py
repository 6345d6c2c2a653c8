"""Checkpoint averaging, as in the TCF paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import check_fit, same_weights
from lavis_hybridprompt.store.model_folder import WEIGHT_KEYS, StoredModel
from lavis_hybridprompt.store.run_folder import RunFolder

_FITTED = ("probe.", "domain.", "taught")
"""These follow from the training rows, and are not averaged."""
_LEAST_COSINE = 0.1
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
    first = models[0].tensors()
    fitted = {name: first.pop(name) for name in list(first) if name.startswith(_FITTED)}
    dtypes = {name: tensor.dtype for name, tensor in first.items()}
    sums = {name: first.pop(name).double() for name in dtypes}
    for model in models[1:]:
        tensors, pair = model.tensors(), f"{models[0].folder} and {model.folder} cannot be averaged"
        own = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_FITTED)}
        if own.keys() != fitted.keys() or not all(own[name].equal(fitted[name]) for name in own):
            raise InputError(
                f"{pair}: they were fitted on different questions. Use vote on their predictions."
            )
        # An expert that one model has dropped has no weight there.
        for name in (name for name in sums.keys() ^ tensors.keys() if name.startswith("weights.")):
            zero, dtypes[name] = torch.zeros((), dtype=torch.float64), torch.float64
            sums.setdefault(name, zero)
            tensors.setdefault(name, zero.clone())
        check_fit(sums, tensors, model.folder)
        if not _share_their_start(sums, tensors):
            raise InputError(
                f"{pair}: their adapters began from different seeds. Use vote on their predictions."
            )
        for name in dtypes:
            sums[name] += tensors.pop(name)
    return fitted | {name: (sums.pop(name) / len(models)).to(dtype) for name, dtype in dtypes.items()}


def _share_their_start(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> bool:
    """Adapters are averaged factor by factor. The random factors of two seeds are nearly orthogonal."""
    names = [name for name in ours if name.endswith(".down")]
    if not names:
        return True
    first, second = (torch.cat([side[name].flatten().float() for name in names]) for side in (ours, theirs))
    return bool(torch.cosine_similarity(first, second, 0) > _LEAST_COSINE)


def _check_same(first: StoredModel, other: StoredModel) -> None:
    # A model of an earlier format lacks the later settings. `arch` explains any other difference.
    keys = sorted(first.settings.keys() & other.settings.keys(), key=lambda key: (key != "arch", key))
    compared = {key: (first.settings[key], other.settings[key]) for key in keys}
    compared["answer list"] = (first.vocabulary.answers, other.vocabulary.answers)
    compared["topics"] = (first.vocabulary.library.topics, other.vocabulary.library.topics)
    for name, (ours, theirs) in compared.items():
        same = same_weights(ours, theirs) if name in WEIGHT_KEYS else ours == theirs
        if not same and name not in _MAY_DIFFER:
            raise InputError(f"{first.folder} and {other.folder} cannot be averaged: they differ in {name}.")
