"""The albef backbone against LAVIS's modules, on random weights in the pretraining checkpoint's layout."""

import pytest
import torch
from lavis.models.med import BertForMaskedLM
from lavis.models.vit import interpolate_pos_embed
from lavis_reference import albef_text_config, albef_vit
from small_models import ANSWERS, random_pixels

from lavis_hybridprompt.backbones.base import TextInput, take


@pytest.fixture
def tensors(tiny_albef):
    return torch.load(tiny_albef, weights_only=True)["model"]


@pytest.fixture
def text_encoder(tensors):
    encoder = BertForMaskedLM(albef_text_config()).eval()
    encoder.load_state_dict(take(tensors, "text_encoder."))
    return encoder


def test_the_test_checkpoint_has_the_parts_that_only_pretraining_uses(tensors):
    assert {"visual_encoder_m.cls_token", "image_queue", "queue_ptr", "temp", "itm_head.weight"} <= set(
        tensors
    )


@pytest.mark.parametrize("size", [None, 32, 80])
@torch.no_grad()
def test_vit_matches_lavis_at_any_image_size(build, tensors, size):
    vit, weights = albef_vit(size or 32).eval(), take(tensors, "visual_encoder.")
    vit.load_state_dict({**weights, "pos_embed": interpolate_pos_embed(weights["pos_embed"], vit)})
    vision, pixels = build("albef", image_size=size).vision, random_pixels(size or 32)
    assert vision.preprocessing.size == (size or 32)
    ours = torch.stack([visual.features for visual in vision(pixels)])
    torch.testing.assert_close(ours, vit.forward_features(pixels), atol=1e-4, rtol=0)


@torch.no_grad()
def test_fused_states_match_lavis(build, text_encoder):
    backbone = build("albef").backbone
    visuals = backbone.vision(random_pixels(32))
    inputs = [TextInput(1, (20, 21), [(2, 9, 4, 3), (2, 11, 12, 4, 13, 3)]), TextInput(0, (22,), [(2, 4, 3)])]
    for text_input, texts in zip(inputs, backbone.read(inputs, visuals).texts, strict=True):
        patches = visuals[text_input.image].features[None]
        for ids, states in zip(text_input.texts, texts, strict=True):
            expected = text_encoder.bert(torch.tensor([ids]), encoder_hidden_states=patches)[0][0]
            torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)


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
