"""From a decoder's and heads' scores to ranked answers."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lavis_hybridprompt.answering.confidence import UNCALIBRATED, chances
from lavis_hybridprompt.answering.search import AnswerSpace, Found, NextTokens, Trie, VocabularySpace, search
from lavis_hybridprompt.backbones.tokenizer import LONGEST_ANSWER, Tokenizer
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Answer
from lavis_hybridprompt.models.vocabulary import Vocabulary

SCORE_POOL = 10
"""Scores are shares among this many best answers, so they do not depend on how many are shown."""


class Scorer(NamedTuple):
    """One batch's scores: `decoder_weight * log P(answer) + bonus`."""

    bonus: np.ndarray
    """[B, A], over the model's own answers."""
    next_tokens: NextTokens | None = None
    decoder_weight: float = 1.0
    first_token_bonus: np.ndarray | None = None
    """[B, words], for any answer that starts with that token."""
    rerank: Callable[[list[list[Found]], Sequence[str]], list[list[Found]]] | None = None
    reranked: int = 0
    """How many of the best answers `rerank` needs to see."""


class Candidates:
    """An answer list, tied to a model's heads and decoder."""

    def __init__(
        self, answers: tuple[str, ...], vocabulary: Vocabulary, tokenizer: Tokenizer, *, decoder: bool
    ) -> None:
        if not answers:
            raise InputError("The list of candidate answers is empty.")
        self.answers = answers
        places = [vocabulary.place(answer) for answer in answers]
        self._places = np.array([len(vocabulary.answers) if place is None else place for place in places])
        for answer in (answer for answer, place in zip(answers, places, strict=True) if place is None):
            if not decoder:
                raise InputError(f"This model can score only answers that it was trained on, not '{answer}'.")
            if tokenizer.unknown in tokenizer.encode(answer):
                raise InputError(f"The candidate '{answer}' has characters that this model cannot read.")
            if len(tokenizer.encode(answer)) > LONGEST_ANSWER:
                raise InputError(
                    f"The candidate '{answer[:40]}...' is too long: over {LONGEST_ANSWER} word pieces."
                )
        tokens = list(map(tokenizer.encode_answer, answers))
        self.first_tokens = [(*answer, tokenizer.sep)[0] for answer in tokens]
        self.trie = Trie(tokens, tokenizer.sep) if decoder else None

    def select(self, head_scores: np.ndarray) -> np.ndarray:
        """Scores [..., A] by candidate. One that the heads have never seen gets their mean."""
        mean = head_scores.sum(-1, keepdims=True) / max(1, head_scores.shape[-1])
        return np.concatenate([head_scores, mean], -1)[..., self._places]


class Ranker:
    def __init__(self, vocabulary: Vocabulary, tokenizer: Tokenizer, *, decoder: bool) -> None:
        self._vocabulary, self._tokenizer, self._decoder = vocabulary, tokenizer, decoder
        self._candidates = lru_cache(maxsize=4)(self._build)

    def _build(self, answers: tuple[str, ...]) -> Candidates:
        return Candidates(answers, self._vocabulary, self._tokenizer, decoder=self._decoder)

    def candidates(self, answers: Sequence[str] | None) -> Candidates | None:
        """The given list, else the model's own, else None for the whole vocabulary."""
        if answers is None and not self._vocabulary.answers:
            return None
        return self._candidates(self._vocabulary.answers if answers is None else tuple(answers))

    def find(self, scorer: Scorer, candidates: Candidates, wanted: int) -> list[list[Found]]:
        bonus = candidates.select(scorer.bonus)
        if scorer.first_token_bonus is not None:
            bonus = bonus + scorer.first_token_bonus[:, candidates.first_tokens]
        if scorer.next_tokens and candidates.trie:
            space = AnswerSpace(candidates.trie, bonus, scorer.decoder_weight)
            found = search(scorer.next_tokens, space, len(bonus), max(wanted, scorer.reranked))
            return scorer.rerank(found, candidates.answers) if scorer.rerank else found
        orders = np.argsort(-bonus, axis=1, kind="stable")[:, :wanted].tolist()
        return [
            [Found(float(row[a]), (), 0.0, a) for a in order]
            for row, order in zip(bonus, orders, strict=True)
        ]

    def rank(
        self,
        scorer: Scorer,
        answers: Sequence[str] | None,
        top_k: int,
        pool: int,
        confidence: Tensor | None = None,
    ) -> list[list[Answer]]:
        """Scores are chances among the best `pool`, or with no answer list the decoder's probabilities."""
        candidates = self.candidates(answers)
        if candidates is None:
            return self._generate(scorer, top_k)
        if confidence is None or candidates.answers != self._vocabulary.answers:
            confidence = torch.tensor(UNCALIBRATED)  # it was fitted for the model's own list
        found = self.find(scorer, candidates, max(top_k, pool))
        scores = torch.tensor([[entry.score for entry in row] for row in found], dtype=torch.float64)
        return [
            [
                Answer(candidates.answers[e.answer], chance)
                for e, chance in zip(row[:top_k], own, strict=False)
            ]
            for row, own in zip(found, chances(scores, pool, confidence.cpu()).tolist(), strict=True)
        ]

    def _generate(self, scorer: Scorer, top_k: int) -> list[list[Answer]]:
        assert scorer.next_tokens is not None
        tokenizer = self._tokenizer
        special = [
            tokenizer.cls,
            tokenizer.mask,
            tokenizer.pad,
            tokenizer.unknown,
            tokenizer.size,
            tokenizer.size + 1,
        ]
        space = VocabularySpace(tokenizer.sep, special, branching=max(SCORE_POOL, top_k))
        return [
            [Answer(tokenizer.decode(entry.tokens), float(np.exp(entry.score))) for entry in found]
            for found in search(scorer.next_tokens, space, len(scorer.bonus), top_k)
        ]
