"""What models take and give. Labels are apart from questions, so that none can reach inference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lavis_hybridprompt.backbones.base import Perturbation
from lavis_hybridprompt.backbones.decoder import Decoding
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.backbones.tokenizer import AnswerTokenizer
from lavis_hybridprompt.nn.transformer import KVCache


@dataclass(frozen=True)
class Questions:
    visuals: Sequence[Visual]
    """Each distinct image once."""
    images: Sequence[int]
    """For each question, its place in `visuals`."""
    texts: Sequence[str]
    kv_cache: KVCache | None = None
    """Passes over these same `visuals` keep the images' keys and values here."""


@dataclass(frozen=True)
class Label:
    shares: Mapping[str, float]
    """Each distinct answer's share of the annotators."""
    topic: str
    gold_topics: frozenset[str]
    """Every topic that a right answer can have; none may fill a negative template."""
    seed: int
    """Fixes this question's random draws, whichever batch or process it lands in."""


class Outcome(NamedTuple):
    losses: dict[str, Tensor]
    """Each is a mean over the questions."""
    logits: Callable[[], Tensor]
    """[B, classes], of the answers or of their first tokens. Only adversarial training asks."""


class Objective(NamedTuple):
    """One batch's losses. All random choices are made, so `run` can repeat with perturbed words."""

    run: Callable[[Perturbation | None], Outcome]
    fixed: Mapping[str, Tensor] = {}
    """Losses that no perturbation reaches."""


class DecoderScores(NamedTuple):
    """A decoder that has read one batch. It scores any text that its tokenizer can write."""

    decoding: Decoding
    tokenizer: AnswerTokenizer


HeadScores = Callable[[tuple[str, ...]], np.ndarray]
"""A classifier that has read one batch. For n answers it gives [B, n] log-scores at once."""
Scores = DecoderScores | HeadScores
