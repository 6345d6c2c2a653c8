"""Checkpoints that LAVIS's own BLIP classes saved: one file, with no config or vocabulary beside it."""

import shutil

import pytest
import torch
from lavis_reference import answer_log_probabilities, randomise, ranking_of
from small_models import ANSWERS, assert_same_ranking, hybrid_prompt, random_pixels, take_steps
from tiny import VOCABULARY

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Questions

QUESTION = "What color is the square?"


@pytest.fixture
def stock(tiny_blip, monkeypatch):
    """Builds a LAVIS class at a small size. Heads are 64 wide, as in the released models."""
    pytest.importorskip("lavis")
    from lavis.common.registry import registry
    from lavis.common.utils import get_abs_path
    from lavis.models.med import XBertEncoder, XBertLMHeadDecoder
    from lavis.models.vit import VisionTransformerEncoder
    from transformers import BertConfig, BertTokenizer

    monkeypatch.setattr(BertTokenizer, "from_pretrained", lambda _: BertTokenizer(tiny_blip / "vocab.txt"))
    monkeypatch.setattr("lavis_hybridprompt.backbones.tokenizer.hub_folder", lambda *_: tiny_blip)
    config = BertConfig.from_json_file(get_abs_path("configs/models/med_config.json"))
    config.update({"hidden_size": 128, "encoder_width": 128, "num_attention_heads": 2})
    config.update({"intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": len(VOCABULARY) + 2})

    def build(arch, size, **more):
        vit = VisionTransformerEncoder(size, patch_size=16, embed_dim=128, depth=2, num_heads=2, mlp_ratio=1)
        vit.vision_width = 128
        text = XBertEncoder(config, add_pooling_layer=False), XBertLMHeadDecoder(config)
        return randomise(registry.get_model_class(arch)(vit, *text, **more))

    return build


def save(model, folder):
    """With the other entries that LAVIS's runner writes."""
    state = {"model": model.state_dict(), "optimizer": torch.optim.AdamW(model.parameters()).state_dict()}
    torch.save({**state, "config": {"run": {"task": "vqa"}}, "scaler": None, "epoch": 9}, folder / "best.pth")
    return folder / "best.pth"


@pytest.mark.parametrize("size", [384, 480])
@torch.no_grad()
def test_it_answers_as_lavis_does_at_its_own_image_size(stock, tmp_path, size):
    theirs, pixels = stock("blip_vqa", size), random_pixels(size)[:1]
    ours = hybrid_prompt(save(theirs, tmp_path), answers=())
    assert ours.vision.preprocessing.size == size
    (ranking,) = ours.rank(Questions(ours.vision(pixels), [0], [QUESTION]), len(ANSWERS), ANSWERS)
    expected = answer_log_probabilities(theirs, pixels, QUESTION, ANSWERS)
    assert_same_ranking(ranking, ranking_of(ANSWERS, expected), 1e-4)


def test_a_pretraining_checkpoint_trains_although_its_encoder_and_decoder_share_tensors(stock, tmp_path):
    theirs = stock("blip_pretrain", 32, queue_size=8)
    ours = hybrid_prompt(save(theirs, tmp_path), tune="all")
    encoder, decoder = ours.backbone.stack.blocks[0].expand, ours.backbone.decoder.stack.blocks[0].expand
    assert encoder.weight.equal(decoder.weight)
    losses, _ = take_steps(ours, 3, rate=1e-3)
    assert losses[-1] < losses[0] and not encoder.weight.equal(decoder.weight)


def test_a_vocabulary_of_another_size_is_refused(tiny_blip, tmp_path):
    folder = shutil.copytree(tiny_blip, tmp_path / "weights")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY[:-5]))
    with pytest.raises(InputError, match=r"two more than the \d+ words of .*vocab\.txt"):
        hybrid_prompt(folder)
