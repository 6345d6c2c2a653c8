"""How far to trust the probe, judged by cross-validation. Where BLIP knows the domain, it only adds noise."""

import torch
from torch import Tensor

from lavis_hybridprompt.answering.fitting import minimise
from lavis_hybridprompt.answering.probe import FULL_TRUST, PRIOR_WEIGHT, Probe
from lavis_hybridprompt.models.losses import soft_cross_entropy

_FOLDS = 3
_PULL_TO_FULL_TRUST = 3.0
_IMPOSSIBLE = -50.0


def fit_trust(views: Tensor, prior: Tensor, scores: Tensor, first_tokens: Tensor, images: Tensor) -> Tensor:
    """The weights of the probe's and the decoder's scores. `images` numbers each question's image.

    They are compared on an answer's first token, for which `prior` is exact without a search.
    """
    full, folds = prior.new_tensor(FULL_TRUST), images % _FOLDS
    if len(folds.unique()) < _FOLDS:
        return full
    taught = scores.any(0)
    tokens, token_of = first_tokens.unique(return_inverse=True)

    def by_token(by_answer: Tensor) -> Tensor:
        return by_answer.new_zeros(len(by_answer), len(tokens)).index_add(1, token_of, by_answer)

    probes, decoders, targets = [], [], []
    for held in (folds == fold for fold in range(_FOLDS)):
        probe = Probe(views.shape[2], prior.shape[1]).to(prior.device)
        probe.fit(views[~held], prior[~held], scores[~held], taught)
        # A list that is made of the training answers has none without an example, so neither may a fold's.
        listed = (scores[~held].any(0, keepdim=True) | ~taught.all()).float()
        logits = probe(views[held]) + PRIOR_WEIGHT * prior[held] + _IMPOSSIBLE * (1 - listed)
        probes.append((by_token(logits.softmax(1)) + 1e-9).log())
        shared = by_token(prior[held]) / token_of.bincount()
        decoders.append(shared.masked_fill(by_token(listed) == 0, _IMPOSSIBLE))
        targets.append(by_token(scores[held] * listed))

    parts, right = torch.stack([torch.cat(probes), torch.cat(decoders)], -1), torch.cat(targets)
    roots = prior.new_tensor([1.0, 0.3])  # squares keep the search's bounds valid

    def loss() -> Tensor:
        misfit = soft_cross_entropy(parts @ roots.square(), right).sum()
        return misfit + _PULL_TO_FULL_TRUST * (roots.square() - full).square().sum()

    minimise(loss, roots, 30)
    return roots.square()
