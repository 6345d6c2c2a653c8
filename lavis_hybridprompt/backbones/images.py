"""What a model sees of an image, and the encoders that make it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.linear import Linear, unloaded
from lavis_hybridprompt.nn.transformer import Stack

POOLED = 12
_ACCELERATOR_GROUP = 64

Views = tuple[Tensor, ...]
"""An image as each of an encoder's `views` prepares it."""


@dataclass(frozen=True)
class Visual:
    features: Tensor
    """[R, width]: a ViT's class token and patches, or a detector's regions. SmolVLM's are keys and values."""
    boxes: Tensor | None = None
    """[R, 4] corners between 0 and 1, for regions. They stay on the host."""
    tags: tuple[str, ...] = ()
    """A detector's names for its regions, or the lines of text that OCR has read."""
    pooled: Tensor | None = None
    """[POOLED, width]: a ViT's `pool` of its top layer, and then at two thirds and a third of its depth."""

    def to(self, device: torch.device) -> "Visual":
        return replace(self, features=to_device(self.features, device))


@dataclass(frozen=True)
class Preprocessing:
    """A square resize and nothing else: flips and crops contradict answers about sides and counts."""

    size: int
    mean: tuple[float, ...] = (0.48145466, 0.4578275, 0.40821073)
    std: tuple[float, ...] = (0.26862954, 0.26130258, 0.27577711)

    def __call__(self, image: Image.Image) -> Tensor:
        """An RGB image gives [3, size, size]."""
        return self.normalize(image.resize((self.size, self.size), Image.Resampling.BICUBIC))

    def normalize(self, image: Image.Image) -> Tensor:
        pixels = np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1), dtype=np.float32) / 255
        mean, std = (np.array(values, np.float32)[:, None, None] for values in (self.mean, self.std))
        return torch.from_numpy((pixels - mean) / std)


class ImageEncoder(nn.Module):
    preprocessing: Preprocessing
    source: str
    """Names the weights exactly."""

    @property
    def views(self) -> tuple[Preprocessing, ...]:
        """What prepares each argument of `forward`."""
        return (self.preprocessing,)

    @property
    def identity(self) -> str | None:
        """Everything that the features depend on; None while training changes them."""
        raise NotImplementedError

    def forward(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        """One result for each image that `preprocessing` has prepared."""
        raise NotImplementedError

    def groups(self, squares: Sequence[Tensor] | Tensor) -> Iterator[Tensor]:
        """Stacks on the weights' device: of one for a CPU, whose cache it fits, or else of many."""
        device = next(self.parameters()).device
        size = 1 if device.type == "cpu" else _ACCELERATOR_GROUP
        for start in range(0, len(squares), size):
            yield to_device(torch.stack(list(squares[start : start + size])), device)


def cut_into_squares(pixels: Tensor, side: int) -> Tensor:
    """[N, 3, height, width] gives [N, squares, 3, side, side], row by row."""
    return pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5).flatten(1, 2)


class VisionTransformer(ImageEncoder):
    def __init__(self, tensors: Mapping[str, Tensor], source: str, heads: int | None) -> None:
        super().__init__()
        _, tokens, width = tensors["vision.positions"].shape
        self.patch_size = round((tensors["vision.patches.weight"].shape[1] / 3) ** 0.5)
        self.preprocessing = Preprocessing(round((tokens - 1) ** 0.5) * self.patch_size)
        self.source = source
        self.patches = Linear(3 * self.patch_size**2, width)
        self.patches.reads_images = True
        self.class_token, self.positions = unloaded(1, 1, width), unloaded(1, tokens, width)
        self.stack = Stack.shaped_like(tensors, "vision.stack", heads, vision=True)
        self.norm = nn.LayerNorm(width, 1e-6)

    @property
    def identity(self) -> str | None:
        if self.positions.requires_grad:
            return None
        return f"pooled vit {self.source} {self.preprocessing} {self.patches.arithmetic}"

    def resize(self, size: int) -> None:
        """Interpolate the position table for images of another size."""
        old, new = self.preprocessing.size // self.patch_size, size // self.patch_size
        grid = self.positions[:, 1:].unflatten(1, (old, old)).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, (new, new), mode="bicubic", align_corners=False)
        table = torch.cat([self.positions[:, :1], grid.flatten(2).transpose(1, 2)], 1)
        self.positions = nn.Parameter(table, requires_grad=False)
        self.preprocessing = Preprocessing(new * self.patch_size)

    def forward(self, pixels: Sequence[Tensor] | Tensor) -> list[Visual]:
        return [visual for group in self.groups(pixels) for visual in self._encode(group)]

    def _encode(self, pixels: Tensor) -> list[Visual]:
        count, tokens = len(pixels), self.positions.shape[1]
        patches = self.patches(cut_into_squares(pixels, self.patch_size).flatten(2).flatten(0, 1))
        x = torch.cat([self.class_token.expand(count, 1, -1), patches.unflatten(0, (count, -1))], 1)
        layout, blocks = AttentionLayout.within([tokens] * count), len(self.stack.blocks)
        # Colour and texture, which tell cells or crops apart, have faded by the top.
        depths, lower = [math.ceil(blocks * thirds / 3) for thirds in (2, 1)], {}
        for depth, states in enumerate(
            self.stack.after_each_block((x + self.positions).flatten(0, 1), layout), 1
        ):
            if depth in depths:
                lower[depth] = pool(states.unflatten(0, (count, tokens)))
        top = self.norm(states).to(self.patches.dtype).unflatten(0, (count, tokens))
        pooled = torch.cat([pool(top), *(lower[depth] for depth in depths)], 1)
        return [Visual(features, pooled=own) for features, own in zip(top, pooled, strict=True)]


def pool(states: Tensor) -> Tensor:
    """[N, 4, width]: the class token, and the mean patch of the whole image, its middle third and sixth.

    A small subject in the middle, such as a cell, is lost in the mean of the whole.
    """
    states, side = states.detach().float(), math.isqrt(states.shape[1] - 1)
    grid = states[:, 1:].unflatten(1, (side, side))
    margins = (min((side - 1) // 2, round(side * (1 - 1 / part) / 2)) for part in (1, 3, 6))
    means = [grid[:, margin : side - margin, margin : side - margin].mean((1, 2)) for margin in margins]
    return torch.stack([states[:, 0], *means], 1)
