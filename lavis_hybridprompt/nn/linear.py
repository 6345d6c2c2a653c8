"""The one matrix product of every backbone: mixed precision, low-rank adapters, prepacked weights."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.config import Precision
from lavis_hybridprompt.nn import onednn
from lavis_hybridprompt.nn.mapping import release

Gelu = bool | Literal["tanh"]
"""Whether a GELU follows the product: the exact one, or its approximation by tanh."""


@cache
def compute_dtype(precision: Precision, device_type: str) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware multiplies it natively; emulation is slower."""
    if precision != "auto":
        return getattr(torch, precision)
    if device_type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device_type == "cpu" and onednn.has_native_bfloat16()
    return torch.bfloat16 if native else torch.float32


def unloaded(*shape: int) -> nn.Parameter:
    """A frozen parameter that a checkpoint will replace. It costs no time and no memory."""
    return nn.Parameter(torch.empty(shape), requires_grad=False)


class _Prepared(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    adapter: tuple[Tensor, Tensor] | None = None


def _prepacked(weight: Tensor, dtype: torch.dtype) -> Tensor:
    weight = weight.to(dtype)
    return onednn.prepack(weight) if weight.is_cpu and onednn.can_prepack(dtype) else weight


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    if weight.is_mkldnn:
        return onednn.linear(x, weight, bias, gelu)
    return _activate(F.linear(x, weight, bias), gelu)


def _activate(x: Tensor, gelu: str | None) -> Tensor:
    return F.gelu(x, approximate=gelu) if gelu else x


class Linear(nn.Module):
    """Keeps its weights as they were loaded, and multiplies and returns in the compute dtype.

    Several `outputs` are the matrices `weight`, `weight_1` and so on, multiplied as one.
    """

    bias: nn.Parameter

    def __init__(
        self, inputs: int, outputs: int | Sequence[int], *, gelu: Gelu = False, bias: bool = True
    ) -> None:
        super().__init__()
        first, *further = [outputs] if isinstance(outputs, int) else outputs
        self.weight = unloaded(first, inputs)
        for number, rows in enumerate(further, 1):
            self.register_parameter(f"weight_{number}", unloaded(rows, inputs))
        self._matrix_names = list(self._parameters)
        self.outputs = first + sum(further)
        self.register_parameter("bias", unloaded(self.outputs) if bias else None)
        self.down: nn.Parameter | None = None
        self.up: nn.Parameter | None = None
        self.gelu = "none" if gelu is True else gelu or None
        """The approximation, as torch names it; None for no GELU."""
        self.precision: Precision = "float32"
        self._prepared: tuple[object, _Prepared] | None = None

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
        inputs, device = self.weight.shape[1], self.weight.device
        self.down = nn.Parameter((torch.randn(rank, inputs) / math.sqrt(inputs)).to(device))
        self.up = nn.Parameter(torch.zeros(self.outputs, rank, device=device))

    def train(self, mode: bool = True) -> "Linear":
        if mode and not self.training and any(parameter.requires_grad for parameter in self.parameters()):
            self._prepared = None  # fused optimizers change weights without raising their version
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        inference = not self.training and not torch.is_grad_enabled()
        weight, bias, adapter = self._weights(x.dtype, inference)
        if self.up is not None and self.down is not None and not inference:
            y = F.linear(x, weight, bias).addmm_(F.linear(x, self.down.to(x.dtype)), self.up.to(x.dtype).T)
        elif adapter:
            y = _product(x, weight, bias).add_(_product(_product(x, adapter[0]), adapter[1]))
        else:
            return _product(x, weight, bias, self.gelu)
        return _activate(y, self.gelu)

    def _weights(self, dtype: torch.dtype, inference: bool) -> _Prepared:
        if self.weight.requires_grad and not inference:
            self._prepared = None
            return _Prepared(self._matrix().to(dtype), self._bias(dtype))
        used = self._parameters.values() if inference else (self.weight, self.bias)
        key = (dtype, inference, [(part.data_ptr(), part._version) for part in used if part is not None])
        if self._prepared is None or self._prepared[0] != key:
            self._prepared = None
            with torch.inference_mode(False), torch.no_grad():
                self._prepared = key, self._prepare(dtype, inference)
            for name in self._matrix_names:
                release(getattr(self, name))
        return self._prepared[1]

    def _matrix(self) -> Tensor:
        parts = [getattr(self, name) for name in self._matrix_names]
        return torch.cat(parts) if len(parts) > 1 else self.weight

    def _bias(self, dtype: torch.dtype) -> Tensor | None:
        return None if self.bias is None else self.bias.to(dtype)

    def _prepare(self, dtype: torch.dtype, inference: bool) -> _Prepared:
        weight, bias, adapter = self._matrix().detach(), self._bias(dtype), None
        if not inference:
            return _Prepared(weight.to(dtype), bias)
        if self.up is not None and self.down is not None:
            if weight.dtype == dtype == torch.bfloat16:
                # Merged, each change of less than half a step would be rounded back to the stored weight.
                adapter = _prepacked(self.down.detach(), dtype), _prepacked(self.up.detach(), dtype)
            else:
                weight = torch.addmm(weight.float(), self.up, self.down)
        return _Prepared(_prepacked(weight, dtype), bias, adapter)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_prepared": None}  # prepacked weights cannot be copied


def set_precision(module: nn.Module, precision: Precision) -> None:
    for layer in module.modules():
        if isinstance(layer, Linear):
            layer.precision = precision
