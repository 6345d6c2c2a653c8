"""ALBEF, from its pretraining checkpoint as LAVIS stores it."""

from lavis_hybridprompt.backbones import renames
from lavis_hybridprompt.backbones.cross import CrossBackbone
from lavis_hybridprompt.backbones.images import VisionTransformer
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.nn.checkpoint import Checkpoint, load_frozen

_RENAMES = [
    *renames.lavis_vision(),
    # The token-type table stays: pretraining added its first row to every token, though LAVIS drops it.
    *renames.bert(r"text_encoder\.bert\."),
    *renames.mlm_head(r"text_encoder\."),
]


class AlbefBackbone(CrossBackbone):
    """The lower half of the layers reads text alone: those are the ones without cross-attention."""

    def __init__(self, checkpoint: Checkpoint, settings: ModelSettings) -> None:
        tensors = checkpoint.renamed(_RENAMES)
        renames.split_vit_tensors(tensors)
        heads = checkpoint.config.get("num_attention_heads")
        super().__init__(checkpoint, tensors, heads)
        self.vision = VisionTransformer(tensors, checkpoint.source, heads)
        load_frozen(self, tensors, checkpoint.file)
        if settings.image_size:
            self.vision.resize(settings.image_size)
