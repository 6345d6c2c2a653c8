"""The answers and topics that a model knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lavis_hybridprompt.models.batch import HeadScores, Label
from lavis_hybridprompt.prompts.library import SampleLibrary
from lavis_hybridprompt.prompts.topics import Topics
from lavis_hybridprompt.text import answer_key

# Three of ten annotators make an answer fully right, as in the VQA accuracy.
_FULL_SHARE = 0.3


@dataclass(frozen=True)
class Vocabulary:
    answers: tuple[str, ...]
    answer_topics: tuple[str, ...]
    """Each answer's usual topic."""
    library: SampleLibrary
    closed: bool = False
    """Whether the model must answer from `answers`, even if it has a decoder."""

    @classmethod
    def untrained(cls, answers: Sequence[str] = ()) -> "Vocabulary":
        topics = Topics.builtin()
        return cls(
            tuple(answers), tuple(topics.of_answer(a)[0] for a in answers), SampleLibrary.build(topics)
        )

    @cached_property
    def _places(self) -> Mapping[str, int]:
        return {answer_key(answer): place for place, answer in reversed(list(enumerate(self.answers)))}

    def place(self, answer: str) -> int | None:
        return self._places.get(answer_key(answer))

    def soft_scores(self, labels: Sequence[Label]) -> Tensor:
        """The paper's a*, [B, A] between 0 and 1. Answers outside the list are left out."""
        scores = torch.zeros(len(labels), len(self.answers))
        for row, label in enumerate(labels):
            for answer, share in label.shares.items():
                if (place := self.place(answer)) is not None:
                    scores[row, place] += share / _FULL_SHARE
        return scores.clamp_(max=1)

    def head_scores(self, scores: Tensor) -> HeadScores:
        """From a head's [B, A] output. An answer that it has never seen gets their mean."""
        values = scores.float().cpu().numpy()
        padded = np.concatenate([values, values.sum(1, keepdims=True) / max(1, values.shape[1])], 1)

        def select(answers: tuple[str, ...]) -> np.ndarray:
            if answers is self.answers:
                return values
            return padded[:, [self._places.get(answer_key(answer), -1) for answer in answers]]

        return select
