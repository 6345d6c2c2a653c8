"""BLIP-VQA, from a Hugging Face checkpoint or one of LAVIS's, which names only the ViT differently."""

from lavis_hybridprompt.backbones import renames
from lavis_hybridprompt.backbones.base import take
from lavis_hybridprompt.backbones.cross import CrossBackbone
from lavis_hybridprompt.backbones.decoder import Decoder
from lavis_hybridprompt.backbones.images import VisionTransformer
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint, load_frozen

_VIT = {
    "embeddings.class_embedding": "class_token",
    "embeddings.position_embedding": "positions",
    "embeddings.patch_embedding": "patches",
    "post_layernorm": "norm",
}
_VIT_LAYER = {
    "self_attn.qkv": "attention.qkv",
    "self_attn.projection": "attention.output",
    "layer_norm1": "attention_norm",
    "mlp.fc1": "expand",
    "mlp.fc2": "contract",
    "layer_norm2": "mlp_norm",
}
_RENAMES = [
    *renames.table(r"vision_model\.", "vision.", _VIT),
    *renames.table(r"vision_model\.encoder\.layers\.(\d+)\.", r"vision.stack.layers.\1.", _VIT_LAYER),
    *renames.lavis_vision(),
    *renames.bert(r"text_encoder\."),
    *renames.bert(r"text_decoder\.bert\.", "decoder."),
    *renames.mlm_head(r"text_decoder\.", "decoder.head."),
]


class BlipBackbone(CrossBackbone):
    reads_question = True

    def __init__(self, checkpoint: Checkpoint, settings: ModelSettings) -> None:
        tensors = checkpoint.renamed(_RENAMES)
        renames.split_vit_tensors(tensors)
        heads, vision_heads = (
            checkpoint.config.get(part, {}).get("num_attention_heads")
            for part in ("text_config", "vision_config")
        )
        super().__init__(checkpoint, tensors, heads)
        # BLIP appends [DEC] and [ENC] to BERT's vocabulary.
        decoder_start, self.start_token = self.tokenizer.size, self.tokenizer.size + 1
        if len(self.embeddings.words) != self.tokenizer.size + 2:
            raise InputError(
                f"{checkpoint.file} does not fit this backbone: it has {len(self.embeddings.words):,} word "
                f"vectors, but BLIP needs two more than the {self.tokenizer.size:,} words of "
                f"{self.tokenizer.vocabulary}."
            )
        self.vision = VisionTransformer(tensors, checkpoint.source, vision_heads)
        if settings.uses_decoder:
            tensors.setdefault("decoder.head.output.weight", tensors["decoder.embeddings.words"])
            self.decoder = Decoder(tensors, heads, decoder_start, self.tokenizer.sep)
        else:
            take(tensors, "decoder.")
        load_frozen(self, tensors, checkpoint.file)
        if settings.image_size:
            self.vision.resize(settings.image_size)
