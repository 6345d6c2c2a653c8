"""One optimizer step, the same on one process or many."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from lavis.common.dist_utils import get_world_size, is_main_process
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.plugin.distributed import add_up, collective, gather
from lavis_hybridprompt.training.recipe_settings import RunSettings

DEFAULT_RATES = {"adapters": 2e-3, "all": 5e-5, "prompts": 2e-3}


class Optimization:
    """Gradients are summed across processes once a step. Unlike with DDP, a step may therefore hold any
    number of backward passes, and a process may have no questions in it.
    """

    def __init__(self, model: AnswerModel, run: RunSettings) -> None:
        self._max_norm = run.max_grad_norm
        groups: dict[tuple[bool, bool], dict[str, nn.Parameter]] = defaultdict(dict)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                groups[model.is_head(name), parameter.ndim == 2][name] = parameter
        ordered = sorted(groups.items(), key=lambda item: item[0])
        self._parameters = {name: parameter for _, group in ordered for name, parameter in group.items()}
        options: list[dict[str, Any]] = [
            {
                "params": list(group.values()),
                "lr": run.head_lr if head else run.init_lr or DEFAULT_RATES[model.settings.tune],
                "weight_decay": run.weight_decay if matrix else 0.0,
            }
            for (head, matrix), group in ordered
        ]
        self._sharded = run.sharded_optimizer and get_world_size() > 1
        self.optimizer: Optimizer
        if self._sharded:
            from torch.distributed.optim import ZeroRedundancyOptimizer  # slow to import

            self.optimizer = ZeroRedundancyOptimizer(options, AdamW, fused=True)
        else:
            self.optimizer = AdamW(options, fused=True)

    def step(self, batches: Iterable[tuple[Mapping[str, Tensor], float]], step: int) -> dict[str, float]:
        """Take each batch's losses with its share of the step's questions; return the mean losses."""
        parts = []
        for losses, share in batches:
            (losses["loss"] * share).backward()
            parts.append({name: share * loss.item() for name, loss in losses.items()})
        gradients = []
        for parameter in self._parameters.values():
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            gradients.append(parameter.grad)
        add_up(gradients)
        parts = gather(parts)
        means = {name: sum(part[name] for part in parts) for name in parts[0]}
        norm = nn.utils.clip_grad_norm_(self._parameters.values(), self._max_norm, foreach=True)
        if not (norm + means["loss"]).isfinite():
            raise InputError(
                f"The loss or its gradient is not finite at step {step + 1}. Nothing of that step was saved. "
                "Train into a new folder with a lower run.init_lr and run.head_lr."
            )
        with collective() if self._sharded else nullcontext():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return {"total": means.pop("loss"), **means}

    def state(self) -> dict[str, Tensor]:
        """By parameter name. Every process must call this; only the main one gets the whole."""
        if self._sharded:
            with collective():
                self.optimizer.consolidate_state_dict()  # type: ignore[attr-defined]
        names = list(self._parameters)
        state = self.optimizer.state_dict()["state"] if is_main_process() else {}
        return {
            f"{names[place]}:{key}": value for place, values in state.items() for key, value in values.items()
        }

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        places = {name: place for place, name in enumerate(self._parameters)}
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for label, value in tensors.items():
            name, key = label.split(":")
            state[places[name]][key] = value
        counter = iter(range(len(places)))
        groups = [{**g, "params": [next(counter) for _ in g["params"]]} for g in self.optimizer.param_groups]
        self.optimizer.load_state_dict({"state": dict(state), "param_groups": groups})
