"""What `train`, `compare` and `ablate` hand to a run: its rows and its task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.api.evaluation import with_lavis_accuracy
from lavis_hybridprompt.api.files import Data
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.training.data_settings import Datasets, DataSettings
from lavis_hybridprompt.training.run import Files
from lavis_hybridprompt.training.task import Task


class CommandTask(Task):
    def report(
        self, model: Ensemble, records: Sequence[Record], answers: Sequence[str], metric: str | None
    ) -> dict[str, Any]:
        return with_lavis_accuracy(super().report(model, records, answers, metric), records, answers)


def read_splits(splits: Mapping[str, Data], datasets: Datasets) -> Files:
    """`datasets.` options may say how to read the given splits, and may name others."""
    if other := datasets.named.keys() - {"coco_vqa"}:
        raise InputError(f"datasets.{min(other)} is for train.py. Here the data's key is datasets.coco_vqa.")
    settings = datasets.named["coco_vqa"]
    settings.check_files_exist()
    given = {name: _read(data, settings) for name, data in splits.items() if name not in settings.files}
    return given | {name: settings.read(name) for name in settings.files}


def _read(data: Data, settings: DataSettings) -> list[Record]:
    images = settings.build_info.images.storage
    if images or settings.columns or settings.encoding:
        data = replace(
            data,
            images=data.images or images,
            columns={**settings.columns, **data.columns},
            encoding=data.encoding or settings.encoding,
        )
    return data.records(need_answers=True)
