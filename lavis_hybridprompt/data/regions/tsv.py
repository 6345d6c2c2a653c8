"""Tab-separated feature files: one image a row, its key first, its arrays in base64."""

import base64
import binascii
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lavis_hybridprompt.data.regions.lookups import Lookups
from lavis_hybridprompt.data.regions.offsets import ROW_LIMIT, read_row, row_offsets
from lavis_hybridprompt.data.regions.regions import NO_BOXES, Regions, scale_boxes, split_joined
from lavis_hybridprompt.errors import InputError


def _decode(name: str, text: bytes | str, count: int, dtype: str = "<f4") -> np.ndarray:
    """Base64 of a row-major array, as [count, columns]."""
    try:
        raw = base64.b64decode(text, validate=True)
    except binascii.Error as error:
        raise InputError(f"{name} are not valid base64; is the file cut short?") from error
    if count < 1 or not raw or len(raw) % (count * np.dtype(dtype).itemsize):
        raise InputError(f"{len(raw)} bytes of {name} do not make {count} regions")
    return np.frombuffer(raw, dtype).reshape(count, -1)


def _with_pixel_boxes(cells: list[bytes], width: int, height: int, tags: tuple[str, ...]) -> Regions:
    """Both bottom-up layouts end with the number of boxes, the boxes and the features."""
    count, boxes, features = int(cells[-3]), cells[-2], cells[-1]
    if not boxes:
        raise InputError(NO_BOXES)
    corners = scale_boxes(_decode("boxes", boxes, count), width, height)
    return Regions(_decode("features", features, count), corners, tags)


def _lxmert(key: str, cells: list[bytes], lookups: Lookups) -> Regions:
    tags = lookups.tags(_decode("object ids", cells[2], int(cells[-3]), "<i8"))
    return _with_pixel_boxes(cells, height=int(cells[0]), width=int(cells[1]), tags=tags)


def _bottom_up(key: str, cells: list[bytes], lookups: Lookups) -> Regions:
    return _with_pixel_boxes(cells, width=int(cells[0]), height=int(cells[1]), tags=lookups.tags(None))


def _vinvl(key: str, cells: list[bytes], lookups: Lookups) -> Regions:
    objects = json.loads(cells[0])["objects"]
    if not objects:
        raise InputError("the detector found no objects")
    if any("rect" not in found for found in objects):
        raise InputError(NO_BOXES)
    return Regions(
        np.concatenate([_decode("features", found["feature"], 1) for found in objects]),
        scale_boxes([found["rect"] for found in objects], *lookups.size(key)),
        tuple(found["class"] for found in objects if "class" in found),
    )


def _oscar_columns(key: str, cells: list[bytes], lookups: Lookups) -> Regions:
    return split_joined(_decode("features", cells[1], int(cells[0])), lookups.tags(None))


def _oscar_json(key: str, cells: list[bytes], lookups: Lookups) -> Regions:
    row = json.loads(cells[0])
    return split_joined(_decode("features", row["features"], int(row["num_boxes"])), lookups.tags(None))


class Layout(NamedTuple):
    columns: int
    """With the key."""
    marker: bytes
    """Text in the second column, to tell apart layouts with equally many."""
    detector: str
    """The name for these features, unless the user gives one."""
    decode: Callable[[str, list[bytes], Lookups], Regions]
    """Takes the key and the cells after it."""


LAYOUTS = (
    Layout(10, b"", "bottom-up", _lxmert),
    Layout(6, b"", "bottom-up", _bottom_up),
    Layout(3, b"", "oscar", _oscar_columns),
    Layout(2, b'"objects"', "vinvl", _vinvl),
    Layout(2, b'"num_boxes"', "oscar", _oscar_json),
)


class TsvReader:
    def __init__(self, path: Path, layout: Layout, lookups: Lookups, *, has_tags: bool) -> None:
        self.detector = layout.detector
        self.has_tags = has_tags
        self._path = path
        self._layout = layout
        self._lookups = lookups
        self._offsets = row_offsets(path)

    def places(self) -> dict[str, str]:
        return {key: f"{self._path}, row {row}" for key, (row, _) in self._offsets.items()}

    def read(self, key: str) -> Regions:
        _, start = self._offsets[key]
        cells = read_row(self._path, key, start)
        if len(cells) != self._layout.columns:
            raise InputError(f"{len(cells)} columns, where the first row has {self._layout.columns}")
        return self._layout.decode(key, cells[1:], self._lookups)


def open_tsv(path: Path, lookups: Lookups) -> TsvReader | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        line = file.readline(ROW_LIMIT)
    cells = line.split(b"\t")
    for layout in LAYOUTS:
        # Binary files have tabs by chance, but their second "column" is neither a number nor JSON.
        if (
            len(cells) == layout.columns
            and layout.marker in cells[1]
            and (layout.marker or cells[1].isdigit())
        ):
            # VinVL can be set to leave out the classes, which only a row with objects can show.
            named = layout.decode is _vinvl and (b'"class"' in line or b'"rect"' not in line)
            return TsvReader(path, layout, lookups, has_tags=named or lookups.names_classes)
    return None
