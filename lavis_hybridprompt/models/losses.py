"""The papers' losses. Equation numbers are HybridPrompt's; `scores` is a*, [B, A]."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.tokenizer import AnswerTokenizer
from lavis_hybridprompt.models.batch import Label, Outcome
from lavis_hybridprompt.nn.device import to_device


def soft_cross_entropy(logits: Tensor, scores: Tensor) -> Tensor:
    """Eq. 10, and TCF's loss. One value a row."""
    return -(scores * logits.log_softmax(-1)).sum(-1)


def unlikelihood(logits: Tensor, scores: Tensor) -> Tensor:
    """Eq. 11 as -log(1 - P). The printed +log P has no lower bound, so it diverges."""
    return -(scores * torch.log1p(-logits.softmax(-1).clamp(max=1 - 1e-6))).sum(-1)


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Eq. 14 with its missing negative term, summed over answers."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(-1)


def amc_loss(positive: Tensor, negative: Tensor, owners: Tensor, scores: Tensor) -> Tensor:
    """Eq. 12. `negative` has a row for each negative template, and `owners` that row's question."""
    wrong = unlikelihood(negative, scores[owners])
    return (soft_cross_entropy(positive, scores) + _mean_by_owner(wrong, owners, len(scores))).mean()


def afv_loss(
    positive: Tensor, negative: Tensor, owners: Tensor, scores: Tensor, amc_logits: Tensor
) -> Tensor:
    """Eq. 16. The pseudo-label of Eq. 15 is a* P(a) for the positive template and 0 for the others."""
    right = binary_cross_entropy(positive, scores * amc_logits.detach().softmax(-1))
    wrong = binary_cross_entropy(negative, torch.zeros_like(negative))
    return (right + _mean_by_owner(wrong, owners, len(scores))).mean()


def decoder_outcome(
    decoding: Decoding, tokenizer: AnswerTokenizer, labels: Sequence[Label], smoothing: float = 0.0
) -> Outcome:
    """Each answer's negative log-probability, weighted by its share of the annotators."""
    encode = tokenizer.encode_answer
    answers = [(row, encode(answer)) for row, label in enumerate(labels) for answer in label.shares]
    values = decoding.log_probabilities(answers, smoothing)
    shares = [share for label in labels for share in label.shares.values()]
    loss = -values @ to_device(shares, values.device, values.dtype) / len(labels)
    return Outcome({"decoder": loss}, lambda: decoding.next_tokens([(row, ()) for row in range(len(labels))]))


def jensen_shannon(logits: Tensor, other_logits: Tensor) -> Tensor:
    """Between the two softmax distributions of each row."""
    logs = torch.stack([logits, other_logits]).log_softmax(-1)
    middle = logs.logsumexp(0) - math.log(2)
    return (logs.exp() * (logs - middle)).sum(-1).mean(0)


def _mean_by_owner(values: Tensor, owners: Tensor, questions: int) -> Tensor:
    zeros = values.new_zeros(questions)
    counts = zeros.index_add(0, owners, torch.ones_like(values)).clamp(min=1)
    return zeros.index_add(0, owners, values) / counts
