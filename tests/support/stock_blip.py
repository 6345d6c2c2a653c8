"""LAVIS's own `blip_vqa` class, holding the Hugging Face weights that our backbone uses."""

from lavis.models.blip_models.blip_vqa import BlipVQA
from lavis.models.med import XBertEncoder, XBertLMHeadDecoder
from lavis.models.vit import VisionTransformerEncoder
from torch import Tensor, nn
from transformers import BertConfig, BertTokenizer
from transformers.modeling_utils import no_init_weights

from lavis_hybridprompt.backbones.renames import table
from lavis_hybridprompt.nn.checkpoint import Checkpoint, check_fit

_VIT = {
    "embeddings.class_embedding": "cls_token",
    "embeddings.position_embedding": "pos_embed",
    "embeddings.patch_embedding": "patch_embed.proj",
    "post_layernorm": "norm",
}
_VIT_LAYER = {
    "self_attn.qkv": "attn.qkv",
    "self_attn.projection": "attn.proj",
    "layer_norm1": "norm1",
    "layer_norm2": "norm2",
    "mlp": "mlp",
}
_TEXT = [(r".*position_ids", None), (r"(text_(?:en|de)coder)", r"\1")]
_VISION = [
    *table(r"vision_model\.", "visual_encoder.", _VIT),
    *table(r"vision_model\.encoder\.layers\.(\d+)\.", r"visual_encoder.blocks.\1.", _VIT_LAYER),
]
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


class GivenFeatures(nn.Module):
    """Stands in for the ViT where its output is already known."""

    def forward_features(self, features: Tensor) -> Tensor:
        return features


def stock_blip_vqa(checkpoint: Checkpoint, *, with_vision: bool, dropout: float = 0.1) -> BlipVQA:
    text, vision = checkpoint.config["text_config"], checkpoint.config["vision_config"]
    config = BertConfig(
        **{name: text[name] for name in (*_SIZES, "max_position_embeddings")},
        encoder_width=vision["hidden_size"],
        add_cross_attention=True,
        add_type_embeddings=False,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )

    class LocalBlipVQA(BlipVQA):
        @classmethod
        def init_tokenizer(cls) -> BertTokenizer:
            """LAVIS's, but from the vocabulary beside the weights."""
            tokenizer = BertTokenizer(str(checkpoint.file.with_name("vocab.txt")))
            tokenizer.add_special_tokens({"bos_token": "[DEC]", "additional_special_tokens": []})
            tokenizer.add_special_tokens({"additional_special_tokens": ["[ENC]"]})
            tokenizer.enc_token_id = tokenizer.additional_special_tokens_ids[0]
            return tokenizer

    with no_init_weights():
        encoder, decoder = XBertEncoder(config, add_pooling_layer=False), XBertLMHeadDecoder(config)
    decoder.tie_weights()
    model = LocalBlipVQA(_vit(vision) if with_vision else GivenFeatures(), encoder, decoder)

    tensors = checkpoint.renamed([*_TEXT, *(_VISION if with_vision else [("vision_model", None)])])
    parameters = dict(model.named_parameters())
    tied = model.state_dict().keys() - parameters.keys()
    tensors = {name: tensor for name, tensor in tensors.items() if name not in tied}
    check_fit(parameters, tensors, checkpoint.file)
    model.load_state_dict(tensors, strict=False)
    return model


def _vit(config: dict[str, int]) -> VisionTransformerEncoder:
    return VisionTransformerEncoder(
        img_size=config["image_size"],
        patch_size=config["patch_size"],
        embed_dim=config["hidden_size"],
        depth=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        mlp_ratio=config["intermediate_size"] / config["hidden_size"],
    )
