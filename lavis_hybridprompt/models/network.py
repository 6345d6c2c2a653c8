"""What training, saving and answering need from any trainable model."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.backbones.tuning import set_training_options, tune_backbone
from lavis_hybridprompt.config import AdversarialSettings, ModelSettings
from lavis_hybridprompt.models.adversarial import adversarial_losses
from lavis_hybridprompt.models.batch import Label, Objective, Questions, Scores
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.linear import set_precision


class Network(nn.Module):
    rates: ClassVar[Mapping[str, float]] = {"adapters": 2e-3, "all": 5e-5, "prompts": 2e-3}
    """The default peak learning rate, by `model.tune`."""
    takes_perturbation: ClassVar[bool] = False
    start_weights: Mapping[str, float]
    """The terms that `scores` may give, each with its weight until one is fitted."""
    decoder_term: str | None = None
    """The term that can write answers of its own. With one, an untrained network can answer."""
    answers_untrained = False
    """Whether it can also without one."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, self.vocabulary = settings, vocabulary

    @property
    def vision(self) -> ImageEncoder:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def can_read(self, question: str) -> bool:
        raise NotImplementedError

    def can_write(self, answer: str) -> bool:
        return True

    def objective(self, questions: Questions, labels: Sequence[Label], progress: float) -> Objective:
        """`progress` goes from 0 to 1 over the plain epochs."""
        raise NotImplementedError

    def scores(self, questions: Questions) -> dict[str, Scores]:
        raise NotImplementedError

    def losses(
        self,
        questions: Questions,
        labels: Sequence[Label],
        progress: float = 0.0,
        adversarial: AdversarialSettings | None = None,
    ) -> dict[str, Tensor]:
        """The parts whose sum is minimised (HybridPrompt's Eq. 17)."""
        objective = self.objective(questions, labels, progress)
        if adversarial and self.takes_perturbation:
            return adversarial_losses(objective, adversarial)
        return {**objective.fixed, **objective.run(None).losses}

    def head_parameters(self) -> list[nn.Parameter]:
        """Those of prompts and heads, which learn at their own rate."""
        return []

    def trained_state(self) -> dict[str, Tensor]:
        """Everything that is not a frozen, pretrained weight."""
        return {name: p.detach() for name, p in self.named_parameters() if p.requires_grad}

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.vision.train(mode and self.settings.train_vision)  # a frozen encoder gives the cached features
        return self


class BackboneNetwork(Network):
    """A network on one of the BERT-like backbones."""

    takes_perturbation = True

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary, backbone: Backbone) -> None:
        super().__init__(settings, vocabulary)
        self.backbone = backbone

    @property
    def vision(self) -> ImageEncoder:
        return self.backbone.vision

    def can_read(self, question: str) -> bool:
        return can_read(self.backbone, self.settings, question)

    def can_write(self, answer: str) -> bool:
        return not self.decoder_term or self.backbone.tokenizer.can_write(answer)

    def finish_building(self) -> None:
        """Apply the settings to every layer, and pin the weights that were found."""
        tune_backbone(self.backbone, self.settings)
        set_precision(self.backbone, self.settings.precision)
        set_training_options(self, self.settings)
        self.settings = self.settings.changed(weights=self.backbone.source)
        if self.settings.backbone == "regions":
            self.settings = self.settings.changed(detector=self.vision.source)


def can_read(backbone: Backbone, settings: ModelSettings, question: str) -> bool:
    """Not if it is too long, or mostly in a script that the vocabulary lacks."""
    tokens = backbone.tokenizer.encode(question)
    return 2 * tokens.count(backbone.tokenizer.unknown) < len(tokens) <= settings.max_question_tokens
