"""Making a region store: from images with our detector, or from another detector's files."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import torch

from lavis_hybridprompt.backbones.region_encoder import RegionEncoder
from lavis_hybridprompt.config import TCFSettings
from lavis_hybridprompt.data.images import check_image_files, load_image
from lavis_hybridprompt.data.regions import Regions, RegionSource, oscar, write_store
from lavis_hybridprompt.data.regions.names import IMAGE_SUFFIX
from lavis_hybridprompt.data.regions.store import StoreReader, refuse_existing
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.progress import progress

_IMAGES_PER_BATCH = 32
_IMAGES_PER_PART = 3 * _IMAGES_PER_BATCH


def holds_images(source: Path) -> bool:
    """False for feature files, and for a folder of them."""
    if not source.is_dir():
        return bool(IMAGE_SUFFIX.search(source.name))
    return not any(source.glob(f"*{oscar.FEATURES}")) and not any(source.rglob("*.npy"))


def extract_regions(images: Path, store: Path, detector: str | None, device: str) -> int:
    refuse_existing(store)
    root = images if images.is_dir() else images.parent
    found = sorted(images.rglob("*")) if images.is_dir() else [images]
    paths = [path for path in found if IMAGE_SUFFIX.search(path.name) and _is_shown(path.relative_to(root))]
    if not paths:
        raise InputError(f"{images} holds no images.")
    digests = check_image_files(dict.fromkeys(map(str, paths), ""))
    encoder = RegionEncoder(detector or TCFSettings().detector, "auto").to(choose_device(device))

    # This can take hours, so finished parts are kept until the store is whole. Each is named by its content.
    folder, parts = store.absolute().with_name(f".{store.name}.parts"), []
    with progress(len(paths), "Detecting", unit="image") as bar:
        for start in range(0, len(paths), _IMAGES_PER_PART):
            group = paths[start : start + _IMAGES_PER_PART]
            content = encoder.identity, [(path.relative_to(root), digests[str(path)]) for path in group]
            parts.append(folder / hashlib.sha256(repr(content).encode()).hexdigest())
            if not parts[-1].exists():
                keys = (path.relative_to(root).as_posix() for path in group)
                write_store(parts[-1], encoder.source, zip(keys, _detect(encoder, group), strict=True))
            bar.update(len(group))
    joined = ((key, part.read(key)) for part in map(StoreReader, parts) for key in part.places())
    count = write_store(store, encoder.source, joined)
    shutil.rmtree(folder)
    return count


def _detect(encoder: RegionEncoder, paths: list[Path]) -> Iterator[Regions]:
    for start in range(0, len(paths), _IMAGES_PER_BATCH):
        batch = paths[start : start + _IMAGES_PER_BATCH]
        visuals = encoder([encoder.preprocessing(load_image(path)) for path in batch])
        # One copy from the device for the whole batch.
        boxes = torch.cat([visual.boxes for visual in visuals])
        rows = torch.cat([boxes, torch.cat([visual.features for visual in visuals])], 1).cpu()
        for visual, own in zip(
            visuals, rows.split([len(visual.features) for visual in visuals]), strict=True
        ):
            yield Regions(own[:, 4:].numpy(), own[:, :4].numpy(), visual.tags)


def _is_shown(path: Path) -> bool:
    """Hidden files and folders hold thumbnails and notebooks' copies."""
    return not any(part.startswith(".") for part in path.parts)


def convert_regions(source: RegionSource, store: Path) -> int:
    keys = source.keys()
    if source.has_tags:  # a store could not tell an image that the tag files lack from one with no objects
        source.require_tags(keys)

    def converted() -> Iterator[tuple[str, Regions]]:
        with progress(len(keys), "Converting", unit="image") as bar:
            for key in keys:
                yield key, source.get(key)
                bar.update()

    return write_store(store, source.detector, converted())
