"""The pages' pictures: photos, and attention heat maps over them, as data URLs."""

import base64
import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFilter

Box = tuple[float, float, float, float]

LONGEST_SIDE = 720
HEAT_SIDE = 384
"""Heat is drawn on a square this wide, which ViT patch grids divide evenly, and then stretched."""
HEAT_COLOURS = colormaps["inferno"]


def downscaled(image: Image.Image, side: int = LONGEST_SIDE) -> Image.Image:
    photo = image.convert("RGB")
    photo.thumbnail((side, side))
    # Pages get shared, and a camera's metadata should not go with them.
    photo.info = {}
    return photo


def data_url(image: Image.Image, quality: int = 85) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode('ascii')}"


def shades(weights: ArrayLike) -> NDArray[np.float64]:
    """Weights as strengths of colour, from 0 to 1.

    Attention piles up on a few tokens; on a linear scale the rest would all look blank.
    """
    values = np.nan_to_num(np.asarray(weights, dtype=float), posinf=0).clip(min=0)
    return np.sqrt(values / (values.max(initial=0) or 1))


def heat_map(photo: Image.Image, boxes: Sequence[Box], weights: Sequence[float]) -> Image.Image:
    """The photo in grey, under a colour for each box's weight."""
    heat = np.zeros((HEAT_SIDE, HEAT_SIDE))
    for box, shade in zip(boxes, shades(weights), strict=True):
        left, top, right, bottom = np.clip(box, 0, 1) * HEAT_SIDE
        area = heat[_pixels(top, bottom), _pixels(left, right)]
        # A sum would light up wherever a detector's regions overlap, whatever the model looked at.
        np.maximum(area, shade, out=area)
    levels = Image.fromarray((255 * heat).astype(np.uint8)).filter(ImageFilter.GaussianBlur(3))
    colours = Image.fromarray(HEAT_COLOURS(np.asarray(levels.resize(photo.size)), bytes=True)).convert("RGB")
    return Image.blend(photo.convert("L").convert("RGB"), colours, 0.6)


def _pixels(start: float, end: float) -> slice:
    return slice(math.floor(start), math.ceil(end))
