"""Checkpoints that LAVIS's own BLIP classes saved: one file, with no config or vocabulary beside it."""

import shutil

import pytest
import torch
from lavis_reference import answer_log_probabilities, randomise
from tiny import VOCABULARY

from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import TextInput
from lavis_hybridprompt.backbones.tuning import unfreeze
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.errors import InputError

QUESTION = "What color is the square?"
ANSWERS = ("yes", "red", "2", "fire hydrant")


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


def load(weights):
    return load_backbone(HybridPromptSettings(weights=str(weights), precision="float32")).eval()


@pytest.mark.parametrize(
    ("arch", "size", "more"),
    [("blip_vqa", 384, {}), ("blip_vqa", 480, {}), ("blip_pretrain", 224, {"queue_size": 8})],
)
@torch.no_grad()
def test_it_scores_answers_as_lavis_does_at_its_own_image_size(stock, tmp_path, arch, size, more):
    file, theirs = save(stock(arch, size, **more), tmp_path), stock("blip_vqa", size)
    assert not theirs.load_checkpoint(str(file)).missing_keys
    ours, pixels = load(file), torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    assert ours.vision.preprocessing.size == size
    hidden = ours.read([TextInput(0, ours.tokenizer.encode(QUESTION), ())], ours.vision(pixels))
    answers = [(0, ours.tokenizer.encode(answer)) for answer in ANSWERS]
    scores = ours.decoder.decoding(hidden.questions).log_probabilities(answers)
    torch.testing.assert_close(
        scores, answer_log_probabilities(theirs, pixels, QUESTION, ANSWERS), atol=1e-4, rtol=0
    )


@torch.no_grad()
def test_what_pretraining_shared_between_encoder_and_decoder_trains_apart(stock, tmp_path):
    ours = load(save(stock("blip_pretrain", 32, queue_size=8), tmp_path))
    unfreeze(ours)
    encoder, decoder = ours.stack.blocks[0].expand, ours.decoder.stack.blocks[0].expand
    assert encoder.weight.equal(decoder.weight)
    encoder.weight += 1
    assert not encoder.weight.equal(decoder.weight)


def test_a_vocabulary_of_another_size_is_refused(tiny_blip, tmp_path):
    folder = shutil.copytree(tiny_blip, tmp_path / "weights")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY[:-5]))
    with pytest.raises(InputError, match=r"two more than the \d+ words of .*vocab\.txt"):
        load(folder)
