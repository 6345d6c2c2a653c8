"""From a text detector's map to turned boxes, and from those to lines in reading order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

# The first three are PP-OCRv6's own.
_TEXT_PIXEL, _TEXT_BOX, _UNCLIP = 0.2, 0.45, 1.4
_THINNEST = 3
_HAS_DIRECTION = 3.0
"""A box must be so many times as long as it is high for its slope to mean anything."""


@dataclass(frozen=True)
class TextBox:
    x: float
    y: float
    """Of its centre, in pixels."""
    length: float
    height: float
    slope: float
    """In radians, clockwise."""

    def cut(self, image: Image.Image, scale: float, size: tuple[int, int]) -> Image.Image:
        """Upright, from an image that is `scale` times as large as the map."""
        # A transform does not smooth, so large letters are cut at their own size and then reduced.
        width, height = (
            max(wanted, round(side * scale))
            for wanted, side in zip(size, (self.length, self.height), strict=True)
        )
        along, across = _axes(self.slope) * [[self.length * scale], [self.height * scale]]
        corner = np.array([self.x, self.y]) * scale - (along + across) / 2
        matrix = np.column_stack([along / width, across / height, corner]).ravel().tolist()
        upright = image.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
        return upright.resize(size, Image.Resampling.BILINEAR)


def find_boxes(chances: np.ndarray) -> list[TextBox]:
    """`chances` says for each pixel how likely it is to lie in the core of a line of text."""
    labels, _ = ndimage.label(chances > _TEXT_PIXEL)
    patches = [
        np.column_stack([columns, rows]) + 0.5
        for rows, columns in ndimage.value_indices(labels, ignore_value=0).values()
        if len(rows) >= _THINNEST**2 and chances[rows, columns].mean() >= _TEXT_BOX
    ]
    slopes = list(map(_slope, patches))
    usual = _median([slope for slope in slopes if slope is not None])
    boxes = []
    for points, own in zip(patches, slopes, strict=True):
        slope = usual if own is None else own
        turned = points @ _axes(slope).T
        low, high = turned.min(0), turned.max(0)
        length, height = high - low + 1
        # The detector marks a shrunken line, and this margin undoes that.
        margins = _UNCLIP * length * height / (length + height)
        x, y = (low + high) / 2 @ _axes(slope)
        if height >= _THINNEST:
            boxes.append(TextBox(x, y, length + margins, height + margins, slope))
    return boxes


def in_reading_order(boxes: Sequence[TextBox]) -> list[list[TextBox]]:
    """Line by line, along the page's own slope. So a label and its far-off value share a line."""
    along, across = _axes(_median([box.slope for box in boxes]))
    depths = {box: across @ (box.x, box.y) for box in boxes}
    lines: list[list[TextBox]] = []
    for box in sorted(boxes, key=depths.__getitem__):
        if lines and depths[box] - depths[lines[-1][0]] < min(box.height, lines[-1][0].height) / 2:
            lines[-1].append(box)
        else:
            lines.append([box])
    return [sorted(line, key=lambda box: along @ (box.x, box.y)) for line in lines]


def _slope(points: np.ndarray) -> float | None:
    (narrow, wide), directions = np.linalg.eigh(np.cov(points.T))
    x, y = directions[:, 1]
    return math.atan2(y * math.copysign(1, x), abs(x)) if wide > _HAS_DIRECTION**2 * narrow else None


def _axes(slope: float) -> np.ndarray:
    """Unit vectors along a line and down across it."""
    return np.array([[math.cos(slope), math.sin(slope)], [-math.sin(slope), math.cos(slope)]])


def _median(slopes: Sequence[float]) -> float:
    return float(np.median(slopes)) if slopes else 0.0
