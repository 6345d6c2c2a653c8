"""The CPU's fastest matrix products. Torch keeps them private, so each is tried once before it is used."""

import os
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

# oneDNN compiles a kernel of about 1 MB for each shape, and it and torch each keep 1,024 of them.
for _capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_capacity, "256")

# oneDNN chooses a weight layout from the expected number of rows; any number then works.
_TYPICAL_ROWS = 512
_NO_ZERO_POINT = torch.zeros(1, dtype=torch.long)


def _holds(check: Callable[[], object]) -> bool:
    try:
        return bool(check())
    except (AttributeError, RuntimeError, TypeError):
        return False


@cache
def has_native_bfloat16() -> bool:
    return _holds(lambda: torch.cpu._is_avx512_bf16_supported())


@cache
def has_only_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


@cache
def can_prepack(dtype: torch.dtype) -> bool:
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    weight = torch.arange(12, dtype=dtype).view(3, 4)
    return _holds(lambda: linear(torch.eye(4, dtype=dtype), prepack(weight), None, None).equal(weight.T))


def prepack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None) -> Tensor:
    """A product with a prepacked weight, and then a GELU with that approximation, if one is named."""
    if len(x) == 1:  # a single row has its own kernel, which rounds otherwise than a batch's
        return linear(torch.cat([x, x]), weight, bias, gelu)[:1]
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], gelu or "")


@cache
def has_int8() -> bool:
    def multiplies() -> bool:
        weight, rows = torch.arange(12.0).view(3, 4), torch.eye(4, dtype=torch.uint8)
        found = linear_int8(rows, prepack_int8(weight.to(torch.int8)), torch.ones(3), torch.ones(3))
        return found.equal(weight.T + 1)

    return can_prepack(torch.float32) and _holds(multiplies)


def prepack_int8(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, [_TYPICAL_ROWS, weight.shape[1]])


def linear_int8(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
    """Unsigned bytes times prepacked signed ones, in float32, with a scale and a bias for each output."""
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, 0, weight, scales, _NO_ZERO_POINT, bias, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def has_float16() -> bool:
    weight = torch.arange(12.0).view(3, 4)
    return can_prepack(torch.float32) and _holds(
        lambda: linear_float16(torch.eye(4), prepack_float16(weight)).equal(weight.T)
    )


def prepack_float16(weight: Tensor) -> torch.ScriptObject:
    return torch.ops.quantized.linear_prepack_fp16(weight, None)


def linear_float16(x: Tensor, weight: torch.ScriptObject) -> Tensor:
    """FBGEMM's product, which is all in float32: it widens each weight as it reads it."""
    return torch.ops.quantized.linear_dynamic_fp16(x, weight)
