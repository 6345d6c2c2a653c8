"""LAVIS's `coco_vqa` builder, with data sets that read any of our formats in place."""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lavis.datasets.builders.vqa_builder import COCOVQABuilder
from lavis.datasets.datasets.coco_vqa_datasets import COCOVQADataset
from omegaconf import OmegaConf

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.pipeline.batching import distinct_images
from lavis_hybridprompt.pipeline.features import ImageLoader
from lavis_hybridprompt.pipeline.recipe_settings import DataSettings


class QuestionDataset(COCOVQADataset):
    """A batch loads each of its images once, and holds no answers: the task adds labels for training."""

    images: ImageLoader

    def __init__(
        self, settings: DataSettings, ann_paths: Sequence[str], *, training: bool, **unused: object
    ) -> None:
        read = partial(read_records, images=settings.build_info.images.storage, columns=settings.columns)
        paths = [Path(path) for path in ann_paths]
        if training:
            self.annotation: Sequence[Record] = [
                row for path in paths for row in read(path, need_answers=True)
            ]
        else:
            self.annotation = read(paths[0], annotations=paths[3] if len(paths) > 3 else None)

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
    """Sees only the recipe's files. LAVIS's defaults would train on val and download what is missing."""

    def __init__(self, settings: DataSettings) -> None:
        for path in (path for paths in settings.files.values() for path in paths if not path.is_file()):
            raise InputError(f"{path}: no such file. {settings.if_missing}".strip())
        annotations = {
            split: {"storage": [str(path).replace("${", "\\${") for path in paths]}
            for split, paths in settings.files.items()
        }
        # Our reader resolves image paths, so LAVIS's root for them is unused.
        build_info = {"annotations": annotations, "images": {"storage": str(Path.cwd().anchor)}}
        super().__init__(OmegaConf.create({"data_type": "images", "build_info": build_info}))
        self.train_dataset_cls = partial(QuestionDataset, settings, training=True)
        self.eval_dataset_cls = partial(QuestionDataset, settings, training=False)
