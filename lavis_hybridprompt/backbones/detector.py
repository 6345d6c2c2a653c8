"""Regions from pixels: DETR's boxes and labels, with features pooled from its ResNet.

Shapes: B images, S image side, G side of the feature grid, C its width, D the transformer's width,
Q object queries, N regions.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.backbones import renames
from lavis_hybridprompt.backbones.base import take
from lavis_hybridprompt.backbones.images import ImageEncoder, Visual
from lavis_hybridprompt.backbones.resnet import ResNet, activation_named, resnet_renames
from lavis_hybridprompt.config import Precision
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint, load_frozen
from lavis_hybridprompt.nn.linear import Linear, compute_dtype, set_precision, unloaded

# Bottom-up attention's adaptive rule: every box above a confidence, within a floor and a ceiling.
BOX_CONFIDENCE = 0.2
MIN_BOXES = 10
MAX_BOXES = 35  # 36 regions with the whole image
# A doubtful box still has useful features, but a wrong tag is read as a fact.
TAG_CONFIDENCE = 0.7

_PARTS = {
    "input_projection": "projection",
    "query_position_embeddings.weight": "queries",
    "backbone.position_embedding.row_embeddings.weight": "rows",
    "backbone.position_embedding.column_embeddings.weight": "columns",
    "decoder.layernorm": "norm",
}
_PROJECTIONS = {"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "output"}
_LAYER = {
    **{f"self_attn.{theirs}": f"attention.{ours}" for theirs, ours in _PROJECTIONS.items()},
    **{f"encoder_attn.{theirs}": f"cross.{ours}" for theirs, ours in _PROJECTIONS.items()},
    "self_attn_layer_norm": "attention_norm",
    "encoder_attn_layer_norm": "cross_norm",
    "fc1": "expand",
    "fc2": "contract",
    "final_layer_norm": "mlp_norm",
}
_RENAMES = [
    *renames.table(r"model\.", "", _PARTS),
    *renames.table(r"model\.(encoder|decoder)\.layers\.(\d+)\.", r"\1.\2.", _LAYER),
    *renames.table("", "", {"class_labels_classifier": "classifier", "bbox_predictor.layers": "box_head"}),
    *resnet_renames(r"model\.backbone\.conv_encoder\.model\.", "resnet."),
    (r"model\.backbone\.conv_encoder\.model\.", "resnet."),  # so that another backbone is refused by name
]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise InputError(f"its width of {width} cannot be split into {heads} heads")
        self.query, self.key, self.value, self.output = (Linear(width, width) for _ in range(4))
        self.heads = heads

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        projected = self.query(queries), self.key(keys), self.value(values)
        queries, keys, values = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in projected)
        return self.output(
            F.scaled_dot_product_attention(queries, keys, values, None).transpose(1, 2).flatten(2)
        )


class Layer(nn.Module):
    """Post-norm. Positions are added to queries and keys in every layer, and never to values."""

    def __init__(self, width: int, hidden: int, heads: int, activation: str, *, cross: bool) -> None:
        super().__init__()
        self.attention, self.attention_norm = Attention(width, heads), nn.LayerNorm(width)
        if cross:
            self.cross, self.cross_norm = Attention(width, heads), nn.LayerNorm(width)
        self.expand, self.contract = Linear(width, hidden), Linear(hidden, width)
        self.activation, self.mlp_norm = activation_named(activation), nn.LayerNorm(width)

    def forward(self, x: Tensor, positions: Tensor, memory: tuple[Tensor, Tensor] | None = None) -> Tensor:
        placed = x + positions
        x = self.attention_norm(x + self.attention(placed, placed, x))
        if memory:
            x = self.cross_norm(x + self.cross(x + positions, *memory))
        return self.mlp_norm(x + self.contract(self.activation(self.expand(x))))


class Detector(ImageEncoder):
    """A frozen DETR on one device, from transformers' `config.json` and weights."""

    def __init__(self, checkpoint: Checkpoint, precision: Precision, device: torch.device) -> None:
        super().__init__()
        config = checkpoint.config
        if not config:
            raise InputError(f"{checkpoint.file.parent}: a detector needs a DETR's config.json.")
        tensors = checkpoint.renamed(_RENAMES)
        resnet_tensors = take(tensors, "resnet.")
        with checkpoint.expecting_tensors():
            try:
                resnet = ResNet(resnet_tensors, config)
                self._build_transformer(tensors, config, resnet.width)
            except InputError as error:
                raise InputError(f"{checkpoint.file.parent} cannot be the detector: {error}.") from error
        load_frozen(self, tensors | resnet_tensors, checkpoint.file)
        dtype = compute_dtype(precision, device.type)
        self.resnet = resnet.requires_grad_(False).to(dtype)
        # The two heads stay in float32: bfloat16 would round box corners to steps of two pixels.
        for part in (self.projection, self.encoder, self.decoder):
            set_precision(part, "bfloat16" if dtype == torch.bfloat16 else "float32")
        self.to(device).eval()

    def _build_transformer(self, tensors: dict[str, Tensor], config: Mapping[str, Any], inputs: int) -> None:
        count, width = tensors["queries"].shape
        tensors["projection.weight"] = tensors["projection.weight"].flatten(1)  # a 1 x 1 convolution
        self.projection, self.queries = Linear(inputs, width), unloaded(count, width)
        learned = config.get("position_embedding_type") == "learned"
        self.rows = unloaded(len(tensors["rows"]), width // 2) if learned else None
        self.columns = unloaded(len(tensors["columns"]), width // 2) if learned else None

        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        activation = config.get("activation_function", "relu")
        for name, layers in (("encoder", self.encoder), ("decoder", self.decoder)):
            heads = config.get(f"{name}_attention_heads", 8)
            for index in range(config.get(f"{name}_layers", 6)):
                hidden = len(tensors[f"{name}.{index}.expand.weight"])
                layers.append(Layer(width, hidden, heads, activation, cross=name == "decoder"))
        self.norm = nn.LayerNorm(width)
        self.norms_every_layer = bool(config.get("auxiliary_loss"))
        """As transformers does, in answering too, for a DETR that it trained with a loss on every layer."""

        classes = len(tensors["classifier.weight"]) - 1  # the last output is "no object"
        names = config.get("id2label") or {}
        self.labels = [names.get(str(label), f"LABEL_{label}") for label in range(classes)]
        self.classifier = Linear(width, classes + 1)
        self.box_head = nn.ModuleList([Linear(width, width), Linear(width, width), Linear(width, 4)])

    def forward(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        return [visual for group in self.groups(pixels) for visual in self.detect(group)]

    @torch.no_grad()
    def detect(self, pixels: Tensor) -> list[Visual]:
        """`pixels` [B, 3, S, S] are squashed to a square and ImageNet-normalised.

        An image's regions are the whole image, then the boxes by falling confidence. Its tags are the labels
        of the confident boxes, repeats kept: `tags[i]` names region `i + 1`.
        """
        with torch.autocast(pixels.device.type, enabled=False):
            grid = self.resnet(pixels)
            objects = self._objects(grid)
            confidence, labels = self.classifier(objects).softmax(-1)[..., :-1].max(-1)
            best = confidence.argsort(dim=1, descending=True, stable=True)[:, :MAX_BOXES]
            boxes = self._boxes(objects.take_along_dim(best[..., None], 1))
            features = pool_boxes(grid.float(), boxes)
        confidence, labels = confidence.gather(1, best), labels.gather(1, best)
        kept = (confidence >= BOX_CONFIDENCE).sum(1).clamp(min=MIN_BOXES)
        tagged = (confidence >= TAG_CONFIDENCE).sum(1)
        # The batch's one wait for the device.
        numbers = torch.column_stack([boxes.flatten(1), kept + 1, tagged, labels]).tolist()
        width = boxes[0].numel()
        boxes = torch.tensor([row[:width] for row in numbers]).view(boxes.shape)
        rows = [list(map(int, row[width:])) for row in numbers]
        return [
            Visual(features[i, :count], boxes[i, :count], tuple(self.labels[label] for label in found[:tags]))
            for i, (count, tags, *found) in enumerate(rows)
        ]

    def _objects(self, grid: Tensor) -> Tensor:
        """The decoder's states, [B, Q, D]."""
        positions = self._positions(grid.shape[-1])
        cells = self.projection(grid.flatten(2).mT).float()
        for layer in self.encoder:
            cells = layer(cells, positions)
        memory = cells + positions, cells
        objects = cells.new_zeros(len(grid), *self.queries.shape)
        for layer in self.decoder:
            objects = layer(objects, self.queries, memory)
            objects = self.norm(objects) if self.norms_every_layer else objects
        return self.norm(objects)

    def _positions(self, side: int) -> Tensor:
        """[G * G, D]: half for the cell's row, and half for its column."""
        if self.rows is not None and self.columns is not None:
            halves = self.columns[None, :side], self.rows[:side, None]
        else:
            half, device = self.queries.shape[1] // 2, self.queries.device
            turns = torch.arange(1.0, side + 1, device=device) / (side + 1e-6) * (2 * math.pi)
            angles = turns[:, None] / 10000 ** (torch.arange(0.0, half, 2, device=device) / half)
            waves = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
            halves = waves[:, None], waves[None]
        return torch.cat(torch.broadcast_tensors(*halves), 2).flatten(0, 1)

    def _boxes(self, objects: Tensor) -> Tensor:
        """Corners, [B, N, 4]: the whole image, then each object's."""
        first, second, last = self.box_head
        centre, size = last(second(first(objects).relu()).relu()).sigmoid().chunk(2, -1)
        starts, ends = F.pad(centre - size / 2, (0, 0, 1, 0)), F.pad(centre + size / 2, (0, 0, 1, 0), value=1)
        return torch.cat([starts, ends], -1).clamp(0, 1)


def pool_boxes(grid: Tensor, boxes: Tensor) -> Tensor:
    """The mean of `grid` [B, C, G, G] over `boxes` [B, N, 4], as [B, N, C]. This is RoIAlign with one bin."""
    side = grid.shape[-1]
    starts, ends = (boxes * side - 0.5)[..., None].chunk(2, 2)  # [B, N, x or y, 1]; cell centres are whole
    lengths, cells = ends - starts, torch.arange(side, device=grid.device)
    # Along each axis, one evenly spaced sample for each cell covered, shared between its two neighbours.
    counts = lengths.ceil()
    divisors = counts.clamp(min=1)
    samples = (starts + (cells + 0.5) * lengths / divisors).clamp(0, side - 1)
    shares = (1 - (samples[..., None] - cells).abs()).relu() * (cells < counts)[..., None]
    across, down = (shares.sum(3) / divisors).unbind(2)  # [B, N, G]
    return (down[..., None] * across[:, :, None]).flatten(2) @ grid.flatten(2).mT
