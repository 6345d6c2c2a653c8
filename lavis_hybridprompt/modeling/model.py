"""What training, saving and answering need from any model."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.modeling.backbones.base import Backbone
from lavis_hybridprompt.modeling.batch import Answer, Label, Objective, Questions
from lavis_hybridprompt.modeling.checkpoint import check_fit
from lavis_hybridprompt.modeling.images import ImageEncoder
from lavis_hybridprompt.modeling.linear import set_precision
from lavis_hybridprompt.modeling.settings import ModelSettings
from lavis_hybridprompt.modeling.tuning import set_training_options
from lavis_hybridprompt.modeling.vocabulary import Vocabulary


class AnswerModel(nn.Module):
    settings_class: ClassVar[type[ModelSettings]]
    settings: ModelSettings

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, self.vocabulary = settings, vocabulary
        self.can_answer = False
        """False while the only thing that could choose an answer is an untrained head."""

    @property
    def vision(self) -> ImageEncoder:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        """`progress` goes from 0 to 1 over the plain epochs."""
        raise NotImplementedError

    def rank(
        self, questions: Questions, top_k: int = 1, candidates: Sequence[str] | None = None
    ) -> list[list[Answer]]:
        """The best answers with their scores, out of `candidates` or else the model's own list."""
        raise NotImplementedError

    def best(self, questions: Questions, candidates: Sequence[str] | None = None) -> list[str]:
        """The first of `rank`. A model may find it faster, since it needs no score."""
        return [answers[0].answer for answers in self.rank(questions, 1, candidates)]

    @property
    def needs_calibration(self) -> bool:
        return False

    def evidence(self, questions: Questions, labels: Sequence[Label]) -> list[np.ndarray]:
        """What `calibrate` needs to know about held-out questions."""
        raise NotImplementedError

    def calibrate(self, evidence: Sequence[np.ndarray]) -> None:
        raise NotImplementedError

    def check_can_answer(self) -> None:
        if not self.can_answer:
            raise InputError(
                f"This {self.settings.arch} model has no trained answer head, so its answers would mean "
                "nothing. Train it, or load a trained model folder as its checkpoint."
            )

    def trained_state(self) -> dict[str, Tensor]:
        """Everything that is not a frozen, pretrained weight."""
        trainable = ((name, p.detach()) for name, p in self.named_parameters() if p.requires_grad)
        return dict(chain(trainable, self.named_buffers(recurse=False)))

    def load_trained_state(self, tensors: Mapping[str, Tensor], origin: object) -> None:
        check_fit(self.trained_state(), tensors, origin)
        self.load_state_dict(tensors, strict=False)
        self.can_answer = True

    def is_head(self, name: str) -> bool:
        """Whether a parameter belongs to a prompt or head, which learn at their own rate."""
        return False

    def train(self, mode: bool = True) -> "AnswerModel":
        super().train(mode)
        self.vision.train(mode and self.settings.train_vision)  # a frozen encoder gives the cached features
        return self


class BackboneModel(AnswerModel):
    """A model of our own, built on one of our backbones."""

    backbone: Backbone

    @property
    def vision(self) -> ImageEncoder:
        return self.backbone.vision

    def is_head(self, name: str) -> bool:
        # At the heads' rate, a pooler's tanh saturates and the model gives one answer to everything.
        return not name.startswith(("backbone.", "pooler.")) and ".stack." not in name

    def finish_building(self) -> None:
        """Apply the settings to every layer, and pin the weights that were found."""
        set_precision(self.backbone, self.settings.precision)
        set_training_options(self, self.settings)
        self.settings = self.settings.changed(weights=self.backbone.source)
        if self.settings.backbone == "regions":
            self.settings = self.settings.changed(detector=self.vision.source)
