"""Products in 8 bits, which a CPU without bfloat16 instructions does twice as fast as in float32.

A transformer's states have a few huge channels, beside which the rest would round to nothing. A Hadamard
rotation of both factors spreads them out and leaves the product as it is, as in "QuaRot: Outlier-Free 4-Bit
Inference in Rotated LLMs". Each row then has its own scale, so it does not depend on its batch.
"""

import math
from functools import cache, reduce

import torch
from torch import Tensor

from lavis_hybridprompt.nn import cpu_kernels

_BLOCK = 64
"""So many neighbouring channels are rotated together, or else the most that divide a layer's inputs."""
_ZERO, _MOST_STEPS = 128, 127


class Int8Matrix:
    dtype = torch.int8

    def __init__(self, weight: Tensor) -> None:
        rotated = _rotated(weight)
        # AVX2 adds the products of two neighbours in 16 bits, so their weights' sum must fit the range too.
        pairs = rotated[:, :-1:2] + rotated[:, 1::2]
        steps = _steps(torch.cat([rotated, pairs], 1))
        rounded = rotated.div_(steps).round_()
        self._steps = steps[:, 0]
        # The inputs are unsigned, and this takes their zero out of the product.
        self._offset = -_ZERO * rounded.sum(1) * self._steps
        self._packed = cpu_kernels.prepack_int8(rounded.to(torch.int8))

    def product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        rotated = _rotated(x)
        steps = _steps(rotated)
        signed = rotated.div_(steps).round_().to(torch.int8)  # far faster than a cast to unsigned bytes
        y = cpu_kernels.linear_int8(
            signed.view(torch.uint8).add_(_ZERO), self._packed, self._steps, self._offset
        )
        return y.mul_(steps) if bias is None else torch.addcmul(bias, y, steps, out=y)


def _steps(rows: Tensor) -> Tensor:
    largest = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
    return largest.clamp_(min=1e-30).div_(_MOST_STEPS)


def _rotated(rows: Tensor) -> Tensor:
    block = math.gcd(_BLOCK, rows.shape[-1])
    return cpu_kernels.linear(rows.reshape(-1, block), _rotation(block), None, None).view(rows.shape)


@cache
@torch.inference_mode(False)
def _rotation(size: int) -> Tensor:
    """With mixed signs, or a mean that all channels share, as after a GELU, would fall on one of them."""
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    signs = torch.randint(2, (size,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    hadamard = reduce(torch.kron, [pair] * (size.bit_length() - 1), torch.ones(1, 1))
    return cpu_kernels.prepack(hadamard * signs / size**0.5)
