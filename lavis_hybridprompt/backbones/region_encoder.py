"""The detector as an image encoder. It is loaded on first use, since stored regions need none."""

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
        self.precision = precision
        self._checkpoint = None if detector.startswith(FOREIGN) else Checkpoint.find(detector)
        self.source = self._checkpoint.source if self._checkpoint else detector
        self._loaded: list[Detector] = []  # a list keeps it out of the model's parameters
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype(self.precision, self.anchor.device.type)

    @property
    def identity(self) -> str:
        return f"detector {self.source} {self.preprocessing} {self.dtype} {self.anchor.device.type}"

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> list[Visual]:
        if self._checkpoint is None:
            raise InputError(
                f"This model was trained on features from '{self.source.removeprefix(FOREIGN)}', a detector "
                "that cannot be run here. Give a file of its features with --regions."
            )
        if not self._loaded:
            with torch.random.fork_rng(devices=[]):  # a cold cache must not change the run's random numbers
                self._loaded.append(Detector(self._checkpoint.file.parent))
        device = self.anchor.device
        detector = self._loaded[0].to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return [Visual(*detector(image.to(device))) for image in pixels]
