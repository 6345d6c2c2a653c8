"""From an image to what the model sees: stored regions, cached features, or the encoder's work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from lavis_hybridprompt.backbones.images import ImageEncoder, Visual
from lavis_hybridprompt.backbones.region_encoder import FOREIGN
from lavis_hybridprompt.data.images import check_images, file_digest, load_image
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.nn.checkpoint import split_source
from lavis_hybridprompt.store.feature_cache import FeatureCache

ImageLike = str | Path | Image.Image


@dataclass(frozen=True)
class Pixels:
    """An image that the encoder has yet to see."""

    values: Tensor
    digest: str | None = None


Loaded = Visual | Pixels


class ImageLoader:
    """`load` holds no model, so threads and workers can run it while the main thread runs `encode`."""

    def __init__(self, model: AnswerModel, regions: RegionSource | None = None, cache_gb: float = 0) -> None:
        if regions is not None:
            _check_detector(model, regions)
        self._regions = regions
        self._preprocessing = model.vision.preprocessing
        identity = model.vision.identity
        self._cache = FeatureCache(identity, cache_gb) if identity and cache_gb else None

    def load(self, image: ImageLike) -> Loaded:
        if isinstance(image, Image.Image):
            return Pixels(self._preprocessing(load_image(image)))
        if self._regions is not None:
            key = self._regions.find(str(image))
            if key is None:
                raise InputError(f"The region file has nothing for {image}.")
            found = self._regions.get(key)
            return Visual(torch.tensor(found.features), torch.tensor(found.boxes), found.tags)
        if self._cache is None:
            return Pixels(self._preprocessing(load_image(image)))
        digest = file_digest(image)
        return self._cache.get(digest) or Pixels(self._preprocessing(load_image(image)), digest)

    def encode(self, loaded: Sequence[Loaded], model: AnswerModel) -> list[Visual]:
        missing = [item for item in loaded if isinstance(item, Pixels)]
        encoded = run_encoder(model.vision, torch.stack([item.values for item in missing])) if missing else []
        for item, visual in zip(missing, encoded, strict=True):
            if self._cache and item.digest:
                self._cache.put(item.digest, visual)
        fresh = iter(encoded)
        return [next(fresh) if isinstance(item, Pixels) else item.to(model.device) for item in loaded]


def run_encoder(vision: ImageEncoder, pixels: Tensor) -> list[Visual]:
    with torch.set_grad_enabled(vision.training and torch.is_grad_enabled()):
        return vision(pixels)


def identify_images(records: Sequence[Record], regions: RegionSource | None) -> dict[str, str]:
    """Check every image, and name each by its content. Stored regions need no image files."""
    if regions is None:
        return check_images(records)
    keys = {image: regions.find(image) for image in dict.fromkeys(record.image for record in records)}
    if absent := [record for record in records if keys[record.image] is None]:
        count = len({record.image for record in absent})
        raise InputError(
            f"The region file lacks {count:,} images, such as {absent[0].image} ({absent[0].where})."
        )
    return {image: str(key) for image, key in keys.items()}


def detector_setting(regions: RegionSource) -> str:
    """The value of `model.detector` for these features. Only our own detectors are named with a revision."""
    return regions.detector if split_source(regions.detector)[1] else FOREIGN + regions.detector


def _check_detector(model: AnswerModel, regions: RegionSource) -> None:
    if model.settings.backbone != "regions":
        raise InputError(f"A region file was given, but the {model.settings.backbone} backbone reads pixels.")
    if detector_setting(regions) != model.settings.detector:
        raise InputError(
            f"This model takes features from '{model.settings.detector.removeprefix(FOREIGN)}', "
            f"but the region file's come from '{regions.detector}'."
        )
