"""Thumbnails for the report page, within a budget of bytes and of time."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from lavis_hybridprompt.data.images import load_image
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.reports.pictures import data_url, downscaled

MAX_THUMBNAILS = 2_000
MAX_SECONDS = 20

_SIDES = ((300, 512), (800, 320), (MAX_THUMBNAILS, 192))
"""Up to so many images get a longer side of so many pixels."""
_QUALITY = 70
_AT_A_TIME = 16


@dataclass
class Thumbnails:
    urls: dict[str, str] = field(default_factory=dict)
    unreadable: int = 0


def make_thumbnails(images: Sequence[str], max_bytes: int) -> Thumbnails:
    """Of the images in their order, for as long as the budgets last."""
    side = next(side for most, side in _SIDES if min(len(images), MAX_THUMBNAILS) <= most)

    def thumbnail(image: str) -> str | None:
        try:
            return data_url(downscaled(load_image(image), side), _QUALITY)
        except InputError:
            return None

    made, deadline = Thumbnails(), time.monotonic() + MAX_SECONDS
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        for start in range(0, len(images), _AT_A_TIME):
            part = images[start : start + _AT_A_TIME]
            for image, url in zip(part, pool.map(thumbnail, part), strict=True):
                if url is None:
                    made.unreadable += 1
                elif len(url) > max_bytes or len(made.urls) == MAX_THUMBNAILS:
                    return made
                else:
                    made.urls[image] = url
                    max_bytes -= len(url)
            if time.monotonic() > deadline:
                break
    return made
