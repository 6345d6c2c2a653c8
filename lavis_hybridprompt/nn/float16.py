"""Weights kept in 16 bits, for products in float32.

They take half the memory, and a decoding step, which waits for its weights, takes half the time.
"""

import math

import torch
from torch import Tensor

from lavis_hybridprompt.nn import cpu_kernels

_TOP_EXPONENT = 15


class Float16Matrix:
    dtype = torch.float16

    def __init__(self, weight: Tensor) -> None:
        # float16's range is narrow. Moved to the top of it by a power of two, bfloat16 weights fit exactly.
        lowest, highest = weight.aminmax()
        self._unit = 2.0 ** (math.frexp(max(-lowest.item(), highest.item(), 1e-20))[1] - _TOP_EXPONENT)
        self._packed = cpu_kernels.prepack_float16(weight / self._unit)

    def product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        y = cpu_kernels.linear_float16(x, self._packed)
        return y.mul_(self._unit) if bias is None else torch.add(bias, y, alpha=self._unit, out=y)
