"""BLIP as it was before any training: the probe reads its states, and it answers what is unfamiliar."""

import copy
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from lavis_hybridprompt.backbones.base import Backbone, TextInput
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.models.batch import DecoderScores, Questions
from lavis_hybridprompt.models.network import can_read
from lavis_hybridprompt.nn.device import to_device
from lavis_hybridprompt.nn.linear import set_precision

_FIRST_STATE = 2
_STATES_PER_CHUNK = 256


class Pretrained(nn.Module):
    def __init__(self, settings: ModelSettings, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self._settings = backbone, settings
        set_precision(self.backbone, settings.precision)

    @property
    def vision(self) -> ImageEncoder:
        return self.backbone.vision

    def copy_to_tune(self) -> Backbone:
        """It shares the frozen tensors, and the layers that get no adapters with their converted weights."""
        backbone = self.backbone
        shared: list[object] = [*backbone.parameters(), backbone.tokenizer, backbone.vision]
        if self._settings.tune != "all" and backbone.decoder:
            shared.append(backbone.decoder.head)
        return copy.deepcopy(backbone, {id(part): part for part in shared})

    def can_read(self, question: str) -> bool:
        return can_read(self.backbone, self._settings, question)

    def first_tokens(self, features: Tensor, answers: Sequence[str], *, with_other: bool = False) -> Tensor:
        """The log-probability of each answer's first token, from `States.features`.

        `with_other` adds a last column for the likeliest token that starts none of them.
        """
        tokenizer, decoder = self.backbone.tokenizer, self.backbone.decoder
        assert decoder is not None
        tokens = [(*tokenizer.encode_answer(answer), tokenizer.end)[0] for answer in answers]
        columns = []
        for states in features[:, _FIRST_STATE].float().split(_STATES_PER_CHUNK):
            logs = decoder.head(states).log_softmax(-1)
            columns.append(logs[:, tokens])
            if with_other:
                logs[:, tokens] = -torch.inf
                columns[-1] = torch.cat([columns[-1], logs.amax(1, keepdim=True)], 1)
        return torch.cat(columns)


class States:
    """The pretrained model, having read one batch."""

    def __init__(self, model: Pretrained, questions: Questions) -> None:
        self._backbone, self._questions = model.backbone, questions
        backbone, rows = model.backbone, zip(questions.images, questions.texts, strict=True)
        inputs = [TextInput(image, backbone.tokenizer.encode(text), []) for image, text in rows]
        self._states = backbone.read(inputs, questions.visuals, kv_cache=questions.kv_cache).questions
        assert backbone.decoder is not None
        self.scores = DecoderScores(backbone.decoder.decoding(self._states), backbone.tokenizer)

    @cached_property
    def features(self) -> Tensor:
        """[B, F, D]: the mean word vector and state, the decoder's first state, then the image's."""
        questions = self._questions
        first = self.scores.decoding.states([(row, ()) for row in range(len(self._states))])
        means = torch.stack([states.mean(0) for states in self._states])
        of_text = torch.stack([self._backbone.embed_words(questions.texts), means, first], 1)
        return torch.cat([of_text, image_features(questions)], 1)


def image_features(questions: Questions) -> Tensor:
    """Each question's `Visual.pooled`."""
    pooled = (questions.visuals[image].pooled for image in questions.images)
    device = questions.visuals[0].features.device
    return torch.stack([to_device(own, device) for own in pooled])
