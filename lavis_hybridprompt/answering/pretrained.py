"""Asking the backbone as it was before any training."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lavis_hybridprompt.backbones.base import Backbone, TextInput
from lavis_hybridprompt.backbones.decoder import Decoder, Decoding
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.models.batch import Questions
from lavis_hybridprompt.nn.linear import set_precision
from lavis_hybridprompt.nn.transformer import KVCache


class Pretrained(nn.Module):
    """Make it before the backbone is tuned. It shares the backbone's frozen tensors."""

    decoder: Decoder

    def __init__(self, backbone: Backbone, settings: ModelSettings) -> None:
        super().__init__()
        assert backbone.decoder is not None
        shared: list[object] = [*backbone.parameters(), backbone.tokenizer, backbone.vision]
        if settings.tune != "all":  # layers that get no adapters share their converted weights too
            shared.append(backbone if settings.tune == "prompts" else backbone.decoder.head)
        self.backbone = copy.deepcopy(backbone, {id(part): part for part in shared})
        set_precision(self.backbone, settings.precision)
        assert self.backbone.decoder is not None
        self.decoder, self._limit = self.backbone.decoder, settings.max_question_tokens

    def views(self, questions: Questions, kv_cache: KVCache | None = None) -> Tensor:
        """Each question's mean word vector, its mean state and the decoder's first state, [B, 3, D]."""
        encode = self.backbone.tokenizer.encode
        rows = zip(questions.images, questions.texts, strict=True)
        inputs = [TextInput(image, encode(text)[: self._limit], []) for image, text in rows]
        states = self.backbone.read(inputs, questions.visuals, kv_cache=kv_cache).questions
        first = Decoding(self.decoder, states).states([(row, ()) for row in range(len(states))])
        means = torch.stack([state.mean(0) for state in states])
        return torch.stack([self.backbone.embed_words(questions.texts), means, first], 1)

    def first_tokens(self, views: Tensor, tokens: Sequence[int] | slice = slice(None)) -> Tensor:
        """The log-probability that the answer starts with each of these tokens."""
        parts = views[:, -1].split(256)
        return torch.cat([self.decoder.head(part).log_softmax(-1)[:, tokens] for part in parts])

    def odds_of_yes(self, questions: Questions, kv_cache: KVCache | None = None) -> Tensor:
        """The log-odds of yes against no, [B]."""
        tokens = [self.backbone.tokenizer.encode(word)[0] for word in ("yes", "no")]
        yes, no = self.first_tokens(self.views(questions, kv_cache), tokens).T
        return yes - no
