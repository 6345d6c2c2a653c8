"""Templates as token ids, and the trainable vectors behind their slots."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import nn

from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.tokenizer import Tokens
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.prompts.cloze import to_cloze
from lavis_hybridprompt.prompts.template import (
    ANS,
    CLS,
    SAMPLE_SLOTS,
    SEP,
    TOP,
    Filling,
    Piece,
    Slot,
    cloze_pieces,
    prior_pieces,
    soft_slots,
)

_LONGEST_SAMPLE = 8
_cloze = lru_cache(maxsize=1 << 14)(to_cloze)


class Template(NamedTuple):
    ids: Tokens
    ans: int
    """The place of [ANS]. [CLS] is first."""


class PromptEncoder(nn.Module):
    def __init__(self, backbone: Backbone, settings: HybridPromptSettings) -> None:
        super().__init__()
        self._tokenizer, self._settings = backbone.tokenizer, settings
        words = backbone.embeddings.words.detach()
        masks, soft = [ANS, TOP, *SAMPLE_SLOTS], soft_slots(settings.soft_prompt_count)
        self._ids = {CLS: backbone.start_token, SEP: self._tokenizer.sep}
        self._ids |= {slot: len(words) + row for row, slot in enumerate([*masks, *soft])}
        # Open slots start as [MASK], which pretraining taught the backbone to fill.
        mask = words[self._tokenizer.mask]
        self.vectors = nn.Parameter(
            torch.cat([mask.expand(len(masks), -1), 0.02 * torch.randn(len(soft), len(mask))])
        )

    def pieces(self, question: str, filling: Filling | None) -> list[Piece]:
        return [CLS, *cloze_pieces(_cloze(question)), *self._priors(filling), SEP]

    def encode(self, question: str, filling: Filling | None) -> Template:
        """Only the user's words are shortened, never a slot."""
        cloze, limit = _cloze(question), self._settings.max_question_tokens
        before, after = self._tokenizer.encode(cloze.before), self._tokenizer.encode(cloze.after)
        before = before[: max(limit // 2, limit - len(after))]
        ids = [self._ids[CLS], *before, self._ids[ANS], *after[: limit - len(before)]]
        for piece in (*self._priors(filling), SEP):
            ids += (
                [self._ids[piece]]
                if isinstance(piece, Slot)
                else self._tokenizer.encode(piece)[:_LONGEST_SAMPLE]
            )
        return Template(tuple(ids), 1 + len(before))

    def place(self, slot: Slot, template: Template) -> int:
        return template.ids.index(self._ids[slot])

    def tokens(self, ids: Sequence[int]) -> list[str]:
        slots = {index: str(slot) for slot, index in self._ids.items()}
        return [slots.get(index) or self._tokenizer.token(index) for index in ids]

    def _priors(self, filling: Filling | None) -> list[Piece]:
        settings = self._settings
        return prior_pieces(filling, settings.soft_prompt_count) if settings.prompt_concatenation else []
