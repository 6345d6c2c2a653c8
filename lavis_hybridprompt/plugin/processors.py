"""Processors that do what training and the commands do, and the way back from their tensors to pictures."""

from collections.abc import Sequence
from typing import Any

import torch
from lavis.common.registry import registry
from lavis.processors.base_processor import BaseProcessor
from PIL import Image
from torch import Tensor

from lavis_hybridprompt.answering.batch import Picture
from lavis_hybridprompt.backbones import region_encoder
from lavis_hybridprompt.backbones.images import ImageEncoder, Preprocessing, Views
from lavis_hybridprompt.backbones.siglip import Tiling
from lavis_hybridprompt.data.images import ImageLike, load_image

ZOO_PREPROCESSING = Preprocessing(384)
_PADDING = -100.0  # far from any normalised pixel


@registry.register_processor("hybrid_image")
class ImageProcessor(BaseProcessor):
    """Takes a path, or a PIL image in any mode.

    LAVIS stacks one tensor of a fixed shape for each image. So where a model has several encoders, or tiles,
    their inputs lie one below the other on a padded sheet.
    """

    def __init__(self, *parts: Preprocessing) -> None:
        # The base's constructor stores a lambda, which workers cannot pickle.
        self.parts = parts
        self._heights, widths = zip(*map(_largest_input, parts), strict=True)
        self.shape = (3, sum(self._heights), max(widths))

    @classmethod
    def from_config(cls, cfg: Any = None) -> "ImageProcessor":
        return cls(Preprocessing((cfg or {}).get("image_size", ZOO_PREPROCESSING.size)))

    def __call__(self, item: ImageLike) -> Tensor:
        image, sheet = load_image(item), torch.full(self.shape, _PADDING)
        for part, place in zip(self.parts, sheet.split(self._heights, 1), strict=True):
            pixels = part(image)
            place[:, : pixels.shape[1], : pixels.shape[2]] = pixels
        return sheet

    def picture(self, sheet: Tensor) -> Picture:
        """The picture whose encoders' inputs these are."""
        inputs = {}
        for part, place in zip(self.parts, sheet.split(self._heights, 1), strict=True):
            height, width = (int((edge != _PADDING).sum()) for edge in (place[0, :, 0], place[0, 0]))
            inputs[part] = place[:, :height, :width]
        return _PreparedPicture(inputs)


@registry.register_processor("hybrid_detector_image")
class DetectorImageProcessor(ImageProcessor):
    @classmethod
    def from_config(cls, cfg: Any = None) -> "ImageProcessor":
        return cls(region_encoder.PREPROCESSING)


@registry.register_processor("hybrid_tiled_image")
class TiledImageProcessor(ImageProcessor):
    """For SmolVLM."""

    @classmethod
    def from_config(cls, cfg: Any = None) -> "ImageProcessor":
        return cls(Tiling((cfg or {}).get("image_size", 512), tiles=(cfg or {}).get("tiles", 1)))


@registry.register_processor("hybrid_question")
class QuestionProcessor(BaseProcessor):
    """Keeps case and punctuation; LAVIS's `blip_question` turns 7:00 into 700."""

    def __init__(self) -> None:
        pass

    def __call__(self, item: str) -> str:
        return " ".join(item.split())


class _PreparedPicture(Picture):
    def __init__(self, inputs: dict[Preprocessing, Tensor]) -> None:
        super().__init__("")
        self._inputs = inputs

    def load(self, encoder: ImageEncoder) -> Views:
        return tuple(self._inputs[view] for view in encoder.views)


def restored_picture(pixels: Tensor) -> Picture:
    """The resized image that BLIP's input was made from, for encoders that need other pixels."""
    mean, std = (torch.tensor(values) for values in (ZOO_PREPROCESSING.mean, ZOO_PREPROCESSING.std))
    levels = (pixels.float().cpu().permute(1, 2, 0) * std + mean) * 255
    return Picture(Image.fromarray(levels.round().clamp(0, 255).byte().numpy()))


def distinct_sheets(sheets: Tensor) -> tuple[Sequence[Tensor], list[int]]:
    """LAVIS repeats an image for each question. Each one once, and every row's place among those."""
    firsts: list[int] = []
    places, sums = [], sheets.flatten(1)[:, ::97].sum(1).tolist()
    for row, sheet in enumerate(sheets):
        same = (
            p for p, first in enumerate(firsts) if sums[first] == sums[row] and sheets[first].equal(sheet)
        )
        places.append(next(same, len(firsts)))
        if places[-1] == len(firsts):
            firsts.append(row)
    return [sheets[first] for first in firsts], places


def _largest_input(part: Preprocessing) -> tuple[int, int]:
    if isinstance(part, Tiling) and part.tiles > 1:
        return (part.tiles + 1) * part.size, part.tiles * part.size
    return part.size, part.size
