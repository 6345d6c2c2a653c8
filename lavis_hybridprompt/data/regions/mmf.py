"""MMF's folders: `<image>.npy` holds the features, and `<image>_info.npy` the boxes."""

from pathlib import Path

import numpy as np

from lavis_hybridprompt.data.regions.lookups import Lookups
from lavis_hybridprompt.data.regions.pickled import load_pickled_dict
from lavis_hybridprompt.data.regions.regions import JOINED_WIDTH, NO_BOXES, Regions, scale_boxes, split_joined
from lavis_hybridprompt.errors import InputError

INFO = "_info.npy"


class MmfReader:
    detector = "mmf"

    def __init__(self, folder: Path, keys: list[str], lookups: Lookups) -> None:
        self.has_tags = lookups.names_classes
        self._folder = folder
        self._keys = keys
        self._lookups = lookups

    def places(self) -> dict[str, str]:
        return {key: f"{self._folder / key}.npy" for key in self._keys}

    def read(self, key: str) -> Regions:
        with (self._folder / f"{key}.npy").open("rb") as file:
            features = np.lib.format.read_array(file, allow_pickle=False)
        if features.ndim != 2:
            raise InputError(f"expected one row for each region; got shape {features.shape}")
        info_path = self._folder / f"{key}{INFO}"
        info = load_pickled_dict(info_path) if info_path.exists() else {}
        # MMF's Faster R-CNN and VinVL extractors name the class numbers differently.
        tags = self._lookups.tags(info.get("objects", info.get("labels")))
        if features.shape[1] == JOINED_WIDTH:
            return split_joined(features, tags)
        if "bbox" not in info:
            raise InputError(f"{NO_BOXES}; MMF keeps boxes under 'bbox' in {info_path.name}")
        boxes = np.asarray(info["bbox"])
        if boxes.shape[1:] == (6,):  # The six box numbers, already scaled.
            return Regions(features, boxes[:, :4], tags)
        size = (
            (info["image_width"], info["image_height"]) if "image_width" in info else self._lookups.size(key)
        )
        return Regions(features, scale_boxes(boxes, *size), tags)


def open_mmf(path: Path, lookups: Lookups) -> MmfReader | None:
    files = (file for file in path.rglob("*.npy") if not file.name.endswith(INFO))
    keys = sorted(file.relative_to(path).as_posix().removesuffix(".npy") for file in files)
    return MmfReader(path, keys, lookups) if keys else None
