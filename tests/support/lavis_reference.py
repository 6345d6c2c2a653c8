"""What LAVIS's own modules compute, for ours to be compared with."""

import pytest
import torch
from tiny import VOCABULARY


@torch.no_grad()
def answer_log_probabilities(stock, image, question, answers):
    """Every answer through blip_vqa's encoder and decoder, with no search. `image` is a batch of one."""
    states = stock.forward_encoder({"image": image, "text_input": [question]})[0].last_hidden_state
    tokens = stock.tokenizer(list(answers), padding=True, return_tensors="pt")
    ids, real = tokens.input_ids, tokens.attention_mask
    ids[:, 0] = stock.tokenizer.bos_token_id
    output = stock.text_decoder(ids, real, encoder_hidden_states=states.expand(len(ids), -1, -1))
    each = output.logits[:, :-1].log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    return (each * real[:, 1:]).sum(1)


def ranking_of(answers, scores):
    """Best first, each with its share of the whole list."""
    return sorted(zip(answers, scores.softmax(0).tolist(), strict=True), key=lambda pair: -pair[1])


def albef_text_config(**changes):
    """LAVIS's med_config_albef.json at a small size. Heads are 64 wide, as in the released model."""
    from lavis.common.utils import get_abs_path
    from transformers import BertConfig

    config = BertConfig.from_json_file(get_abs_path("configs/models/med_config_albef.json"))
    config.update({"hidden_size": 128, "encoder_width": 128, "num_attention_heads": 2})
    config.update({"intermediate_size": 64, "num_hidden_layers": 4, "fusion_layer": 2})
    config.update({"vocab_size": len(VOCABULARY), **changes})
    return config


def albef_vit(size):
    from lavis.models.vit import VisionTransformerEncoder

    vit = VisionTransformerEncoder(size, patch_size=16, embed_dim=128, depth=2, num_heads=2, mlp_ratio=1)
    vit.vision_width = 128
    return vit


def randomise(module):
    """Initial weights are too small, and their biases too equal, to show a wrong name."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in module.named_parameters():
        scales = "norm" in name.lower() and name.endswith("weight")
        parameter.data = torch.randn(parameter.shape, generator=generator) * 0.08 + scales
    return module.eval()


def write_albef(folder):
    """A pretraining checkpoint from LAVIS's own class: momentum copies, queues and all.

    Like ALBEF's released one, it has a token-type table, which LAVIS's own config leaves out.
    """
    pytest.importorskip("lavis")
    from lavis.models.albef_models.albef_pretrain import AlbefPretrain
    from lavis.models.med import BertForMaskedLM

    class WithoutTokenizer(AlbefPretrain):
        @classmethod
        def init_tokenizer(cls):
            return None

    text_encoder = BertForMaskedLM(albef_text_config(add_type_embeddings=True))
    model = randomise(WithoutTokenizer(albef_vit(32), text_encoder, queue_size=8))
    torch.save({"model": model.state_dict(), "epoch": 29}, folder / "ALBEF.pth")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder / "ALBEF.pth"
