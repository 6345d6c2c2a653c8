"""A frozen ResNet for the detector, with each batch norm folded into its convolution."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from lavis_hybridprompt.backbones.renames import Table
from lavis_hybridprompt.errors import InputError

Activation = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Activation] = {
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "swish": F.silu,
}
_BATCH_NORM_EPS = 1e-5
# timm has variants, such as resnetblur50, whose tensors have the same names but are used differently.
_PLAIN_TIMM_RESNET = re.compile(r"(\w+_)?resne(t|xt)\d+(_\d+x\d+d|_2|_v1b)?")


def activation_named(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise InputError(f"its activation is '{name}', and only {', '.join(_ACTIVATIONS)} can be run")
    return _ACTIVATIONS[name]


def resnet_renames(theirs: str, ours: str) -> Table:
    """From timm's names, which count stages and convolutions from 1, and from transformers'."""
    table: Table = [
        (r".*\.num_batches_tracked$", None),
        (rf"{theirs}(conv1|embedder\.embedder\.convolution)\.(?=weight)", f"{ours}stem."),
        (rf"{theirs}(bn1|embedder\.embedder\.normalization)\.", f"{ours}stem.norm."),
    ]
    for stage in range(4):
        block, our_block = rf"{theirs}layer{stage + 1}\.(\d+)\.", rf"{ours}stages.{stage}.\1."
        table.append((rf"{block}downsample\.0\.", f"{our_block}shortcut."))
        table.append((rf"{block}downsample\.1\.", f"{our_block}shortcut.norm."))
        for conv in range(3):
            table.append((rf"{block}conv{conv + 1}\.", f"{our_block}convs.{conv}."))
            table.append((rf"{block}bn{conv + 1}\.", f"{our_block}convs.{conv}.norm."))
    block, our_block = rf"{theirs}encoder\.stages\.(\d+)\.layers\.(\d+)\.", rf"{ours}stages.\1.\2."
    for part, our_part in ((r"shortcut\.", "shortcut."), (r"layer\.(\d)\.", r"convs.\3.")):
        table.append((rf"{block}{part}convolution\.", f"{our_block}{our_part}"))
        table.append((rf"{block}{part}normalization\.", f"{our_block}{our_part}norm."))
    return table


class Conv(nn.Module):
    """Takes its tensors out of `tensors`, so that any left over can be reported."""

    def __init__(
        self, tensors: dict[str, Tensor], name: str, inputs: int, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        norm = (
            tensors.pop(f"{name}.norm.{part}") for part in ("running_mean", "running_var", "weight", "bias")
        )
        mean, variance, gain, shift = norm
        weight = tensors.pop(f"{name}.weight")
        self.outputs, inputs_per_group, side, _ = weight.shape
        self.groups, rest = divmod(inputs, inputs_per_group)
        if rest or {part.shape for part in (mean, variance, gain, shift)} != {(self.outputs,)}:
            raise ValueError(name)
        self.weight, self.bias = fuse_conv_bn_weights(
            weight, None, mean, variance, _BATCH_NORM_EPS, gain, shift
        )
        self.stride, self.padding, self.dilation = stride, side // 2 * dilation, dilation

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Residual(nn.Module):
    """A basic block of two convolutions, or a bottleneck of three. The first 3 x 3 one has the stride."""

    def __init__(
        self, tensors: dict[str, Tensor], name: str, inputs: int, stride: int, dilation: int, first: bool
    ) -> None:
        super().__init__()
        strided = (stride, 1 if first else dilation)
        bottleneck = f"{name}.convs.2.weight" in tensors
        self.convs, self.outputs = nn.ModuleList(), inputs
        for steps in [(1, 1), strided, (1, 1)] if bottleneck else [strided, (1, dilation)]:
            conv = Conv(tensors, f"{name}.convs.{len(self.convs)}", self.outputs, *steps)
            self.convs.append(conv)
            self.outputs = conv.outputs
        reshapes = stride > 1 or inputs != self.outputs
        self.shortcut = Conv(tensors, f"{name}.shortcut", inputs, stride) if reshapes else nn.Identity()

    def forward(self, x: Tensor, activation: Activation) -> Tensor:
        *inner, last = self.convs
        h = x
        for conv in inner:
            h = conv(h).relu_()  # as in transformers, whatever the activation between blocks
        return activation(last(h).add_(self.shortcut(x)))


class ResNet(nn.Module):
    """Sizes come from the tensors; what they cannot tell comes from a DETR's config."""

    def __init__(self, tensors: dict[str, Tensor], config: Mapping[str, Any]) -> None:
        super().__init__()
        own: Mapping[str, Any] = {}
        if config.get("use_timm_backbone", True):
            kind = config.get("backbone", "resnet50")
            known = _PLAIN_TIMM_RESNET.fullmatch(str(kind)) is not None
            dilated_stage = 3 if config.get("dilation") else None
        else:
            own, dilated_stage = config.get("backbone_config") or {}, None
            kind = own.get("model_type", "resnet")
            known = kind == "resnet"
        if not known:
            raise InputError(f"its backbone is '{kind}', and only a plain ResNet or ResNeXt can be run")

        self.activation = activation_named(own.get("hidden_act", "relu"))
        self.stem = Conv(tensors, "stem", 3, stride=2)
        stages: list[list[Residual]] = []
        width = self.stem.outputs
        while not stages or f"stages.{len(stages)}.0.convs.0.weight" in tensors:
            name, dilated = f"stages.{len(stages)}", len(stages) == dilated_stage
            halves = not dilated and bool(stages or own.get("downsample_in_first_stage"))
            blocks: list[Residual] = []
            while not blocks or f"{name}.{len(blocks)}.convs.0.weight" in tensors:
                stride, dilation = 2 if halves and not blocks else 1, 2 if dilated else 1
                blocks.append(Residual(tensors, f"{name}.{len(blocks)}", width, stride, dilation, not blocks))
                width = blocks[-1].outputs
            stages.append(blocks)
        used = [int(name.removeprefix("stage")) for name in own.get("out_features") or () if name != "stem"]
        blocks = [block for stage in stages[: max(used, default=None)] for block in stage]
        self.blocks, self.width = nn.ModuleList(blocks), blocks[-1].outputs
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, 3, S, S] gives the last stage, [B, width, G, G]."""
        x = self.stem(pixels.to(self.stem.weight.dtype, memory_format=torch.channels_last))
        x = F.max_pool2d(self.activation(x), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x, self.activation)
        return x
