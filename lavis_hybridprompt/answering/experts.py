"""What a model is made of, and what of that is stored.

The papers' models have one expert, a network whose decoder and heads are the terms of the mix.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lavis_hybridprompt.answering import verification
from lavis_hybridprompt.answering.domain import Domain
from lavis_hybridprompt.answering.mix import CERTAIN, Mix
from lavis_hybridprompt.answering.pools import OUTSIDE
from lavis_hybridprompt.answering.pretrained import Pretrained
from lavis_hybridprompt.answering.probe import Probe
from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.config import EnsembleSettings, ModelSettings, ReadingSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.blip_vqa import BlipVQA
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.models.smolvlm import SmolVLM
from lavis_hybridprompt.models.tcf import TCF
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import check_fit

PRETRAINED, PROBE = "pretrained", "probe"
NETWORKS: dict[str, Callable[..., Network]] = {
    "hybrid_prompt": HybridPrompt,
    "tcf": TCF,
    "blip_vqa": BlipVQA,
    "smolvlm": SmolVLM,
}
"""By `model.arch`. The plugin adds LAVIS's own models."""
FALLBACK = Mix({PRETRAINED: 1.0})

_START_WEIGHTS = {
    "blip": {"blip": 0.15},
    "hybrid_prompt": {"decoder": 0.15, "amc": 0.05},
    "smolvlm": {"smolvlm": 0.3},
    PROBE: {PROBE: 0.6},
    verification.TERM: {verification.TERM: 0.2},
}
_START_OUTSIDE = -0.3

AnyExperts = TypeVar("AnyExperts", bound="Experts")


class Experts(nn.Module):
    def __init__(
        self, settings: ModelSettings, vocabulary: Vocabulary, backbone: Backbone | None = None
    ) -> None:
        """`backbone` is the frozen one of these settings, if it is loaded already."""
        super().__init__()
        self.vocabulary = vocabulary
        self.taught = len(vocabulary.answers)
        """How many of the first answers it has been trained on."""
        self.pretrained: Pretrained | None = None
        self.probe: Probe | None = None
        self.domain: Domain | None = None
        self.networks: dict[str, Network] = {}
        self.experts: dict[str, Mapping[str, float]]
        """Each one's terms, with the weights that a fit starts from."""
        if isinstance(settings, EnsembleSettings):
            self._build_experts(settings, backbone)
        elif settings.arch in NETWORKS:
            self.networks[settings.arch] = network = NETWORKS[settings.arch](
                settings, vocabulary, *filter(None, [backbone])
            )
            self.experts = {settings.arch: network.start_weights}
        else:
            raise InputError(
                "LAVIS's own models need the extra [lavis]: pip install '.[lavis]' in the package's clone"
            )
        self._networks = nn.ModuleDict(self.networks)
        self._settings = settings
        self.mix = FALLBACK if self.pretrained else self.start_mix()
        self.can_answer = self.answers_untrained
        """False while the only thing that could choose an answer is an untrained head."""

    def _build_experts(self, settings: EnsembleSettings, backbone: Backbone | None) -> None:
        self.experts = {name: terms for name, terms in _START_WEIGHTS.items() if name in settings.experts}
        if settings.experts != ["smolvlm"]:
            self.pretrained = Pretrained(settings, backbone or load_backbone(settings))
        for name in (name for name in self.experts if name not in (PROBE, verification.TERM)):
            own = settings.of_expert(name)
            shared = [self.pretrained.copy_to_tune()] if self.pretrained and own.backbone == "blip" else []
            self.networks[name] = NETWORKS[own.arch](own, self.vocabulary, *shared)

    @property
    def settings(self) -> ModelSettings:
        """With the weights that were found, and the way of reading that was chosen."""
        if not isinstance(self._settings, EnsembleSettings):
            return self.networks[self._settings.arch].settings
        pinned: dict[str, Any] = {"weights": self.pretrained.backbone.source} if self.pretrained else {}
        if isinstance(smolvlm := self.networks.get("smolvlm"), SmolVLM):
            pinned["smolvlm_weights"] = smolvlm.settings.weights
            pinned |= smolvlm.settings.model_dump(include=set(ReadingSettings.model_fields))
        return self._settings.changed(**pinned)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def has_decoder(self) -> bool:
        return bool(self.pretrained) or any(network.decoder_term for network in self.networks.values())

    @property
    def answers_untrained(self) -> bool:
        return self.has_decoder or any(network.answers_untrained for network in self.networks.values())

    @property
    def is_on_blip(self) -> bool:
        """Judged by the backbone, because a local copy of BLIP-VQA's weights may have any name."""
        return self._settings.backbone == "blip" and self._settings.arch != "lavis"

    @property
    def is_open(self) -> bool:
        return self.has_decoder and not self.vocabulary.closed

    @property
    def readers(self) -> dict[str, Network | Pretrained]:
        """What reads the questions under the present mix."""
        used = {name: network for name, network in self.networks.items() if self.has_vote(name)}
        return {PRETRAINED: self.pretrained, **used} if self.pretrained else {**used}

    @property
    def encoders(self) -> list[ImageEncoder]:
        return list(dict.fromkeys(reader.vision for reader in self.readers.values()))

    def has_vote(self, reader: str) -> bool:
        terms = self.networks[reader].start_weights if reader in self.networks else [reader]
        return any(map(self.mix.weights.get, terms))

    def experts_in(self, mix: Mix) -> list[str]:
        return [name for name, terms in self.experts.items() if any(map(mix.weights.get, terms))]

    def start_mix(self, experts: Sequence[str] | None = None) -> Mix:
        """The mix of these experts, by default all, before any fit."""
        chosen = self.experts if experts is None else experts
        weights = {term: weight for name in chosen for term, weight in self.experts[name].items()}
        if len(self.experts) > 1 or self.pretrained:
            # Something must write the open answers. With more weight, it would veto long training answers.
            if self.networks.keys().isdisjoint(chosen):
                weights = {PRETRAINED: 0.01, **weights}
            weights = {term: weight / sum(weights.values()) for term, weight in weights.items()}
        if self.is_open and self.vocabulary.answers:
            weights[OUTSIDE] = _START_OUTSIDE if PROBE in weights else 0.0
        return Mix(weights, 0.0 if self.is_open else CERTAIN)

    def trained_state(self) -> dict[str, Tensor]:
        """Everything that is not a frozen, pretrained weight."""
        numbers = {f"weights.{term}": weight for term, weight in self.mix.weights.items()}
        numbers |= {"calibration.bias": self.mix.bias, "calibration.slope": self.mix.slope}
        state = {name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()}
        state["taught"] = torch.tensor(self.taught)
        for part, fitted in ((PROBE, self.probe), ("domain", self.domain)):
            own = {f.name: getattr(fitted, f.name) for f in fields(fitted)} if fitted else {}
            state |= {f"{part}.{name}": tensor for name, tensor in own.items() if tensor is not None}
        for name, network in self.networks.items():
            state |= {f"{name}.{key}": tensor for key, tensor in network.trained_state().items()}
        return state

    def load_trained_state(
        self, tensors: Mapping[str, Tensor], origin: object, *, grow: bool = False
    ) -> None:
        """With `grow`, this model may have more answers: its heads keep their own start for those."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            part, _, key = name.partition(".")
            parts[part][key] = tensor
        for name, network in self.networks.items():
            own, given = network.trained_state(), parts[name]
            if grow:
                given = {**own, **{key: _grown(t, own.get(key, t)) for key, t in given.items()}}
            check_fit(own, given, origin)
            network.load_state_dict(given, strict=False)
        try:
            weights = {term: float(weight) for term, weight in sorted(parts["weights"].items())}
            self.mix = Mix(weights, float(parts["calibration"]["bias"]), float(parts["calibration"]["slope"]))
            self.taught = int(parts["taught"][""])
            self.probe = Probe(**parts[PROBE]) if parts[PROBE] else None
            self.domain = Domain(**parts["domain"]) if parts["domain"] else None
        except (KeyError, TypeError) as error:
            raise InputError(f"{origin} does not fit this model ({error}).") from error
        self.can_answer = True

    def train(self: AnyExperts, mode: bool = True) -> AnyExperts:
        super().train(mode)
        if self.pretrained:
            self.pretrained.eval()
        return self


def _grown(stored: Tensor, own: Tensor) -> Tensor:
    longer = stored.ndim and len(own) > len(stored) and own.shape[1:] == stored.shape[1:]
    return torch.cat([stored, own[len(stored) :].cpu()]) if longer else stored
