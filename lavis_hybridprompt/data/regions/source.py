"""Random access to the regions of many images, whatever their format."""

import filecmp
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from lavis_hybridprompt.data.regions.names import Name, NameIndex
from lavis_hybridprompt.data.regions.regions import Regions
from lavis_hybridprompt.data.regions.tags import COCO_ONLY, TagFiles, coco_only
from lavis_hybridprompt.errors import InputError

HOW_TO_GIVE_TAGS = (
    "Give a file of tags or of class names: as `tags` or `tag_names` in the recipe's `regions` section, "
    "or by making a store with `hybridprompt regions FEATURES --tags FILE -o STORE` (or --tag-names)."
)


class Reader(Protocol):
    """One format. It holds no open file, so it can be forked, pickled and shared by threads."""

    detector: str

    @property
    def has_tags(self) -> bool: ...

    def places(self) -> dict[str, str]:
        """Each key in order, with the file and row that an error about it should name."""

    def read(self, key: str) -> Regions: ...


class RegionSource:
    def __init__(self, path: Path, reader: Reader, detector: str, tag_files: TagFiles | None) -> None:
        self.detector = detector
        """What made the features."""
        self._path = path
        self._reader = reader
        self._tag_files = tag_files
        self._needs_tags = False
        self._places = reader.places()
        self._names = NameIndex(self._places)
        self._images: dict[str, str] = {}
        self._width: int | None = None

    @property
    def has_tags(self) -> bool:
        """Whether anything supplies tags. An image in which nothing was found still has none."""
        return self._tag_files is not None or self._reader.has_tags

    def require_tags(self, keys: Iterable[str] = ()) -> None:
        """Refuse features without tags, and images that the tag files lack: in `keys`, or asked for later."""
        if not self.has_tags:
            raise InputError(
                f"{self._path} has no object tags, and this model reads them. {HOW_TO_GIVE_TAGS} "
                "To train without tags, set model.max_tag_tokens=0."
            )
        self._needs_tags = True
        for key in keys:
            self._check_tagged(key)

    def keys(self) -> list[str]:
        return list(self._places)

    def find(self, image: str) -> str | None:
        """The key for an image's path. Two different images that fit one key are an error."""
        key = self._names.find(image)
        if key is None:
            return None
        self._check_tagged(key)
        first = self._images.setdefault(key, image)
        if first != image and not _same_image(first, image):
            raise InputError(
                f"{self._places[key]}: the key '{key}' fits both {first} and {image}; "
                "keys must include the folder where images share a name"
            )
        return key

    def get(self, key: str) -> Regions:
        if key not in self._places:
            raise InputError(f"there are no regions with the key '{key}'")
        self._check_tagged(key)
        place = self._places[key]
        try:
            regions = self._reader.read(key)
            if self._tag_files:
                regions = replace(regions, tags=self._tag_files.get(key))
        except KeyError as error:
            raise InputError(f"{place}: {error} is missing") from error
        except (OSError, EOFError, ValueError, TypeError) as error:
            raise InputError(f"{place}: {error}") from error
        width = regions.features.shape[1]
        self._width = self._width or width
        if width != self._width:
            raise InputError(f"{place}: features are {width} wide, but {self._width} for another image")
        return (
            replace(regions, tags=coco_only(regions.tags)) if self.detector.endswith(COCO_ONLY) else regions
        )

    def _check_tagged(self, key: str) -> None:
        if self._needs_tags and self._tag_files and not self._tag_files.has(key):
            files = ", ".join(map(str, self._tag_files.paths))
            raise InputError(
                f"{self._places[key]}: no tags for it in {files}; give a tag file that has it too"
            )


def _same_image(first: str, second: str) -> bool:
    if Name.parse(first).is_coco and Name.parse(second).is_coco:
        return True
    one, other = Path(first).resolve(), Path(second).resolve()
    return one == other or (one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False))
