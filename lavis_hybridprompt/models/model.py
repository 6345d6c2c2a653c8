"""What training, saving and answering need from any model."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import ClassVar

import torch
from torch import Tensor, nn

from lavis_hybridprompt.answering.confidence import UNCALIBRATED, fit_confidence
from lavis_hybridprompt.answering.ranking import SCORE_POOL, Ranker, Scorer
from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.backbones.tuning import set_training_options
from lavis_hybridprompt.config import ModelSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Answer, Label, Objective, Questions
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import check_fit
from lavis_hybridprompt.nn.linear import set_precision


class AnswerModel(nn.Module):
    settings_class: ClassVar[type[ModelSettings]]
    settings: ModelSettings
    ranker: Ranker
    confidence: Tensor
    gives_scores = True

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, self.vocabulary = settings, vocabulary
        self.register_buffer("confidence", torch.tensor(UNCALIBRATED))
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

    def scorer(self, questions: Questions) -> Scorer:
        raise NotImplementedError

    @torch.no_grad()
    def rank(
        self, questions: Questions, top_k: int = 1, candidates: Sequence[str] | None = None
    ) -> list[list[Answer]]:
        """The best answers with their scores, out of `candidates` or else the model's own list."""
        return self.ranker.rank(self.scorer(questions), candidates, top_k, SCORE_POOL, self.confidence)

    @torch.no_grad()
    def best(self, questions: Questions, candidates: Sequence[str] | None = None) -> list[str]:
        """The first of `rank`, found sooner since it needs no score."""
        return [row[0].answer for row in self.ranker.rank(self.scorer(questions), candidates, 1, pool=1)]

    def calibrate(self, pools: Sequence[Sequence[Answer]], labels: Sequence[Label]) -> None:
        """Make scores chances of being right, from held-out questions' uncalibrated `rank`."""
        vocabulary = self.vocabulary
        right = [
            vocabulary.soft_scores([label])[0, [vocabulary.place(a.answer) or 0 for a in pool]].tolist()
            for pool, label in zip(pools, labels, strict=True)
        ]
        self.confidence.copy_(fit_confidence([[a.score for a in pool] for pool in pools], right))

    def check_can_answer(self) -> None:
        if not self.can_answer:
            raise InputError(
                f"This {self.settings.arch} model has no trained answer head, so its answers would mean "
                "nothing. Train it, or load a trained model folder as its checkpoint."
            )

    def trained_state(self) -> dict[str, Tensor]:
        """Everything that is not a frozen, pretrained weight."""
        trainable = ((name, p.detach()) for name, p in self.named_parameters() if p.requires_grad)
        fitted = (pair for pair in self.named_buffers() if pair[0].startswith("probe.") or "." not in pair[0])
        return dict(chain(trainable, fitted))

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
