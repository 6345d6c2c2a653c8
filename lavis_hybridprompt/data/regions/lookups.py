"""What feature files leave out: image sizes and the names of classes."""

import csv
import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from lavis_hybridprompt.data.regions.names import IMAGE_SUFFIX, NameIndex
from lavis_hybridprompt.errors import InputError

Size = tuple[int, int]
"""Width, height."""


class Sizes:
    """Image sizes by key, from a table or from the headers of a folder's images."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._table = None if path.is_dir() else _read_sizes(path)
        self._names = NameIndex(_image_names(path) if self._table is None else self._table)

    def get(self, key: str) -> Size:
        name = self._names.find(key)
        if name is None:
            raise InputError(f"{self._path} has no size for the image '{key}'")
        if self._table is not None:
            return self._table[name]
        with Image.open(self._path / name) as image:
            return image.size


class Lookups:
    def __init__(self, sizes: Path | None, tag_names: Path | None) -> None:
        self._sizes = Sizes(sizes) if sizes else None
        self._tag_names = [line.strip() for line in _read_lines(tag_names)] if tag_names else None

    @property
    def names_classes(self) -> bool:
        return self._tag_names is not None

    def size(self, key: str) -> Size:
        if self._sizes is None:
            raise InputError(
                "boxes are in pixels, and the box numbers need the image's width and height; "
                "give sizes: an .hw.tsv, a table of id,width,height, or the folder of images"
            )
        return self._sizes.get(key)

    def tags(self, classes: ArrayLike | None) -> tuple[str, ...]:
        """Names for class numbers, which count from 0. With no list of names there are no tags."""
        if self._tag_names is None:
            return ()
        if classes is None:
            raise InputError("tag names were given, but there are no class numbers to look up")
        numbers = np.ravel(classes).tolist()
        for number in numbers:
            if not 0 <= number < len(self._tag_names):
                raise InputError(f"class {number} is not among the {len(self._tag_names)} tag names")
        return tuple(self._tag_names[number] for number in numbers)


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").rstrip().split("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read as UTF-8 text ({error})") from error


def _image_names(folder: Path) -> list[str]:
    files = folder.rglob("*")
    return [file.relative_to(folder).as_posix() for file in files if IMAGE_SUFFIX.search(file.name)]


def _read_sizes(path: Path) -> dict[str, Size]:
    lines = _read_lines(path)
    delimiter = "\t" if "\t" in lines[0] else ","
    columns = ["width", "height"]
    sizes: dict[str, Size] = {}
    for row, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            key, *cells = next(csv.reader([line], delimiter=delimiter))
            header = [cell.strip().lower() for cell in cells]
            if row == 1 and sorted(header) == sorted(columns):
                columns = header
                continue
            # An .hw.tsv has one cell after the key: [{"height": H, "width": W}].
            named = json.loads(cells[0])[0] if len(cells) == 1 else dict(zip(columns, cells, strict=True))
            size = int(named["width"]), int(named["height"])
        except (csv.Error, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f'{path}, row {row}: expected id,width,height or id<tab>[{{"height": H, "width": W}}]'
            ) from error
        if sizes.setdefault(key, size) != size:
            raise InputError(f"{path}, row {row}: '{key}' already has another size")
    return sizes
