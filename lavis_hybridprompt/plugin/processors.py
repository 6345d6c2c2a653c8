"""Processors for LAVIS's `load_model_and_preprocess`. They do what training and the commands do."""

from typing import Any

from lavis.common.registry import registry
from lavis.processors.base_processor import BaseProcessor
from torch import Tensor

from lavis_hybridprompt.backbones import region_encoder
from lavis_hybridprompt.backbones.images import Preprocessing
from lavis_hybridprompt.data.images import ImageLike, load_image


@registry.register_processor("hybrid_image")
class ImageProcessor(BaseProcessor):
    """Takes a path, or a PIL image in any mode."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        # The base's constructor stores a lambda, which workers cannot pickle.
        self.preprocessing = preprocessing

    def __call__(self, item: ImageLike) -> Tensor:
        return self.preprocessing(load_image(item))

    @classmethod
    def from_config(cls, cfg: Any = None) -> "ImageProcessor":
        return cls(Preprocessing((cfg or {}).get("image_size", 384)))


@registry.register_processor("hybrid_detector_image")
class DetectorImageProcessor(ImageProcessor):
    @classmethod
    def from_config(cls, cfg: Any = None) -> "ImageProcessor":
        return cls(region_encoder.PREPROCESSING)


@registry.register_processor("hybrid_question")
class QuestionProcessor(BaseProcessor):
    """Keeps case and punctuation; LAVIS's `blip_question` turns 7:00 into 700."""

    def __init__(self) -> None:
        pass

    def __call__(self, item: str) -> str:
        return " ".join(item.split())
