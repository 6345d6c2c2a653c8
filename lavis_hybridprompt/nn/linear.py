"""The one matrix product of every backbone: mixed precision, low-rank adapters, prepacked weights."""

import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.config import Precision
from lavis_hybridprompt.nn.mapping import release

# oneDNN chooses a weight layout from the expected number of rows; any number then works.
_TYPICAL_ROWS = 512


@cache
def compute_dtype(precision: Precision, device_type: str) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware multiplies it natively; emulation is slower."""
    if precision != "auto":
        return getattr(torch, precision)
    if device_type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device_type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@cache
def _can_prepack(device_type: str, dtype: torch.dtype) -> bool:
    if device_type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def unloaded(*shape: int) -> nn.Parameter:
    """A frozen parameter that a checkpoint will replace. It costs no time and no memory."""
    return nn.Parameter(torch.empty(shape), requires_grad=False)


class Linear(nn.Module):
    """Keeps float32 weights, and multiplies and returns in the compute dtype."""

    def __init__(self, inputs: int, outputs: int, *, gelu: bool = False) -> None:
        super().__init__()
        self.weight = unloaded(outputs, inputs)
        self.bias = unloaded(outputs)
        self.down: nn.Parameter | None = None
        self.up: nn.Parameter | None = None
        self.gelu = gelu
        self.precision: Precision = "float32"
        self._prepared: tuple[object, Tensor, Tensor] | None = None

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype(self.precision, self.weight.device.type)

    def initialise(self, weight: Tensor | float = 0.02, bias: Tensor | float = 0.0) -> "Linear":
        """Make this a new, trainable layer: from given weights, or random with that deviation."""
        if not isinstance(weight, Tensor):
            weight = torch.randn(self.weight.shape) * weight
        self.weight = nn.Parameter(weight.detach().float().clone())
        self.bias = nn.Parameter(torch.zeros(self.bias.shape) + bias)
        return self

    def add_adapter(self, rank: int) -> None:
        """Train `weight + up @ down` instead of the weight. It starts as no change."""
        outputs, inputs = self.weight.shape
        self.down = nn.Parameter(torch.randn(rank, inputs) / math.sqrt(inputs))
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def train(self, mode: bool = True) -> "Linear":
        if mode and not self.training and any(parameter.requires_grad for parameter in self.parameters()):
            self._prepared = None  # fused optimizers change weights without raising their version
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        inference = not self.training and not torch.is_grad_enabled()
        weight, bias = self._weights(x.dtype, inference)
        if weight.is_mkldnn:
            activation, approximation = ("gelu", "none") if self.gelu else ("none", "")
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], approximation)
        y = F.linear(x, weight, bias)
        if self.up is not None and self.down is not None and not inference:
            y = y.addmm_(F.linear(x, self.down.to(x.dtype)), self.up.to(y.dtype).T)
        return F.gelu(y) if self.gelu else y

    def _weights(self, dtype: torch.dtype, inference: bool) -> tuple[Tensor, Tensor]:
        if self.weight.requires_grad and not inference:
            self._prepared = None
            return self.weight.to(dtype), self.bias.to(dtype)
        used = self._parameters.values() if inference else (self.weight, self.bias)
        key = (dtype, inference, [(part.data_ptr(), part._version) for part in used if part is not None])
        if self._prepared is None or self._prepared[0] != key:
            self._prepared = (key, self._prepare(dtype, inference), self.bias.detach().to(dtype))
            release(self.weight)
        return self._prepared[1:]

    def _prepare(self, dtype: torch.dtype, inference: bool) -> Tensor:
        weight = self.weight.detach()
        if inference and self.up is not None and self.down is not None:
            weight = torch.addmm(weight, self.up, self.down)
        if inference and _can_prepack(weight.device.type, dtype):
            return torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), _TYPICAL_ROWS)
        return weight.to(dtype)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_prepared": None}  # prepacked weights cannot be copied


def set_precision(module: nn.Module, precision: Precision) -> None:
    for layer in module.modules():
        if isinstance(layer, Linear):
            layer.precision = precision
