"""How SmolVLM sees an image: as tiles, which SigLIP turns into 64 tokens each."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from lavis_hybridprompt.backbones.images import ImageEncoder, Preprocessing, Visual, cut_into_squares
from lavis_hybridprompt.backbones.ocr import Page, TextReader
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.linear import Linear, unloaded
from lavis_hybridprompt.nn.transformer import Block, BlockShape, Stack

MOST_TILES = 6
"""The model has names for six rows and six columns."""
_ENLARGEMENT = 4
"""A tile is only 64 tokens, so small print is read far better when enlarged. Tiles stop at this factor."""
_TILES_READ_TOGETHER = 32
_TEXT_AS_TILES = 12
"""A page's text has about as many tokens as so many tiles."""

ReadPrefixes = Callable[[list[Visual], Sequence[Iterable[str]]], list[Visual]]
"""It takes the images' tokens, and their lines of text."""


@dataclass(frozen=True)
class Tiling(Preprocessing):
    """The image stretched over a grid of tiles, and below them a row that starts with the whole image."""

    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    tiles: int = 1

    def grid(self, width: int, height: int) -> tuple[int, int]:
        """Rows and columns; none if one tile is enough."""
        longer = max(width, height)
        along = min(self.tiles, math.ceil(_ENLARGEMENT * longer / self.size))
        if along == 1:
            return 0, 0
        # A side that overhangs a tile by less than a pixel gets no further one.
        rows, columns = (
            math.ceil(max(1, along * self.size * side // longer) / self.size) for side in (height, width)
        )
        return rows, columns

    def __call__(self, image: Image.Image) -> Tensor:
        """An RGB image gives [3, (rows + 1) * size, columns * size], or [3, size, size] without tiles."""
        rows, columns = self.grid(*image.size)
        sheet = Image.new("RGB", (max(1, columns) * self.size, (rows + 1) * self.size))
        if rows:
            image = image.resize((columns * self.size, rows * self.size), Image.Resampling.LANCZOS)
            sheet.paste(image)
        sheet.paste(image.resize((self.size, self.size), Image.Resampling.LANCZOS), (0, rows * self.size))
        return self.normalize(sheet)


class TileEncoder(ImageEncoder):
    """SigLIP and the connector, and then `read`, by which the decoder takes the tokens in."""

    preprocessing: Tiling

    def __init__(self, config: Mapping[str, Any], width: int, source: str, read: ReadPrefixes) -> None:
        super().__init__()
        self._read = read
        self.ocr: TextReader | None = None
        # A stored config leaves out the values that are transformers' defaults.
        vision = config["vision_config"]
        shape = BlockShape(
            width=vision.get("hidden_size", 1152),
            hidden=vision.get("intermediate_size", 3072),
            heads=vision.get("num_attention_heads", 16),
            pre_norm=True,
            eps=vision.get("layer_norm_eps", 1e-6),
            gelu="tanh",
        )
        self.source = source
        self.preprocessing = Tiling(vision.get("image_size", 224))
        self.patch_size, self.shuffle = vision.get("patch_size", 32), config.get("scale_factor", 2)
        self.patches = Linear(3 * self.patch_size**2, shape.width)
        self.positions = unloaded((self.preprocessing.size // self.patch_size) ** 2, shape.width)
        self.stack = Stack(Block(shape) for _ in range(vision.get("num_hidden_layers", 12)))
        self.final_norm = nn.LayerNorm(shape.width, shape.eps)
        self.connector = Linear(shape.width * self.shuffle**2, width, bias=False)

    @property
    def tiles(self) -> int:
        """At most so many tiles on the longer side; 1 is the whole image only."""
        return self.preprocessing.tiles

    @tiles.setter
    def tiles(self, tiles: int) -> None:
        if not 1 <= tiles <= MOST_TILES:
            raise InputError(f"tiles must be between 1 and {MOST_TILES}, not {tiles}.")
        self.preprocessing = replace(self.preprocessing, tiles=tiles)

    @property
    def views(self) -> tuple[Preprocessing, ...]:
        return (self.preprocessing, Page()) if self.ocr else (self.preprocessing,)

    @property
    def identity(self) -> str | None:
        if self.positions.requires_grad:
            return None
        text = f" ocr {self.ocr.detector.source} {self.ocr.recognizer.source}" if self.ocr else ""
        return f"prefix {self.source} {self.preprocessing} {self.patches.arithmetic}{text}"

    def forward(self, pixels: Sequence[Tensor] | Tensor, pages: Sequence[Tensor] = ()) -> list[Visual]:
        visuals = self.tokens(pixels)
        texts = [self.ocr.lines(pages[place]) if self.ocr else () for place in range(len(visuals))]
        # Keys and values are large, and reading holds them more than twice.
        size = max(1, _TILES_READ_TOGETHER // (self.tiles**2 + 1 + _TEXT_AS_TILES * bool(self.ocr)))
        parts = (slice(start, start + size) for start in range(0, len(visuals), size))
        return [visual for part in parts for visual in self._read(visuals[part], texts[part])]

    def tokens(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        """Each tile's tokens and corners, the whole image's last."""
        size = self.preprocessing.size
        boxes = [_corners(sheet.shape[1] // size - 1, sheet.shape[2] // size) for sheet in pixels]
        counts = [len(corners) for corners in boxes]
        sheets = zip(pixels, counts, strict=True)
        tiles = [tile for sheet, count in sheets for tile in cut_into_squares(sheet[None], size)[0, :count]]
        features = torch.cat([self._encode(group) for group in self.groups(tiles)]).split(counts)
        return [
            Visual(tokens.flatten(0, 1), corners) for tokens, corners in zip(features, boxes, strict=True)
        ]

    def _encode(self, tiles: Tensor) -> Tensor:
        count, patches = len(tiles), len(self.positions)
        x = self.patches(cut_into_squares(tiles, self.patch_size).flatten(2).flatten(0, 1))
        x = (x.unflatten(0, (count, patches)) + self.positions.float()).flatten(0, 1)
        x = self.final_norm(self.stack(x, AttentionLayout.within([patches] * count)))
        # The pixel shuffle: a square of neighbouring patches becomes one token.
        side = math.isqrt(patches) // self.shuffle
        x = x.view(count, side, self.shuffle, side, -1).transpose(2, 3).reshape(count * side**2, -1)
        return self.connector(x).unflatten(0, (count, -1))


def _corners(rows: int, columns: int) -> Tensor:
    tiles = [
        (column / columns, row / rows, (column + 1) / columns, (row + 1) / rows)
        for row in range(rows)
        for column in range(columns)
    ]
    return torch.tensor([*tiles, (0.0, 0.0, 1.0, 1.0)])
