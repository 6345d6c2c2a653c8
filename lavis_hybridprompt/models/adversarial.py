"""TCF's adversarial training, for any model: min over weights, max over a shift of the word vectors."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.config import AdversarialSettings
from lavis_hybridprompt.models.batch import Objective, Outcome
from lavis_hybridprompt.models.losses import jensen_shannon


class Shift:
    """The perturbation δ: one vector for each real text token. Regions and padding never pass here."""

    def __init__(self) -> None:
        self.delta = torch.empty(0)
        self.lengths: list[int] = []

    def __call__(self, words: Tensor, lengths: Sequence[int]) -> Tensor:
        if not self.lengths:
            self.delta, self.lengths = torch.zeros_like(words, requires_grad=True), list(lengths)
        return words + self.delta

    def ascend(self, loss: Tensor, step_size: float, *, keep_graph: bool) -> None:
        """Move each question's δ by `step_size` up the loss. The weights get no gradient from this."""
        (gradient,) = torch.autograd.grad(loss, self.delta, retain_graph=keep_graph)
        directions = [F.normalize(part.flatten(), dim=0, eps=1e-20) for part in gradient.split(self.lengths)]
        step = step_size * torch.cat(directions).view_as(gradient)
        self.delta = (self.delta.detach() + step).requires_grad_()


def adversarial_losses(
    objective: Objective, settings: AdversarialSettings, shift: Shift | None = None
) -> dict[str, Tensor]:
    """The clean losses, the perturbed loss and the weighted JSD, for a single backward pass."""
    shift = shift or Shift()
    # At δ = 0 the divergence has no slope, so the clean pass also gives the first step's direction.
    clean = objective.run(shift)
    clean_logits = clean.logits()
    shift.ascend(_total(clean), settings.step_size, keep_graph=True)
    for _ in range(settings.steps - 1):
        perturbed = objective.run(shift)
        divergence = jensen_shannon(perturbed.logits(), clean_logits.detach()).mean()
        shift.ascend(_total(perturbed) + settings.alpha * divergence, settings.step_size, keep_graph=False)
    perturbed = objective.run(shift)
    divergence = jensen_shannon(perturbed.logits(), clean_logits).mean()
    return {
        **objective.fixed,
        **clean.losses,
        "perturbed": _total(perturbed),
        "jsd": settings.alpha * divergence,
    }


def _total(outcome: Outcome) -> Tensor:
    return torch.stack(list(outcome.losses.values())).sum()
