"""The text in an image, by PP-OCR's two small networks. They run on the CPU, in ONNX Runtime.

Trained models depend on what is read, so the constants here and in `text_boxes` are part of the saved format.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image
from torch import Tensor

from lavis_hybridprompt.backbones.images import Preprocessing
from lavis_hybridprompt.backbones.text_boxes import TextBox, find_boxes, in_reading_order
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import ONNX_FILES, Checkpoint

_LONGEST_SIDE, _ENLARGEMENT, _STRIDE = 1600, 2, 32
_LINE_HEIGHT, _LONGEST_LINE = 48, 3200
_MOST_BOXES = 1000
_LEAST_CHANCE = 0.5
# Both networks were trained on blue, green and red, in that order.
_FOR_DETECTOR = Preprocessing(0, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_FOR_RECOGNIZER = Preprocessing(0, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@dataclass(frozen=True)
class Page(Preprocessing):
    """The image in its own shape, reduced to `size` if it is larger."""

    size: int = _LONGEST_SIDE
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __call__(self, image: Image.Image) -> Tensor:
        scale = min(1, self.size / max(image.size))
        width, height = (max(1, round(side * scale)) for side in image.size)
        return self.normalize(image.resize((width, height), Image.Resampling.LANCZOS))


class TextReader:
    def __init__(self, detector: str, recognizer: str) -> None:
        self.detector = Checkpoint.find(detector, ONNX_FILES)
        self.recognizer = Checkpoint.find(recognizer, ONNX_FILES)
        if len(_session(self.detector).get_outputs()[0].shape) != 4:
            raise InputError(f"{self.detector.file} is not a PP-OCR text detector.")
        listing = self.recognizer.file.with_name(ONNX_FILES[0])
        self._characters = _characters(listing)
        if _session(self.recognizer).get_outputs()[0].shape[2:] != [len(self._characters)]:
            raise InputError(f"{self.recognizer.file} is not a recognizer of the characters in {listing}.")

    def lines(self, page: Tensor) -> Iterator[str]:
        """Of an image that `Page` has prepared, from the top. Each is read only when it is asked for."""
        levels = (page.flip(0).permute(1, 2, 0).float().cpu() * 255).round().byte()
        image = Image.fromarray(levels.contiguous().numpy())
        scale = min(_ENLARGEMENT, _LONGEST_SIDE / max(image.size))
        width, height = (max(1, round(side * scale)) for side in image.size)
        sheet = Image.new("RGB", (width + -width % _STRIDE, height + -height % _STRIDE), "white")
        sheet.paste(image.resize((width, height), Image.Resampling.BICUBIC))
        boxes = find_boxes(_run(self.detector, _FOR_DETECTOR.normalize(sheet))[0])
        for line in in_reading_order(boxes[:_MOST_BOXES]):
            if text := " ".join(filter(None, (self._read(image, box, 1 / scale) for box in line))):
                yield text

    def _read(self, image: Image.Image, box: TextBox, scale: float) -> str:
        """Greedy CTC decoding. A doubtful reading is more often a logo or a stain than text."""
        width = min(_LONGEST_LINE, max(_LINE_HEIGHT // 2, round(_LINE_HEIGHT * box.length / box.height)))
        strip = box.cut(image, scale, (width, _LINE_HEIGHT))
        chances = _run(self.recognizer, _FOR_RECOGNIZER.normalize(strip))
        best = chances.argmax(1)
        if not best.any() or chances.max(1)[best > 0].mean() < _LEAST_CHANCE:
            return ""
        return "".join(self._characters[index] for index, _ in groupby(best)).strip()


def _characters(path: Path) -> tuple[str, ...]:
    """By the recognizer's output: first the blank, and last the space."""
    try:
        # The base loader builds no objects, and leaves a digit or a tilde as text.
        listed = yaml.load(path.read_bytes(), yaml.BaseLoader)["PostProcess"]["character_dict"]
        return ("", *map(str, listed), " ")
    except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing, or does not list a text recognizer's characters.") from error


def _run(checkpoint: Checkpoint, pixels: Tensor) -> np.ndarray:
    session = _session(checkpoint)
    return session.run(None, {session.get_inputs()[0].name: pixels[None].numpy()})[0][0]


@lru_cache(maxsize=4)
def _session(checkpoint: Checkpoint) -> Any:
    """Kept outside the reader, which must stay fit to copy and pickle."""
    # Unless told so before its import, ONNX Runtime reports its use to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.enable_cpu_mem_arena = False  # it would keep the memory of the largest page
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores next
    try:
        return onnxruntime.InferenceSession(checkpoint.file.read_bytes(), options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise InputError(f"{checkpoint.file} is damaged, or is not an ONNX model.") from error
