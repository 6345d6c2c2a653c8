import json
from pathlib import Path

import pytest
import skimage.data
import torch
from huggingface_hub import try_to_load_from_cache
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tiny_detector import LABELS, WIDTH, write_tiny_detector
from torch.nn.functional import interpolate
from torchvision.ops import box_convert, box_iou
from torchvision.transforms.functional import normalize, to_tensor
from transformers import DetrConfig, DetrForObjectDetection

from lavis_hybridprompt.backbones.detector import Detector
from lavis_hybridprompt.errors import InputError


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    return write_tiny_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="module")
def tiny(tiny_folder):
    return Detector(tiny_folder)


def noise(seed, side=64):
    return torch.randn(3, side, side, generator=torch.Generator().manual_seed(seed))


def assert_matches_transformers(detection, folder, pixels):
    config = DetrConfig.from_json_file(folder / "config.json")
    config.use_pretrained_backbone = False
    reference = DetrForObjectDetection(config).eval()
    reference.load_state_dict(load_file(folder / "model.safetensors"))
    with torch.no_grad():
        output = reference(pixels[None])
        grid = reference.model.backbone.conv_encoder(pixels[None], torch.ones(1, *pixels.shape[1:]))[-1][0]
    confidence, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
    best = confidence.topk(len(detection.boxes) - 1).indices
    boxes = box_convert(output.pred_boxes[0, best], "cxcywh", "xyxy").clamp(0, 1)
    torch.testing.assert_close(detection.boxes[1:], boxes, atol=1e-4, rtol=0)
    torch.testing.assert_close(detection.features[0], grid[0].mean((1, 2)), atol=1e-4, rtol=1e-4)
    assert list(detection.tags) == [
        reference.config.id2label[int(labels[i])] for i in best if confidence[i] >= 0.7
    ]


def test_matches_transformers(tiny, tiny_folder):
    assert_matches_transformers(tiny(noise(0)), tiny_folder, noise(0))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([32, 64, 100]), st.booleans())
def test_shapes_and_ranges(tiny, seed, side, bfloat16):
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        features, boxes, tags = tiny(noise(seed, side))
    assert features.shape == (len(boxes), tiny.width) == (len(boxes), WIDTH)
    assert features.dtype == boxes.dtype == torch.float32
    assert not torch.equal(boxes, boxes.bfloat16().float())
    assert boxes[0].tolist() == [0, 0, 1, 1]
    assert 0 <= boxes.min() <= boxes.max() <= 1
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert features.isfinite().all()
    assert set(tags) <= set(LABELS)


@pytest.mark.parametrize(("favoured", "regions", "tags"), [(-1, 11, ()), (1, 36, ("dog",) * 35)])
def test_floor_and_ceiling_on_boxes(tiny_folder, favoured, regions, tags):
    detector = Detector(tiny_folder)
    detector.detr.model.query_position_embeddings = torch.nn.Embedding(100, detector.detr.config.d_model)
    detector.detr.class_labels_classifier.bias[favoured] = 100
    detection = detector(noise(0))
    assert (len(detection.boxes), detection.tags) == (regions, tags)


def test_features_are_pooled_where_the_box_is(tiny_folder, monkeypatch):
    detector = Detector(tiny_folder)
    grid, objects = detector._encode(noise(0, 480))
    side = grid.shape[-1]
    centres = (torch.arange(side) + 0.5) / side
    coordinates = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))[None]
    monkeypatch.setattr(detector, "_encode", lambda pixels: (coordinates, objects))
    features, boxes, _ = detector(noise(0))
    torch.testing.assert_close(features, (boxes[:, :2] + boxes[:, 2:]) / 2, atol=2e-3, rtol=0)


def test_frozen_and_draws_no_random_numbers(tiny_folder):
    state = torch.get_rng_state()
    detector = Detector(tiny_folder).train()
    detector(noise(0))
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(module.training for module in detector.modules())
    assert not any(parameter.requires_grad for parameter in detector.parameters())


def test_bad_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"needs a DETR's config\.json"):
        Detector(tmp_path)
    path = write_tiny_detector(tmp_path) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(weights | {"extra": torch.ones(1)}, path)
    with pytest.raises(InputError, match=r"Unexpected.*extra"):
        Detector(tmp_path)
    del weights["class_labels_classifier.bias"]
    save_file(weights, path)
    with pytest.raises(InputError, match=r"Missing.*class_labels_classifier\.bias"):
        Detector(tmp_path)
    path.write_text(json.dumps({"error": "not found"}))
    with pytest.raises(InputError, match="needs a DETR's"):
        Detector(tmp_path)


def test_real_weights_find_the_cat():
    weights = try_to_load_from_cache("facebook/detr-resnet-50", "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("facebook/detr-resnet-50 is not in the Hugging Face cache")
    folder = Path(weights).parent
    photo = interpolate(to_tensor(skimage.data.chelsea())[None], (480, 480), mode="bilinear")[0]
    pixels = normalize(photo, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    detector = Detector(folder)
    exact = detector(pixels)
    assert (exact.tags, exact.features.shape) == (("cat",), (11, 2048))
    assert_matches_transformers(exact, folder, pixels)
    with torch.autocast("cpu", torch.bfloat16):
        quick = detector(pixels)
    assert quick.tags == ("cat",)
    assert box_iou(exact.boxes[1:2], quick.boxes[1:2]) > 0.98
    assert torch.cosine_similarity(exact.features[:2], quick.features[:2]).min() > 0.999
