"""The probe at work on a pretrained backbone: fitting it, and adding it to an answer's score."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lavis_hybridprompt.answering.pretrained import Pretrained
from lavis_hybridprompt.answering.probe import PRIOR_WEIGHT, Probe
from lavis_hybridprompt.answering.ranking import Scorer
from lavis_hybridprompt.answering.trust import fit_trust


def fit_correction(
    probe: Probe,
    pretrained: Pretrained,
    views: Tensor,
    scores: Tensor,
    first_tokens: Sequence[int],
    images: Sequence[int],
) -> None:
    """From each training question's views, soft scores and image number, and each answer's first token."""
    device = probe.weights.device
    views, scores = views.to(device), scores.to(device)
    prior = pretrained.first_tokens(views, first_tokens)
    probe.fit(views, prior, scores, scores.any(0))
    tokens, groups = torch.tensor(first_tokens, device=device), torch.tensor(images, device=device)
    probe.trust.copy_(fit_trust(views, prior, scores, tokens, groups))


def corrected(scorer: Scorer, probe: Probe, pretrained: Pretrained, views: Tensor) -> Scorer:
    trust, to_decoder = probe.trust.tolist()
    return scorer._replace(
        bonus=scorer.bonus + trust * probe(views).cpu().numpy(),
        first_token_bonus=trust * PRIOR_WEIGHT * pretrained.first_tokens(views).cpu().numpy(),
        decoder_weight=scorer.decoder_weight + to_decoder,
    )
