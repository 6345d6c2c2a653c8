"""One network's optimizer step, the same on one process or many."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from lavis_hybridprompt.config import RunSettings
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.training.processes import collective, is_main, world_size
from lavis_hybridprompt.training.schedule import Epoch, learning_rate

Losses = dict[str, Tensor]


def parameter_groups(network: Network, run: RunSettings) -> list[dict[str, Any]]:
    """Heads learn at their own rate, and only matrices decay. `names` are each group's parameters'."""
    heads = set(network.head_parameters())
    groups: dict[tuple[bool, bool], dict[str, nn.Parameter]] = defaultdict(dict)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            groups[parameter in heads, parameter.ndim == 2][name] = parameter
    return [
        {
            "params": list(group.values()),
            "names": list(group),
            "lr": run.head_lr if head else run.init_lr or network.rates[network.settings.tune],
            "weight_decay": run.weight_decay if matrix else 0.0,
        }
        for (head, matrix), group in sorted(groups.items(), key=lambda item: item[0])
    ]


class _Pass(nn.Module):
    """DistributedDataParallel wants each pass to be one call of a module."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        # A batch may leave parameters unused, and DDP warns if its first one leaves none.
        self.never_used = nn.Parameter(torch.zeros(1, device=network.device))

    def forward(self, losses: Callable[[], Losses]) -> Losses:
        return losses()


class NetworkOptimizer:
    def __init__(self, network: Network, run: RunSettings) -> None:
        self._run, groups = run, parameter_groups(network, run)
        self._names = [name for group in groups for name in group.pop("names")]
        self._parameters = [parameter for group in groups for parameter in group["params"]]
        self._peaks = [group["lr"] for group in groups]
        self._pass: Any = _Pass(network)
        if world_size() > 1:
            with collective(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "`broadcast_buffers`")  # older torch lacks its successor
                # The processes have built the same weights from the same seed.
                self._pass = nn.parallel.DistributedDataParallel(
                    self._pass, init_sync=False, broadcast_buffers=False, find_unused_parameters=True
                )
        self._sharded = run.sharded_optimizer and world_size() > 1
        self.optimizer: Optimizer
        if self._sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # slow to import

            self.optimizer = ZeroRedundancyOptimizer(groups, AdamW, fused=True)
        else:
            self.optimizer = AdamW(groups, fused=True)

    def backward(self, losses: Callable[[], Losses], share: float, *, last: bool) -> Losses:
        """Add one batch's gradient, by its share of the step. Processes exchange the sum after `last`."""
        with collective(), self._pass.no_sync() if world_size() > 1 and not last else nullcontext():
            parts = self._pass(losses)
            total = torch.stack(list(parts.values())).sum()
            (total * (share * world_size())).backward()  # the exchange divides by their number
        return {name: share * loss.detach() for name, loss in {"total": total, **parts}.items()}

    def clip(self) -> Tensor:
        """The gradient's norm before clipping."""
        for parameter in self._parameters:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        return nn.utils.clip_grad_norm_(self._parameters, self._run.max_grad_norm)

    def step(self, epoch: Epoch, step: int) -> None:
        run, place = self._run, step - epoch.cycle.start
        for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=True):
            group["lr"] = learning_rate(
                epoch.peak * peak, place, len(epoch.cycle), run.min_lr, run.warmup_steps
            )
        with collective():
            self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """By `parameter:quantity`. Every process must call this; only the main one gets the whole."""
        if self._sharded:
            with collective():
                self.optimizer.consolidate_state_dict()  # type: ignore[attr-defined]
        state = self.optimizer.state_dict()["state"] if is_main() else {}
        return {
            f"{self._names[place]}:{key}": v for place, values in state.items() for key, v in values.items()
        }

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        places = {name: place for place, name in enumerate(self._names)}
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for label, value in tensors.items():
            name, key = label.split(":")
            state[places[name]][key] = value
        counter = iter(range(len(places)))
        groups = [{**g, "params": [next(counter) for _ in g["params"]]} for g in self.optimizer.param_groups]
        self.optimizer.load_state_dict({"state": dict(state), "param_groups": groups})
        if self._sharded:  # ZeRO leaves `step` on the CPU, where fused AdamW cannot use it
            for parameter, values in self.optimizer.optim.state.items():  # type: ignore[attr-defined]
                values["step"] = values["step"].to(parameter.device)
