"""The one matrix product of every backbone: mixed precision, low-rank adapters, prepacked weights."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lavis_hybridprompt.config import Precision
from lavis_hybridprompt.nn import cpu_kernels
from lavis_hybridprompt.nn.float16 import Float16Matrix
from lavis_hybridprompt.nn.int8 import Int8Matrix
from lavis_hybridprompt.nn.mapping import release

Gelu = bool | Literal["tanh"]
"""Whether a GELU follows the product: the exact one, or its approximation by tanh."""
Matrix = Tensor | Float16Matrix | Int8Matrix
Prepared = TypeVar("Prepared")

_FROZEN_USES = ("_plain", "_packed", "_packed_transpose")
"""These read no adapter."""
_TANH_SLOPE = math.sqrt(8 / math.pi)


def uses_int8(precision: Precision, device_type: str) -> bool:
    """Where its kernels are missing, `int8` means `auto`, so that a model trained with it runs anywhere."""
    return precision == "int8" and device_type == "cpu" and cpu_kernels.has_int8()


def compute_dtype(precision: Precision, device_type: str) -> torch.dtype:
    """`auto` is bfloat16 only where the hardware multiplies it natively; emulation is slower."""
    if precision not in ("auto", "int8"):
        return getattr(torch, precision)
    halved = not uses_int8(precision, device_type) and _has_native_bfloat16(device_type)
    return torch.bfloat16 if halved else torch.float32


@cache
def _has_native_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and cpu_kernels.has_native_bfloat16()


def unloaded(*shape: int) -> nn.Parameter:
    """A frozen parameter that a checkpoint will replace. It costs no time and no memory."""
    return nn.Parameter(torch.empty(shape), requires_grad=False)


def _can_prepack(tensor: Tensor) -> bool:
    return tensor.is_cpu and cpu_kernels.can_prepack(tensor.dtype)


def _prepacked(weight: Tensor) -> Tensor:
    return cpu_kernels.prepack(weight) if _can_prepack(weight) else weight


def _product(x: Tensor, weight: Matrix, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    if not isinstance(weight, Tensor):
        return _activate(weight.product(x, bias), gelu)
    if not weight.is_mkldnn:
        return _activate(F.linear(x, weight, bias), gelu)
    if cpu_kernels.has_only_avx2():  # a fused GELU slows the product by half
        return _activate(cpu_kernels.linear(x, weight, bias, None), gelu)
    return cpu_kernels.linear(x, weight, bias, gelu)


def _activate(x: Tensor, gelu: str | None) -> Tensor:
    if gelu == "tanh" and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad:
        # The same function by a sigmoid, which takes half the time of torch's tanh.
        return x.square().mul_(0.044715 * _TANH_SLOPE).add_(_TANH_SLOPE).mul_(x).sigmoid_().mul_(x)
    return F.gelu(x, approximate=gelu) if gelu else x


class _FrozenProduct(torch.autograd.Function):
    """Torch's own product packs the weight anew in each call, and has no gradient for a prepacked one."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Matrix, bias: Tensor | None, transposed: Matrix) -> Tensor:
        context.transposed = transposed
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return _product(gradients[0].contiguous(), context.transposed), None, None, None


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
        self.reads_images = False
        """Then each call has hundreds of rows."""
        self._switchable = False
        self._prepared: dict[str, tuple[object, Any]] = {}
        """Converted weights by their use, each with the state of the parameters that it was made from."""

    @property
    def dtype(self) -> torch.dtype:
        return compute_dtype(self.precision, self.weight.device.type)

    @property
    def _compact_form(self) -> type[Float16Matrix | Int8Matrix] | None:
        """How a CPU that computes in float32 keeps frozen weights. `float32` itself allows no rounding."""
        if self.weight.requires_grad or not self.weight.is_cpu or self.dtype != torch.float32:
            return None
        if uses_int8(self.precision, "cpu"):
            return Int8Matrix
        # An image encoder's large products gain too little to repay converting a float32 file.
        may_halve = self.weight.element_size() == 2 or not (self.precision == "float32" or self.reads_images)
        return Float16Matrix if may_halve and cpu_kernels.has_float16() else None

    @property
    def arithmetic(self) -> str:
        """All that its rounding depends on, but for the order of its sums."""
        form = self._compact_form
        exact = form is Float16Matrix and self.weight.element_size() == 2
        return f"{form.dtype if form and not exact else self.dtype} {self.weight.device.type}"

    def initialise(self, weight: Tensor | float = 0.02, bias: Tensor | float = 0.0) -> "Linear":
        """Make this a new, trainable layer: from given weights, or random with that deviation."""
        if not isinstance(weight, Tensor):
            weight = torch.randn(self.weight.shape) * weight
        self.weight = nn.Parameter(weight.detach().float().clone())
        self.bias = nn.Parameter(torch.zeros(self.bias.shape) + bias)
        return self

    def add_adapter(self, rank: int, *, switchable: bool = False) -> None:
        """Train `weight + up @ down` instead of the weight. It starts as no change.

        A call can leave a `switchable` adapter out, and then rounds alike in training and outside it.
        """
        self._switchable = switchable
        inputs, device = self.weight.shape[1], self.weight.device
        self.down = nn.Parameter((torch.randn(rank, inputs) / math.sqrt(inputs)).to(device))
        self.up = nn.Parameter(torch.zeros(self.outputs, rank, device=device))

    def train(self, mode: bool = True) -> "Linear":
        if mode:
            self._forget_what_trains()
        return super().train(mode)

    def _forget_what_trains(self) -> None:
        """Fused optimizers change weights without raising their version."""
        lasting = () if self.weight.requires_grad else _FROZEN_USES
        self._prepared = {use: entry for use, entry in self._prepared.items() if use in lasting}

    def forward(self, x: Tensor, *, adapted: bool = True) -> Tensor:
        x = x.to(self.dtype)
        inference = not self.training and not torch.is_grad_enabled()
        if not inference:
            self._forget_what_trains()
        if self.weight.requires_grad and not inference:
            return _activate(F.linear(x, self._matrix(x.dtype), self._bias(x.dtype)), self.gelu)
        if self.up is None or self.down is None or not adapted:
            if inference:
                return _product(x, *self._kept(self._packed), self.gelu)
            return _activate(self._frozen_product(x), self.gelu)
        if not inference:
            y = self._frozen_product(x).addmm_(F.linear(x, self.down.to(x.dtype)), self.up.to(x.dtype).T)
        # Merged in fewer bits, each change of less than half a step would be rounded away.
        elif self._switchable or self._compact_form or self.weight.dtype == x.dtype == torch.bfloat16:
            y = _product(x, *self._kept(self._packed))
            if adapter := self._kept(self._packed_adapter):
                y.add_(reduce(_product, adapter, x))
        else:
            return _product(x, *self._kept(self._merged), self.gelu)
        return _activate(y, self.gelu)

    def _frozen_product(self, x: Tensor) -> Tensor:
        # In float32, packing gains too little to pay for two more copies of the weight.
        if not ((self._switchable or self._compact_form or x.dtype == torch.bfloat16) and _can_prepack(x)):
            return F.linear(x, *self._kept(self._plain))
        if not (x.requires_grad and torch.is_grad_enabled()):
            return _product(x, *self._kept(self._packed))
        return _FrozenProduct.apply(x, *self._kept(self._packed), self._kept(self._packed_transpose))

    def _kept(self, prepare: Callable[[], Prepared]) -> Prepared:
        """Its result, made again only after a change of the parameters that it reads."""
        use = prepare.__name__
        read = (self.weight, self.bias) if use in _FROZEN_USES else self._parameters.values()
        versions = [(part.data_ptr(), part._version) for part in read if part is not None]
        state = self.dtype, self._compact_form, versions
        if use not in self._prepared or self._prepared[use][0] != state:
            self._prepared.pop(use, None)
            with torch.inference_mode(False), torch.no_grad():
                self._prepared[use] = state, prepare()
            for name in self._matrix_names:
                release(getattr(self, name))
        return self._prepared[use][1]

    def _plain(self) -> tuple[Tensor, Tensor | None]:
        return self._matrix(self.dtype).detach(), self._bias(self.dtype)

    def _packed(self) -> tuple[Matrix, Tensor | None]:
        # An accelerator packs nothing, so one copy serves both uses.
        weight, bias = self._plain() if self.weight.is_cpu else self._kept(self._plain)
        return self._pack(weight), bias

    def _packed_transpose(self) -> Matrix:
        return self._pack(self._matrix(self.dtype).T.contiguous())

    def _pack(self, weight: Tensor) -> Matrix:
        if self._compact_form:
            return self._compact_form(weight)
        # With AVX2, packing pays only for a few rows. For many, torch's plain product is a tenth faster.
        plain = self.reads_images and weight.dtype == torch.float32 and cpu_kernels.has_only_avx2()
        return weight if plain else _prepacked(weight)

    def _packed_adapter(self) -> list[Tensor]:
        """Nothing while it is untrained. An accelerator is not asked, since the host would have to wait."""
        assert self.up is not None and self.down is not None
        parts = () if self.up.is_cpu and not self.up.any() else (self.down, self.up)
        return [_prepacked(part.detach().to(self.dtype)) for part in parts]

    def _merged(self) -> tuple[Tensor, Tensor | None]:
        assert self.up is not None and self.down is not None
        weight = torch.addmm(self._matrix(torch.float32), self.up, self.down)
        return _prepacked(weight.to(self.dtype)), self._bias(self.dtype)

    def _matrix(self, dtype: torch.dtype) -> Tensor:
        parts = [getattr(self, name) for name in self._matrix_names]
        return (torch.cat(parts) if len(parts) > 1 else self.weight).to(dtype)

    def _bias(self, dtype: torch.dtype) -> Tensor | None:
        return None if self.bias is None else self.bias.to(dtype)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_prepared": {}}  # prepacked weights cannot be copied


def set_precision(module: nn.Module, precision: Precision) -> None:
    for layer in module.modules():
        if isinstance(layer, Linear):
            layer.precision = precision
