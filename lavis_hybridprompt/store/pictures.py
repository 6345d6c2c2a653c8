"""Pictures from users' files: stored regions, cached features, or pixels for an encoder."""

from collections.abc import Callable, Container, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch

from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.backbones.images import ImageEncoder, Views, Visual
from lavis_hybridprompt.backbones.region_encoder import FOREIGN
from lavis_hybridprompt.config import ModelSettings, TCFSettings
from lavis_hybridprompt.data.batching import answering_batches, distinct_images
from lavis_hybridprompt.data.images import ImageLike, check_images, file_digest, load_image
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.regions import RegionSource
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import same_weights, split_source
from lavis_hybridprompt.progress import progress
from lavis_hybridprompt.store.feature_cache import FeatureCache

BATCH_SIZE = 64
Result = TypeVar("Result")


class _CachedPicture(Picture):
    def __init__(self, path: str, cache: FeatureCache, *, admitted: bool) -> None:
        super().__init__(path)
        self._path, self._cache, self._admitted = path, cache, admitted

    @cached_property
    def _digest(self) -> str:
        return file_digest(self._path)

    def load(self, encoder: ImageEncoder) -> Visual | Views:
        return (encoder.identity and self._cache.get(encoder.identity, self._digest)) or super().load(encoder)

    def keep(self, encoder: ImageEncoder, visual: Visual) -> None:
        super().keep(encoder, visual)
        if encoder.identity and self._admitted:
            self._cache.put(encoder.identity, self._digest, visual)


class _StoredRegions(Picture):
    def __init__(self, path: str, regions: RegionSource) -> None:
        super().__init__(path)
        self._path, self._regions = path, regions

    def load(self, encoder: ImageEncoder) -> Visual:
        key = self._regions.find(self._path)
        if key is None:
            raise InputError(f"The region file has nothing for {self._path}.")
        found = self._regions.get(key)
        return Visual(torch.tensor(found.features), torch.tensor(found.boxes), found.tags)


class Pictures:
    """Opens images. Only `admitted` ones, by default all, are added to the cache."""

    def __init__(self, regions: RegionSource | None = None, cache_gb: float = 0, threads: int = 0) -> None:
        self._regions, self._threads = regions, threads or torch.get_num_threads()
        self._cache = FeatureCache(cache_gb) if cache_gb else None
        self.admitted: Container[str] | None = None

    def open(self, image: ImageLike) -> Picture:
        if not isinstance(image, str | Path):
            return Picture(load_image(image))  # a file object can be read only once
        if self._regions is not None:
            return _StoredRegions(str(image), self._regions)
        if self._cache is None:
            return Picture(image)
        return _CachedPicture(
            str(image), self._cache, admitted=self.admitted is None or image in self.admitted
        )

    def batches(
        self, records: Sequence[Record], plan: Sequence[Sequence[int]], encoders: Sequence[ImageEncoder]
    ) -> Generator[Batch, None, None]:
        """Threads load one batch ahead. Records' answers are not in a batch."""
        with ThreadPoolExecutor(self._threads) as pool:

            def start(places: Sequence[int]) -> tuple[Batch, list[Future[Visual | Views]]]:
                rows = [records[place] for place in places]
                paths, images = distinct_images(rows)
                pictures = list(map(self.open, paths))
                batch = Batch(pictures, images, [row.question for row in rows], [row.choices for row in rows])
                return batch, [pool.submit(p.prepare, encoder) for p in pictures for encoder in encoders]

            started = map(start, plan)
            ahead = next(started, None)
            while ahead:
                (batch, loading), ahead = ahead, next(started, None)
                for job in loading:
                    job.result()
                yield batch

    def answer(
        self, model: Ensemble, records: Sequence[Record], work: Callable[[Batch], Sequence[Result]]
    ) -> Iterator[tuple[int, Result]]:
        """Each record's place and result, image by image."""
        plan = answering_batches(records, BATCH_SIZE)
        with progress(len(records), "Answering") as bar:
            for places, batch in zip(plan, self.batches(records, plan, model.encoders), strict=True):
                yield from zip(places, work(batch), strict=True)
                bar.update(len(places))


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


def check_regions(settings: ModelSettings, regions: RegionSource, *, may_lack_tags: bool = False) -> None:
    if settings.backbone != "regions":
        raise InputError(f"A region file was given, but the {settings.backbone} backbone reads pixels.")
    if not same_weights(detector_setting(regions), settings.detector):
        raise InputError(
            f"This model takes features from '{settings.detector.removeprefix(FOREIGN)}', "
            f"but the region file's come from '{regions.detector}'."
        )
    if (
        isinstance(settings, TCFSettings)
        and settings.max_tag_tokens
        and settings.use_image
        and not may_lack_tags
    ):
        regions.require_tags()
