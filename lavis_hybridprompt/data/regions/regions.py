"""The regions of one image, as every reader returns them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lavis_hybridprompt.errors import InputError

FEATURE_WIDTH = 2048
JOINED_WIDTH = FEATURE_WIDTH + 6
# Detectors overshoot the border by a few pixels; more than this means the wrong image size.
OVERSHOOT = 0.05
NO_BOXES = (
    "the features have no boxes. Region models also read 6 box numbers "
    "(x1/W, y1/H, x2/W, y2/H, width/W, height/H; UNITER adds the area), "
    "which are computed from each box and the image size"
)


@dataclass(frozen=True, eq=False)
class Regions:
    features: np.ndarray
    """[N, width] float32; the usual width is 2048."""
    boxes: np.ndarray
    """[N, 4] float32: x1/W, y1/H, x2/W, y2/H."""
    tags: tuple[str, ...] = ()
    """Names of objects in the image; there need not be one for each box."""

    def __post_init__(self) -> None:
        if self.boxes is None or (np.size(self.boxes) == 0 and np.size(self.features) > 0):
            raise InputError(NO_BOXES)
        object.__setattr__(self, "features", _matrix("features", self.features))
        object.__setattr__(self, "boxes", _matrix("boxes", self.boxes))
        count = len(self.features)
        if self.boxes.shape != (count, 4):
            raise InputError(f"{count} regions need boxes of shape ({count}, 4), not {self.boxes.shape}")
        if self.boxes.min() < -OVERSHOOT or self.boxes.max() > 1 + OVERSHOOT:
            raise InputError(
                f"box corners run from {self.boxes.min():.3g} to {self.boxes.max():.3g}, but x/W and y/H "
                "lie between 0 and 1; check the image's width and height"
            )
        if (self.boxes[:, 2:] < self.boxes[:, :2]).any():
            raise InputError("a box ends before it starts; boxes are x1, y1, x2, y2, not x, y, width, height")
        if isinstance(self.tags, str) or not all(isinstance(tag, str) for tag in self.tags):
            raise InputError("tags must be a sequence of names")
        object.__setattr__(self, "tags", tuple(self.tags))


def _matrix(name: str, values: ArrayLike) -> np.ndarray:
    # Writable, because torch warns about arrays that are views of bytes.
    matrix = np.require(values, np.float32, ["C", "W"])
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"{name} need one row for each region, and at least one; got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"{name} hold NaN or infinity")
    return matrix


def scale_boxes(pixels: ArrayLike, width: float, height: float) -> np.ndarray:
    """Corners in pixels [N, 4] as fractions of the image."""
    if not (width > 0 and height > 0):
        raise InputError(f"the image size is {width} x {height}")
    boxes = np.asarray(pixels, np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(f"each box needs 4 corners; got shape {boxes.shape}")
    return boxes / np.array([width, height, width, height], np.float32)


def split_joined(rows: np.ndarray, tags: tuple[str, ...]) -> Regions:
    """Rows of 2048 features and 6 box numbers. The last two come in either order, so they are dropped."""
    if rows.shape[1] == FEATURE_WIDTH:
        raise InputError(f"{NO_BOXES}; rows of this format hold all {JOINED_WIDTH} numbers")
    if rows.shape[1] != JOINED_WIDTH:
        raise InputError(f"rows hold {rows.shape[1]} numbers, not {FEATURE_WIDTH} features and 6 box numbers")
    return Regions(rows[:, :FEATURE_WIDTH], rows[:, FEATURE_WIDTH:-2], tags)
