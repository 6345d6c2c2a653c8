"""Small, smooth problems that are solved in one go, outside the training loop."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimise(loss: Callable[[], Tensor], free: Tensor, iterations: int = 100) -> None:
    """Change `free` in place, by L-BFGS."""
    optimizer = torch.optim.LBFGS(
        [free.requires_grad_()], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(evaluate)
    free.requires_grad_(False)
