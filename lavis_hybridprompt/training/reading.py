"""Choosing how closely SmolVLM looks: at the whole image, at tiles, or also at the text that OCR finds."""

import logging
from collections.abc import Sequence

from lavis_hybridprompt.config import MOST_TILES
from lavis_hybridprompt.data.batching import distinct_images
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.splits import take_shots
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.smolvlm import SmolVLM
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.processes import gather
from lavis_hybridprompt.training.validation import held_out_loss

logger = logging.getLogger(__name__)

_IMAGES, _QUESTIONS = 8, 48
_LEAST_GAIN, _READING_GAIN = 0.1, 0.3
"""Tiles and OCR take several times as long, so each must lower the loss by the first share. The second means
small print, and without OCR the most tiles: the untrained loss hides what a trained model gains from them."""


def choose_reading(job: Job, smolvlm: SmolVLM, records: Sequence[Record]) -> tuple[int, bool]:
    """The tiles, and whether to use OCR, by the untrained model's loss on a few training images."""
    sample = take_shots(records, min(len(records), _QUESTIONS), job.run.seed)
    images = distinct_images(sample)[0][:_IMAGES]
    sample, ocr = [row for row in sample if row.image in images], smolvlm.settings.ocr

    def loss(tiles: int) -> float:
        smolvlm.set_tiles(tiles)
        return held_out_loss(job, smolvlm, sample)

    whole, tiled = loss(1), loss(2)
    losses, tiles = f"{whole:.2f}, with tiles {tiled:.2f}", 1
    if tiled < (1 - _LEAST_GAIN) * whole:
        if ocr is None and all(gather([_starts_ocr(smolvlm)])):
            read = loss(2)
            losses += f", with OCR {read:.2f}"
            ocr = read < (1 - _LEAST_GAIN) * tiled
        tiles = MOST_TILES if tiled < (1 - _READING_GAIN) * whole and not ocr else 2
    logger.info("SmolVLM's loss is %s. Tiles: %d a side. OCR: %s.", losses, tiles, "on" if ocr else "off")
    return tiles, bool(ocr)


def _starts_ocr(smolvlm: SmolVLM) -> bool:
    """A machine that has only the two large models, and no network, can still train."""
    try:
        smolvlm.set_ocr(True)
    except InputError as error:
        logger.warning("These images may have small print, but OCR is not tried: %s", error)
        return False
    return True
