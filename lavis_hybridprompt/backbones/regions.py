"""The papers' own backbone: one transformer over text, then detected regions."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.backbones import renames
from lavis_hybridprompt.backbones.base import Backbone, HiddenStates, Perturbation, TextInput
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.backbones.region_encoder import RegionEncoder
from lavis_hybridprompt.backbones.tokenizer import Tokens
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.checkpoint import Checkpoint, load_frozen
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.linear import Linear
from lavis_hybridprompt.nn.transformer import KVCache, Stack, places_in

_NEW_BOX_GAIN = 0.3
_UNITER_REGIONS = {
    "img_linear": "features",
    "img_layer_norm": "features_norm",
    "pos_linear": "boxes",
    "pos_layer_norm": "boxes_norm",
    "LayerNorm": "norm",
}
_RENAMES = [
    # Heads for pretraining tasks, and VQA heads whose answer lists are not in the file.
    (r"cls\.seq_relationship|classifier|itm_output|feat_regress|region_classifier|vqa_output", None),
    (r"uniter\.img_embeddings\.mask_embedding", None),
    *renames.table(r"uniter\.img_embeddings\.", "regions.", _UNITER_REGIONS),
    *renames.table(r"bert\.", "regions.", {"img_embedding": "features", "LayerNorm": "norm"}),
    *renames.bert(r"(?:bert\.|uniter\.)?"),
    *renames.mlm_head(""),
]


def box_numbers(corners: Tensor) -> Tensor:
    """x1, y1, x2, y2, width, height and area. UNITER takes all seven, Oscar+ the first six."""
    sides = corners[:, 2:] - corners[:, :2]
    return torch.cat([corners, sides, sides.prod(1, keepdim=True)], 1)


class OscarRegions(nn.Module):
    """One projection of the features and six box numbers, with no position or segment."""

    def __init__(self, feature_width: int, width: int, *, normalise: bool, eps: float = 1e-12) -> None:
        super().__init__()
        self.feature_width = feature_width
        self.features = Linear(feature_width + 6, width)
        self.norm = nn.LayerNorm(width, eps) if normalise else nn.Identity()

    def forward(self, features: Tensor, boxes: Tensor, segment: Tensor) -> Tensor:
        return self.norm(self.features(torch.cat([features, boxes[:, :6]], 1)).float())


class UniterRegions(nn.Module):
    """Features and boxes are projected and normalised apart, so that neither drowns the other."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__()
        self.feature_width = feature_width
        self.features, self.boxes = Linear(feature_width, width), Linear(7, width)
        self.features_norm, self.boxes_norm, self.norm = (nn.LayerNorm(width, 1e-12) for _ in range(3))

    def forward(self, features: Tensor, boxes: Tensor, segment: Tensor) -> Tensor:
        looks = self.features_norm(self.features(features).float())
        return self.norm(looks + self.boxes_norm(self.boxes(boxes).float()) + segment)


class NewRegions(UniterRegions):
    """For plain BERT, which has never seen a region and must learn to from little data."""

    def __init__(self, feature_width: int, width: int) -> None:
        super().__init__(feature_width, width)
        self.features.initialise()
        self.boxes.initialise()
        nn.init.constant_(self.boxes_norm.weight, _NEW_BOX_GAIN)
        # Detectors' features are all positive. Uncentred, what they share drowns what tells them apart.
        self.centre = nn.Parameter(torch.zeros(feature_width))

    def forward(self, features: Tensor, boxes: Tensor, segment: Tensor) -> Tensor:
        return super().forward(features - self.centre, boxes, segment)


class RegionBackbone(Backbone):
    regions: OscarRegions | UniterRegions

    def __init__(self, checkpoint: Checkpoint, settings: ModelSettings) -> None:
        tensors = checkpoint.renamed(_RENAMES)
        super().__init__(checkpoint, tensors, checkpoint.config.get("num_attention_heads"))
        if self.embeddings.segments is None:
            raise KeyError("embeddings.segments")
        self.max_regions = settings.max_regions
        pretrained = "regions.features.weight" in tensors
        if pretrained:
            self.regions = _pretrained_regions(tensors, checkpoint)
        load_frozen(self, tensors, checkpoint.file)
        if not pretrained:  # plain BERT
            self.regions = NewRegions(settings.region_width, self.width)
        self.vision = RegionEncoder(settings.detector, settings.precision)

    def read(
        self,
        inputs: Sequence[TextInput],
        visuals: Sequence[Visual],
        prompts: Tensor | None = None,
        *,
        stack: Stack | None = None,
        perturb: Perturbation | None = None,
        record: bool = False,
        kv_cache: KVCache | None = None,
    ) -> HiddenStates:
        texts = [text for text_input in inputs for text in text_input.texts]
        lengths = [len(text) for text in texts]
        words = self.word_vectors([text_input.texts for text_input in inputs], prompts, perturb)
        embedded = self.embeddings(
            words, places_in(lengths), [s for text in texts for s in self._segments(text)]
        )
        regions = self._embed_regions(visuals)

        # Regions attend to the text, so each text needs its own copy of them.
        images = [text_input.image for text_input in inputs for _ in text_input.texts]
        parts = [
            p for text, i in zip(embedded.split(lengths), images, strict=True) for p in (text, regions[i])
        ]
        layout = AttentionLayout.within([n + len(regions[i]) for n, i in zip(lengths, images, strict=True)])
        layout.recorded = [] if record else None
        states = (stack or self.stack)(torch.cat(parts), layout).split([len(part) for part in parts])

        text_states = iter(states[::2])
        hidden = HiddenStates([list(islice(text_states, len(text_input.texts))) for text_input in inputs])
        if layout.recorded:
            weights = layout.recorded[-len(texts)][: lengths[0]]
            hidden.attention = weights[:, : lengths[0]], weights[:, lengths[0] :]
        return hidden

    @torch.no_grad()
    def prime(self, examples: Callable[[], Sequence[Visual]]) -> None:
        if isinstance(self.regions, NewRegions):
            self.regions.centre.copy_(torch.cat(self._features(examples())).mean(0))

    def _segments(self, text: Tokens) -> list[int]:
        first = text.index(self.tokenizer.sep) + 1
        return [0] * first + [1] * (len(text) - first)

    def _features(self, visuals: Sequence[Visual]) -> list[Tensor]:
        features = [visual.features[: self.max_regions].float() for visual in visuals]
        if widths := {part.shape[1] for part in features} - {self.regions.feature_width}:
            taken = self.regions.feature_width
            raise InputError(f"The region features are {min(widths)} wide, but this model takes {taken}.")
        return features

    def _embed_regions(self, visuals: Sequence[Visual]) -> Sequence[Tensor]:
        features = self._features(visuals)
        corners = [visual.boxes[: self.max_regions] for visual in visuals if visual.boxes is not None]
        assert self.embeddings.segments is not None
        boxes = to_device(box_numbers(torch.cat(corners)), features[0].device)
        x = self.regions(torch.cat(features), boxes, self.embeddings.segments[1])
        return F.dropout(x, self.embeddings.dropout, self.training).split([len(part) for part in features])


def _pretrained_regions(
    tensors: Mapping[str, Tensor], checkpoint: Checkpoint
) -> OscarRegions | UniterRegions:
    width, inputs = tensors["regions.features.weight"].shape
    if "regions.boxes.weight" in tensors:
        return UniterRegions(inputs, width)
    eps = checkpoint.config.get("img_layer_norm_eps", 1e-12)
    return OscarRegions(inputs - 6, width, normalise="regions.norm.weight" in tensors, eps=eps)
