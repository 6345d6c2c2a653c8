"""The albef backbone against LAVIS's modules, on random weights in the pretraining checkpoint's layout."""

import shutil

import pytest
import torch
from lavis_reference import albef_text_config, albef_vit
from small_models import ANSWERS, hybrid_prompt, random_pixels

from lavis_hybridprompt.backbones.base import TextInput, take

med, lavis_vit = pytest.importorskip("lavis.models.med"), pytest.importorskip("lavis.models.vit")


@pytest.fixture
def tensors(tiny_albef):
    return torch.load(tiny_albef, weights_only=True)["model"]


@pytest.fixture
def text_encoder(tensors):
    encoder = med.BertForMaskedLM(albef_text_config(add_type_embeddings=True)).eval()
    encoder.load_state_dict(take(dict(tensors), "text_encoder."))
    return encoder


def test_the_test_checkpoint_has_the_parts_that_only_pretraining_uses(tensors):
    assert {"visual_encoder_m.cls_token", "image_queue", "queue_ptr", "temp", "itm_head.weight"} <= set(
        tensors
    )


@pytest.mark.parametrize("size", [None, 32, 80])
@torch.no_grad()
def test_vit_matches_lavis_at_any_image_size(build, tensors, size):
    vit, weights = albef_vit(size or 32).eval(), take(tensors, "visual_encoder.")
    vit.load_state_dict({**weights, "pos_embed": lavis_vit.interpolate_pos_embed(weights["pos_embed"], vit)})
    vision, pixels = build("albef", image_size=size).vision, random_pixels(size or 32)
    assert vision.preprocessing.size == (size or 32)
    ours = torch.stack([visual.features for visual in vision(pixels)])
    torch.testing.assert_close(ours, vit.forward_features(pixels), atol=1e-4, rtol=0)


@torch.no_grad()
def assert_fused_states_match(backbone, text_encoder, *, token_types):
    visuals = backbone.vision(random_pixels(32))
    inputs = [TextInput(1, (20, 21), [(2, 9, 4, 3), (2, 11, 12, 4, 13, 3)]), TextInput(0, (22,), [(2, 4, 3)])]
    for text_input, texts in zip(inputs, backbone.read(inputs, visuals).texts, strict=True):
        patches = visuals[text_input.image].features[None]
        for tokens, states in zip(text_input.texts, texts, strict=True):
            ids = torch.tensor([tokens])
            types = torch.zeros_like(ids) if token_types else None
            expected = text_encoder.bert(ids, token_type_ids=types, encoder_hidden_states=patches)[0][0]
            torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)


def test_every_token_has_type_0_as_in_albefs_pretraining(build, text_encoder):
    backbone = build("albef").backbone
    assert_fused_states_match(backbone, text_encoder, token_types=True)
    with pytest.raises(AssertionError, match="not close"):  # LAVIS's default: the table goes unused
        assert_fused_states_match(backbone, text_encoder, token_types=False)


def test_a_checkpoint_that_lavis_trained_has_no_token_types(tiny_albef, tensors, tmp_path):
    trained = {name: tensor for name, tensor in tensors.items() if "token_type" not in name}
    torch.save({"model": trained}, tmp_path / "albef.pth")
    shutil.copy(tiny_albef.with_name("vocab.txt"), tmp_path)
    stock = med.BertForMaskedLM(albef_text_config()).eval()
    stock.load_state_dict(take(trained, "text_encoder."))
    backbone = hybrid_prompt(tmp_path / "albef.pth", backbone="albef").backbone
    assert_fused_states_match(backbone, stock, token_types=False)


@torch.no_grad()
def test_the_answer_head_starts_as_the_mlm_head(build, text_encoder):
    model, states = build("albef"), torch.randn(3, 128)
    words = text_encoder.cls(states)
    expected = [words[:, list(model.backbone.tokenizer.encode(answer))].mean(1) for answer in ANSWERS]
    torch.testing.assert_close(model.amc(states), torch.stack(expected, 1), atol=1e-4, rtol=0)


def test_the_topic_layer_is_one_that_sees_the_image(build, tensors):
    (block,) = build("albef").atc.stack.blocks
    assert block.cross.key.weight.equal(
        tensors["text_encoder.bert.encoder.layer.2.crossattention.self.key.weight"]
    )
