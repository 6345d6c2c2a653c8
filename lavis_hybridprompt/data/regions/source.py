"""Random access to the regions of many images, whatever their format."""

import filecmp
from pathlib import Path
from typing import Protocol

from lavis_hybridprompt.data.regions.names import Name, NameIndex
from lavis_hybridprompt.data.regions.regions import Regions
from lavis_hybridprompt.errors import InputError


class Reader(Protocol):
    """One format. It holds no open file, so it can be forked, pickled and shared by threads."""

    detector: str

    def places(self) -> dict[str, str]:
        """Each key in order, with the file and row that an error about it should name."""

    def read(self, key: str) -> Regions: ...


class RegionSource:
    def __init__(self, reader: Reader, detector: str) -> None:
        self.detector = detector
        """What made the features."""
        self._reader = reader
        self._places = reader.places()
        self._names = NameIndex(self._places)
        self._images: dict[str, str] = {}
        self._width: int | None = None

    def keys(self) -> list[str]:
        return list(self._places)

    def find(self, image: str) -> str | None:
        """The key for an image's path. Two different images that fit one key are an error."""
        key = self._names.find(image)
        if key is None:
            return None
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
        place = self._places[key]
        try:
            regions = self._reader.read(key)
        except KeyError as error:
            raise InputError(f"{place}: {error} is missing") from error
        except (OSError, EOFError, ValueError, TypeError) as error:
            raise InputError(f"{place}: {error}") from error
        width = regions.features.shape[1]
        self._width = self._width or width
        if width != self._width:
            raise InputError(f"{place}: features are {width} wide, but {self._width} for another image")
        return regions


def _same_image(first: str, second: str) -> bool:
    if Name.parse(first).is_coco and Name.parse(second).is_coco:
        return True
    one, other = Path(first).resolve(), Path(second).resolve()
    return one == other or (one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False))
