"""Fitting the weights of an answer's score on held-out questions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lavis_hybridprompt.answering.fitting import minimise

# As strong as a handful of questions: it decides when there are few and fades when there are many.
_PULL_TO_DEFAULTS = 2.0


def fit_score_weights(evidence: Sequence[np.ndarray], defaults: Tensor) -> Tensor:
    """The non-negative weights under which right answers are likeliest among each question's best.

    Each array has a row for each of a question's best answers: its partial scores, then its soft score.
    """
    answerable = [torch.from_numpy(rows).double() for rows in evidence if rows[:, -1].any()]
    if not answerable:
        return defaults.clone()
    padded = pad_sequence(answerable, batch_first=True)
    absent = pad_sequence([torch.zeros(len(rows)) for rows in answerable], True, -1e4)
    parts, targets = padded[..., :-1], padded[..., -1] / padded[..., -1].sum(1, keepdim=True)

    start = defaults.double().cpu()
    roots = start.sqrt()  # squares keep the search's bounds valid

    def loss() -> Tensor:
        weights = roots.square()
        misfit = -(targets * (parts @ weights + absent).log_softmax(1)).sum()
        return misfit + _PULL_TO_DEFAULTS * (weights - start).square().sum()

    minimise(loss, roots)
    return roots.square().to(defaults)
