"""What models take and give. Labels are apart from questions, so that none can reach inference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from lavis_hybridprompt.backbones.base import Perturbation
from lavis_hybridprompt.backbones.images import Visual


@dataclass(frozen=True)
class Questions:
    visuals: Sequence[Visual]
    """Each distinct image once."""
    images: Sequence[int]
    """For each question, its place in `visuals`."""
    texts: Sequence[str]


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
    logits: Tensor
    """[B, A]"""


class Objective(NamedTuple):
    """One batch's losses. All random choices are made, so `run` can repeat with perturbed words."""

    run: Callable[[Perturbation | None], Outcome]
    fixed: Mapping[str, Tensor] = {}
    """Losses that no perturbation reaches."""


class Answer(NamedTuple):
    answer: str
    score: float
