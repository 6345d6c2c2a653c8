"""The detector as an image encoder. It is loaded on first use, since stored regions need none."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lavis_hybridprompt.backbones.detector import Detector
from lavis_hybridprompt.backbones.images import ImageEncoder, Preprocessing, Visual
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint
from lavis_hybridprompt.nn.linear import Precision, compute_dtype

FOREIGN = "file:"
"""Marks a detector that is known only by name, from a file of its features."""
PREPROCESSING = Preprocessing(480, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


class RegionEncoder(ImageEncoder):
    anchor: Tensor

    def __init__(self, detector: str, precision: Precision) -> None:
        super().__init__()
        self.preprocessing = PREPROCESSING
        # Most of its work is convolutions, which int8 leaves alone. So it keeps the regions of a store.
        self.precision: Precision = "auto" if precision == "int8" else precision
        self._checkpoint = None if detector.startswith(FOREIGN) else Checkpoint.find(detector)
        self.source = self._checkpoint.source if self._checkpoint else detector
        self._loaded: dict[torch.device, Detector] = {}  # a dict keeps it out of the model's parameters
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype(self.precision, self.anchor.device.type)

    @property
    def identity(self) -> str:
        return f"detector {self.source} {self.preprocessing} {self.dtype} {self.anchor.device.type}"

    def forward(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        if self._checkpoint is None:
            raise InputError(
                f"This model was trained on features from '{self.source.removeprefix(FOREIGN)}', a detector "
                "that cannot be run here. Give a file of its features with --regions."
            )
        device = self.anchor.device
        if device not in self._loaded:
            self._loaded = {device: Detector(self._checkpoint, self.precision, device)}
        return self._loaded[device](pixels)
