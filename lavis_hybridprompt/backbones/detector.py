"""Regions from pixels: DETR's boxes and labels, with features pooled from its ResNet.

Shapes: S image side, G side of the feature grid, Q object queries, N regions kept, C feature width.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from lavis_hybridprompt.errors import InputError

# Bottom-up attention's adaptive rule: every box above a confidence, within a floor and a ceiling.
BOX_CONFIDENCE = 0.2
MIN_BOXES = 10
MAX_BOXES = 35  # 36 regions with the whole image
# A doubtful box still has useful features, but a wrong tag is read as a fact.
TAG_CONFIDENCE = 0.7
BATCH_NORM_EPS = 1e-5


class Detection(NamedTuple):
    features: Tensor
    """[N, C] float32: the whole image, then the boxes by falling confidence."""
    boxes: Tensor
    """[N, 4] float32: x1/W, y1/H, x2/W, y2/H."""
    tags: tuple[str, ...]
    """The labels of the confident boxes, repeats kept: `tags[i]` names region `i + 1`."""


class Detector(nn.Module):
    """A frozen DETR, from a folder with its `config.json` and `model.safetensors`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        detr = _load_detr(folder)
        encoder = detr.model.backbone.conv_encoder
        _fold_batch_norms(encoder)
        encoder.to(memory_format=torch.channels_last)
        self.detr = detr.requires_grad_(False)
        self.width: int = encoder.intermediate_channel_sizes[-1]
        self.eval()

    def train(self, mode: bool = True) -> "Detector":
        return super().train(False)

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Detection:
        """`pixels` [3, S, S]: one image, squashed to a square and ImageNet-normalised."""
        from torchvision.ops import box_convert, roi_align  # Takes seconds, so only when needed.

        grid, objects = self._encode(pixels)
        # bfloat16 would round box corners to steps of two pixels.
        with torch.autocast(pixels.device.type, enabled=False):
            grid, objects = grid.float(), objects.float()
            # The last class is "no object".
            confidence, labels = self.detr.class_labels_classifier(objects).softmax(-1)[:, :-1].max(-1)
            count = int((confidence >= BOX_CONFIDENCE).sum().clamp(MIN_BOXES, MAX_BOXES))
            kept = confidence.argsort(descending=True, stable=True)[:count]
            centred = self.detr.bbox_predictor(objects[kept]).sigmoid()
            corners = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1)
            boxes = torch.cat([corners.new_tensor([[0, 0, 1, 1]]), corners])
            # One bin, sampled once for each grid cell that it covers: the mean over the box.
            features = roi_align(grid, [boxes], 1, spatial_scale=grid.shape[-1], aligned=True).flatten(1)
        confident = kept[confidence[kept] >= TAG_CONFIDENCE]
        tags = tuple(self.detr.config.id2label[label] for label in labels[confident].tolist())
        return Detection(features, boxes, tags)

    def _encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The ResNet's last stage [1, C, G, G] and the decoder's object states [Q, hidden].

        `DetrModel.forward` does not return the first, and embeds positions for three stages it never uses.
        """
        model = self.detr.model
        batch = pixels[None].contiguous(memory_format=torch.channels_last)
        grid, mask = model.backbone.conv_encoder(batch, torch.ones_like(batch[:, 0]))[-1]
        positions = model.backbone.position_embedding(grid, mask).flatten(2).mT  # [1, G * G, hidden]
        cells = model.input_projection(grid).flatten(2).mT.float()
        memory = model.encoder(inputs_embeds=cells, position_embeddings=positions)[0]
        queries = model.query_position_embeddings.weight[None]
        objects = model.decoder(
            inputs_embeds=torch.zeros_like(queries),
            position_embeddings=positions,
            query_position_embeddings=queries,
            encoder_hidden_states=memory,
        )[0]
        return grid, objects[0]


def _load_detr(folder: Path) -> Any:
    from transformers import DetrConfig, DetrForObjectDetection
    from transformers.modeling_utils import no_init_weights

    try:
        config = DetrConfig.from_json_file(folder / "config.json")
        weights = load_file(folder / "model.safetensors")
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        raise InputError(
            f"{folder}: a detector needs a DETR's config.json and model.safetensors ({error})"
        ) from error
    config.use_pretrained_backbone = False  # The ResNet is in the same file; timm would download another.
    with torch.device("meta"), no_init_weights():
        detr = DetrForObjectDetection(config)
    try:
        detr.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:80]
        raise InputError(f"{folder}: model.safetensors is not the DETR in config.json ({cause})") from error
    return detr.float()


def _fold_batch_norms(resnet: nn.Module) -> None:
    """Merge each batch norm into the convolution declared just before it, saving passes over memory."""
    for parent in list(resnet.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            # DETR mixes torch's batch norm with a frozen class of its own.
            if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
                state = norm.state_dict()
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight,
                    conv.bias,
                    state["running_mean"],
                    state["running_var"],
                    BATCH_NORM_EPS,
                    state["weight"],
                    state["bias"],
                )
                setattr(parent, name, nn.Identity())
