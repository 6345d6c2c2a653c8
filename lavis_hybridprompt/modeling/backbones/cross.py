"""Backbones whose text cross-attends to a ViT's patches."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from lavis_hybridprompt.modeling.attention import Pairing
from lavis_hybridprompt.modeling.backbones.base import Backbone, Passage, Perturbation, Reading
from lavis_hybridprompt.modeling.images import Visual
from lavis_hybridprompt.modeling.transformer import KeyMemo, Stack, places_in


class CrossBackbone(Backbone):
    """An image's keys and values are computed once, for all its questions and templates."""

    def read(
        self,
        passages: Sequence[Passage],
        visuals: Sequence[Visual],
        prompts: Tensor | None = None,
        *,
        stack: Stack | None = None,
        perturb: Perturbation | None = None,
        record: bool = False,
        memo: KeyMemo | None = None,
    ) -> Reading:
        runs = [[self._question(passage), *passage.texts] for passage in passages]
        lengths = [[len(text) for text in run] for run in runs]
        totals = [sum(run) for run in lengths]
        within = Pairing.within(totals, list(map(_mask, lengths)) if any(p.texts for p in passages) else None)
        to_image = Pairing(totals, [len(visual.features) for visual in visuals], [p.image for p in passages])
        if record:
            within.recorded, to_image.recorded = [], []

        flat = [length for run in lengths for length in run]
        x = self.embeddings(self.word_vectors(runs, prompts, perturb), places_in(flat))
        patches = torch.cat([visual.features for visual in visuals])
        states = iter((stack or self.stack)(x, within, (patches, to_image), memo).split(flat))

        reading = Reading()
        for run in runs:
            question, *texts = islice(states, len(run))
            reading.texts.append(texts)
            reading.questions += [question] if self.reads_question else []
        if within.recorded and to_image.recorded:
            reading.attention = within.recorded[-len(runs)], to_image.recorded[-len(runs)][:, 1:]
        return reading

    def _question(self, passage: Passage) -> tuple[int, ...]:
        return (self.start_token, *passage.question, self.tokenizer.sep) if self.reads_question else ()


def _mask(lengths: Sequence[int]) -> Tensor:
    """Every text sees itself and the question; the question sees only itself."""
    owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    return (owner[:, None] == owner) | (owner == 0)
