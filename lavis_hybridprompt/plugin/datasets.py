"""LAVIS's builders, with data sets that read any of our formats in place and check every row."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lavis.common.registry import registry
from lavis.datasets.datasets.vqa_datasets import VQADataset
from omegaconf import OmegaConf
from torch import Tensor

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.training.data_settings import DataSettings
from lavis_hybridprompt.training.labels import label_of
from lavis_hybridprompt.training.recipe import literal


class QuestionDataset(VQADataset):
    """Its batches are `coco_vqa`'s. Our runner takes its rows, to read their images through the cache."""

    def __init__(
        self,
        settings: DataSettings,
        split: str,
        vis_processor: Callable[[str], Tensor],
        text_processor: Callable[[str], str],
        vis_root: str,
        ann_paths: Sequence[str],
    ) -> None:
        self.vis_processor, self.text_processor, self.vis_root = vis_processor, text_processor, vis_root
        files = settings.split(split)
        files = files.changed(storage=list(map(Path, ann_paths)), images=files.images and Path(vis_root))
        self.annotation: list[Record] = settings.read(split, files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        record = self.annotation[index]
        shares = label_of(record, Topics.builtin(), 0).shares if record.answers else {}
        return {
            "image": self.vis_processor(record.image),
            "text_input": self.text_processor(record.question),
            "answers": list(shares),
            "weights": list(shares.values()),
            "instance_id": index,
        }

    def collater(self, samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return {**super().collater(samples), "instance_id": [sample["instance_id"] for sample in samples]}


def build_dataset(name: str, settings: DataSettings, split: str, processors: Any) -> QuestionDataset:
    """By the registered builder of that name, which is shown one split at a time and downloads nothing."""
    files = settings.split(split)
    build_info = {
        "annotations": {split: {"storage": files.storage}},
        "images": {"storage": files.images or files.storage[0].parent},
    }
    config = OmegaConf.merge(literal({"data_type": "images", "build_info": build_info}), processors)
    builder = registry.get_builder_class(name)(config)
    builder.train_dataset_cls = builder.eval_dataset_cls = partial(QuestionDataset, settings, split)
    return builder.build()[split]
