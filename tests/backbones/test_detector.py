import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_detector import LABELS, WIDTH, random_detr_weights, write_tiny_detector
from torch.overrides import TorchFunctionMode

from lavis_hybridprompt.backbones.detector import Detector, pool_boxes
from lavis_hybridprompt.backbones.region_encoder import PREPROCESSING, RegionEncoder
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint


def load(folder, precision="float32"):
    return Detector(Checkpoint.find(str(folder)), precision, torch.device("cpu"))


def noise(seed, side=64, count=1):
    return torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(seed))


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))
    return config


def read_weights(folder):
    return {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}


@pytest.fixture(scope="module")
def tiny(tiny_detector):
    return {precision: load(tiny_detector, precision) for precision in ("float32", "bfloat16")}


@pytest.fixture(scope="module")
def real_folder():
    weights = try_to_load_from_cache("facebook/detr-resnet-50", "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("facebook/detr-resnet-50 is not in the Hugging Face cache")
    return Path(weights).parent


@pytest.fixture(scope="module")
def cat():
    return PREPROCESSING(Image.fromarray(pytest.importorskip("skimage.data").chelsea()))[None]


def reference_detr(folder):
    """transformers' DETR, with no weights yet. Later releases rename its modules."""
    transformers = pytest.importorskip("transformers")
    if not transformers.__version__.startswith("4."):
        pytest.skip("the reference is the DETR of transformers 4")
    pytest.importorskip("timm")
    config = transformers.DetrConfig.from_json_file(folder / "config.json")
    config.use_pretrained_backbone = False
    return transformers.DetrForObjectDetection(config).eval()


@torch.no_grad()
def assert_matches_transformers(folder, pixels):
    ops, reference = pytest.importorskip("torchvision.ops"), reference_detr(folder)
    reference.load_state_dict(read_weights(folder))
    output = reference(pixels)
    grid = reference.model.backbone.conv_encoder(pixels, torch.ones_like(pixels[:, 0]))[-1][0]
    confidence, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
    best = confidence.topk(int((confidence >= 0.2).sum().clamp(10, 35))).indices
    corners = ops.box_convert(output.pred_boxes[0, best], "cxcywh", "xyxy").clamp(0, 1)
    boxes = torch.cat([torch.tensor([[0.0, 0, 1, 1]]), corners])
    features = ops.roi_align(grid, [boxes], 1, grid.shape[-1], aligned=True).flatten(1)

    (ours,) = load(folder)(pixels)
    torch.testing.assert_close(ours.boxes, boxes, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.features, features, atol=1e-4 * features.max(), rtol=0)
    assert ours.tags == tuple(reference.config.id2label[int(labels[i])] for i in best if confidence[i] >= 0.7)


def test_matches_transformers(tiny_detector):
    assert_matches_transformers(tiny_detector, noise(0))


TIMM = {"use_timm_backbone": True, "backbone_config": None}
BOTTLENECK = {
    "model_type": "resnet",
    "embedding_size": 8,
    "hidden_sizes": [16, 32, 48],
    "depths": [2, 1, 1],
    "hidden_act": "silu",
    "out_features": ["stage1", "stage2"],
}


@pytest.mark.parametrize(
    "changes",
    [
        {"position_embedding_type": "learned", "activation_function": "gelu"},
        {"auxiliary_loss": True, "decoder_layers": 2, "encoder_layers": 2},
        {"backbone_config": BOTTLENECK},
        {**TIMM, "backbone": "resnet18", "dilation": True},
        {**TIMM, "backbone": "resnext50_32x4d", "dilation": True},
    ],
    ids=["learned positions", "auxiliary loss", "bottleneck", "dilated basic", "dilated groups"],
)
def test_other_detrs_match_transformers(tmp_path, changes):
    change_config(write_tiny_detector(tmp_path), **changes)
    shapes = {name: tensor.shape for name, tensor in reference_detr(tmp_path).state_dict().items()}
    weights = random_detr_weights(shapes)
    for name in weights:  # or a deep ResNet's output would grow with each block
        weights[name] *= 0.3 if name.endswith(("bn2.weight", "bn3.weight")) else 1
    save_file({name: tensor.half() for name, tensor in weights.items()}, tmp_path / "model.safetensors")
    assert_matches_transformers(tmp_path, noise(1, 96))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 9), st.lists(st.floats(0, 1, width=32), min_size=4, max_size=4))
def test_pooling_matches_torchvision(side, numbers):
    grid = noise(side, side, count=2)
    box = torch.tensor(numbers).view(1, 2, 2).sort(1).values.flatten(1)
    expected = pytest.importorskip("torchvision.ops").roi_align(grid, [box, box], 1, side, aligned=True)
    torch.testing.assert_close(pool_boxes(grid, box.expand(2, 1, 4))[:, 0], expected.flatten(1))


def test_features_are_pooled_where_the_box_is():
    centres = (torch.arange(30) + 0.5) / 30
    coordinates = torch.stack(torch.meshgrid(centres, centres, indexing="xy"))[None]
    boxes = torch.tensor([[[0, 0, 1, 1], [0.1, 0.5, 0.3, 0.95], [0.7, 0.2, 0.71, 0.21]]])
    torch.testing.assert_close(pool_boxes(coordinates, boxes), (boxes[..., :2] + boxes[..., 2:]) / 2)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([32, 64, 100]), st.sampled_from(["float32", "bfloat16"]))
def test_shapes_and_ranges(tiny, seed, side, precision):
    (found,) = tiny[precision](noise(seed, side))
    features, boxes = found.features, found.boxes
    assert features.shape == (len(boxes), WIDTH)
    assert features.dtype == boxes.dtype == torch.float32
    assert not torch.equal(boxes, boxes.bfloat16().float())
    assert boxes[0].tolist() == [0, 0, 1, 1]
    assert 0 <= boxes.min() <= boxes.max() <= 1
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert features.isfinite().all()
    assert set(found.tags) <= set(LABELS)


@pytest.mark.parametrize(("favoured", "regions", "tags"), [(-1, 11, ()), (1, 36, ("dog",) * 35)])
def test_floor_and_ceiling_on_boxes(tmp_path, favoured, regions, tags):
    weights = read_weights(write_tiny_detector(tmp_path, queries=100))
    weights["class_labels_classifier.bias"][favoured] = 100
    save_file(weights, tmp_path / "model.safetensors")
    (found,) = load(tmp_path)(noise(0))
    assert (len(found.boxes), len(found.features), found.tags) == (regions, regions, tags)


class HostReads(TorchFunctionMode):
    """Counts the calls that would make the host wait for an accelerator."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        waits = {"item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
        masked = func.__name__ == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        self.count += func.__name__ in waits or masked
        return func(*args, **(kwargs or {}))


def test_a_batch_gives_each_image_its_own_regions_with_one_wait(tmp_path):
    weights = read_weights(write_tiny_detector(tmp_path, queries=40))
    weights["class_labels_classifier.bias"][-1] += 2
    save_file(weights, tmp_path / "model.safetensors")
    detector, pixels = load(tmp_path), noise(0, count=5) * torch.tensor([0.1, 0.3, 1, 3, 9]).view(5, 1, 1, 1)
    with HostReads() as reads:
        together = detector.detect(pixels)
    assert reads.count == 1
    assert len({len(found.boxes) for found in together}) > 1
    assert len({found.tags for found in together}) > 1
    for image, found in zip(pixels, together, strict=True):
        (alone,) = detector(image[None])
        assert found.tags == alone.tags
        torch.testing.assert_close(found.boxes, alone.boxes, atol=1e-4, rtol=0)
        torch.testing.assert_close(found.features, alone.features, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_on_the_cpu_an_image_does_not_depend_on_its_batch(tiny_detector, precision):
    encoder, pixels = RegionEncoder(str(tiny_detector), precision), noise(0, count=3)
    with torch.autocast("cpu", torch.bfloat16):
        (alone,) = encoder([pixels[1]])
    for batch in (pixels, list(pixels), tuple(pixels)):
        among = encoder(batch)[1]
        assert among.features.equal(alone.features)
        assert among.boxes.equal(alone.boxes)
    assert encoder([]) == []


def test_int8_leaves_the_regions_and_their_cache_as_they_are(tiny_detector):
    usual, asked = (RegionEncoder(str(tiny_detector), precision) for precision in ("auto", "int8"))
    assert asked.identity == usual.identity
    assert asked(noise(0))[0].boxes.equal(usual(noise(0))[0].boxes)


def test_without_bfloat16_auto_gives_the_features_that_are_cached_as_float32(tiny_detector, monkeypatch):
    monkeypatch.setattr("lavis_hybridprompt.nn.linear._has_native_bfloat16", lambda _: False)
    usual, exact = (RegionEncoder(str(tiny_detector), precision) for precision in ("auto", "float32"))
    assert usual.identity == exact.identity
    assert usual(noise(0))[0].features.equal(exact(noise(0))[0].features)


def test_frozen_and_draws_no_random_numbers(tiny_detector):
    state = torch.get_rng_state()
    encoder = RegionEncoder(str(tiny_detector), "float32").train()
    (found,) = encoder(noise(0))
    assert torch.equal(torch.get_rng_state(), state)
    assert not found.features.requires_grad
    assert not encoder.state_dict()


def test_needs_only_torch(tiny_detector):
    program = (
        "import sys, torch; sys.modules.update(transformers=None, timm=None, torchvision=None, lavis=None)\n"
        "from lavis_hybridprompt.backbones.region_encoder import RegionEncoder\n"
        "print(RegionEncoder(sys.argv[1], 'auto')([torch.ones(3, 64, 64)])[0].features.shape[1])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program, tiny_detector])) == WIDTH


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({**TIMM, "backbone": "resnetblur50"}, "its backbone is 'resnetblur50'"),
        ({"backbone_config": {"model_type": "swin"}}, "its backbone is 'swin'"),
        ({"activation_function": "mish"}, "its activation is 'mish'"),
        ({"encoder_attention_heads": 3}, "3 heads"),
        ({"decoder_layers": 2}, r"no tensor for 'decoder\.1"),
        ({"position_embedding_type": "learned"}, "no tensor for 'rows'"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused(tmp_path, changes, message):
    change_config(write_tiny_detector(tmp_path), **changes)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


RESNET = "model.backbone.conv_encoder.model"


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("extra", torch.ones(1), "unknown tensor extra"),
        (f"{RESNET}.se.weight", torch.ones(1), r"unknown tensor se\.weight"),
        ("class_labels_classifier.bias", None, r"lacks tensor classifier\.bias"),
        (f"{RESNET}.embedder.embedder.normalization.running_var", None, "running_var"),
        (f"{RESNET}.embedder.embedder.normalization.bias", torch.ones(3), "wrong shape"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, name, tensor, message):
    weights = read_weights(write_tiny_detector(tmp_path)) | {name: tensor}
    save_file(
        {name: kept for name, kept in weights.items() if kept is not None}, tmp_path / "model.safetensors"
    )
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_a_folder_without_a_config_is_refused(tmp_path):
    (write_tiny_detector(tmp_path) / "config.json").unlink()
    with pytest.raises(InputError, match=r"needs a DETR's config\.json"):
        load(tmp_path)


def test_real_weights_find_the_cat(real_folder, cat):
    (exact,), (quick,) = (load(real_folder, precision)(cat) for precision in ("float32", "bfloat16"))
    assert (exact.tags, quick.tags, exact.features.shape) == (("cat",), ("cat",), (11, 2048))
    np.testing.assert_allclose(quick.boxes[1], exact.boxes[1], atol=0.01)
    assert torch.cosine_similarity(exact.features[:2], quick.features[:2]).min() > 0.999


def test_real_weights_match_transformers(real_folder, cat):
    assert_matches_transformers(real_folder, cat)
