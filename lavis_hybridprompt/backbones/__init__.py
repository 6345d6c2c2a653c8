"""Pretrained backbones. A new one is a module here and a line in `BACKBONES`."""

from collections.abc import Callable

from lavis_hybridprompt.backbones.albef import AlbefBackbone
from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.blip import BlipBackbone
from lavis_hybridprompt.backbones.regions import RegionBackbone
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.errors import InputError, did_you_mean
from lavis_hybridprompt.nn.checkpoint import Checkpoint

BACKBONES: dict[str, Callable[[Checkpoint, ModelSettings], Backbone]] = {
    "blip": BlipBackbone,
    "albef": AlbefBackbone,
    "regions": RegionBackbone,
}


def load_backbone(settings: ModelSettings) -> Backbone:
    """A frozen backbone. Only parts that its checkpoint lacks are trainable."""
    if settings.backbone not in BACKBONES:
        raise InputError(
            f"model.backbone: unknown '{settings.backbone}'; {did_you_mean(settings.backbone, BACKBONES)}"
        )
    checkpoint = Checkpoint.find(settings.weights)
    with checkpoint.expecting_tensors():
        return BACKBONES[settings.backbone](checkpoint, settings)
