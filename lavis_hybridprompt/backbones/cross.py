"""Backbones whose text cross-attends to a ViT's patches."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from lavis_hybridprompt.backbones.base import Backbone, HiddenStates, Perturbation, TextInput
from lavis_hybridprompt.backbones.images import Visual
from lavis_hybridprompt.nn.attention import AttentionLayout
from lavis_hybridprompt.nn.transformer import KVCache, Stack, places_in


class CrossBackbone(Backbone):
    """An image's keys and values are computed once, for all its questions and templates."""

    def read(
        self,
        inputs: Sequence[TextInput],
        visuals: Sequence[Visual],
        prompts: Tensor | None = None,
        *,
        stack: Stack | None = None,
        perturb: Perturbation | None = None,
        record: bool = False,
        kv_cache: KVCache | None = None,
    ) -> HiddenStates:
        runs = [[self._question(text_input), *text_input.texts] for text_input in inputs]
        lengths = [[len(text) for text in run] for run in runs]
        totals = [sum(run) for run in lengths]
        within = AttentionLayout.within(
            totals, list(map(_mask, lengths)) if any(p.texts for p in inputs) else None
        )
        to_image = AttentionLayout(
            totals, [len(visual.features) for visual in visuals], [p.image for p in inputs]
        )
        if record:
            within.recorded, to_image.recorded = [], []

        flat = [length for run in lengths for length in run]
        x = self.embeddings(self.word_vectors(runs, prompts, perturb), places_in(flat))
        patches = torch.cat([visual.features for visual in visuals])
        states = iter((stack or self.stack)(x, within, (patches, to_image), kv_cache).split(flat))

        hidden = HiddenStates()
        for run in runs:
            question, *texts = islice(states, len(run))
            hidden.texts.append(texts)
            hidden.questions += [question] if self.reads_question else []
        if within.recorded and to_image.recorded:
            hidden.attention = within.recorded[-len(runs)], to_image.recorded[-len(runs)][:, 1:]
        return hidden

    def _question(self, text_input: TextInput) -> tuple[int, ...]:
        return (self.start_token, *text_input.question, self.tokenizer.sep) if self.reads_question else ()


def _mask(lengths: Sequence[int]) -> Tensor:
    """Every text sees itself and the question; the question sees only itself."""
    owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    return (owner[:, None] == owner) | (owner == 0)
