"""LAVIS's `coco_vqa` builder, with data sets that read any of our formats in place."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lavis.datasets.builders.vqa_builder import COCOVQABuilder
from lavis.datasets.datasets.coco_vqa_datasets import COCOVQADataset
from omegaconf import OmegaConf

from lavis_hybridprompt.data.batching import distinct_images
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.store.features import ImageLoader
from lavis_hybridprompt.training.recipe_settings import DataSettings


class QuestionDataset(COCOVQADataset):
    """A batch loads each of its images once, and holds no answers: the task adds labels for training."""

    images: ImageLoader

    def __init__(self, settings: DataSettings, ann_paths: Sequence[str], **unused: object) -> None:
        """LAVIS's builder passes on only a split's paths, so each is the split's name under a root."""
        split = Path(ann_paths[0]).name
        self.annotation: Sequence[Record] = settings.read(split)

    def holding(self, records: Sequence[Record]) -> "QuestionDataset":
        dataset = copy.copy(self)
        dataset.annotation = records
        return dataset

    def __getitem__(self, index: int) -> dict[str, int]:
        return {"instance_id": index}

    def collater(self, samples: Sequence[dict[str, int]]) -> dict[str, Any]:
        places = [sample["instance_id"] for sample in samples]
        records = [self.annotation[place] for place in places]
        paths, image_index = distinct_images(records)
        return {
            "instance_id": places,
            "text_input": [record.question for record in records],
            "images": [self.images.load(path) for path in paths],
            "image_index": image_index,
        }


class QuestionBuilder(COCOVQABuilder):
    """Sees only the recipe's splits. LAVIS's defaults would train on val and download what is missing."""

    def __init__(self, settings: DataSettings) -> None:
        settings.check_files_exist()
        root = Path.cwd().anchor  # LAVIS leaves absolute paths alone; our reader resolves the real ones
        annotations = {split: {"storage": root + split} for split in settings.files}
        build_info = {"annotations": annotations, "images": {"storage": root}}
        super().__init__(OmegaConf.create({"data_type": "images", "build_info": build_info}))
        self.train_dataset_cls = self.eval_dataset_cls = partial(QuestionDataset, settings)
