"""A model as users meet it: one or several experts, and the mix of their scores.

The papers' models are ensembles of one network, whose decoder and heads are the terms.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lavis_hybridprompt.answering import verification
from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.domain import Domain
from lavis_hybridprompt.answering.mix import CERTAIN, OUTSIDE, Answer, Mix
from lavis_hybridprompt.answering.pools import LIST_POOL, Panel, Pool, written
from lavis_hybridprompt.answering.pretrained import Pretrained, States, image_features
from lavis_hybridprompt.answering.probe import PRIOR_WEIGHT, Probe
from lavis_hybridprompt.backbones import load_backbone
from lavis_hybridprompt.backbones.base import Backbone
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.config import EnsembleSettings, ModelSettings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import HeadScores, Questions, Scores
from lavis_hybridprompt.models.blip_vqa import BlipVQA
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.models.smolvlm import SmolVLM
from lavis_hybridprompt.models.tcf import TCF
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.checkpoint import check_fit
from lavis_hybridprompt.prompts.instructions import readable_part, without_instructions

logger = logging.getLogger(__name__)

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
    "blip": {"blip": 0.4},
    "hybrid_prompt": {"decoder": 0.4, "amc": 0.1},
    "smolvlm": {"smolvlm": 0.25},
    PROBE: {PROBE: 0.3},
    verification.TERM: {verification.TERM: 0.2},
}
_START_OUTSIDE = 0.5


class Ensemble(nn.Module):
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
        """With the weights that were found, and the tiles that were chosen."""
        if not isinstance(self._settings, EnsembleSettings):
            return self.networks[self._settings.arch].settings
        pinned: dict[str, Any] = {"weights": self.pretrained.backbone.source} if self.pretrained else {}
        if isinstance(smolvlm := self.networks.get("smolvlm"), SmolVLM):
            pinned |= {"smolvlm_weights": smolvlm.settings.weights, "tiles": smolvlm.settings.tiles}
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
        used = {
            name: n for name, n in self.networks.items() if any(map(self.mix.weights.get, n.start_weights))
        }
        return {PRETRAINED: self.pretrained, **used} if self.pretrained else {**used}

    @property
    def encoders(self) -> list[ImageEncoder]:
        return list(dict.fromkeys(reader.vision for reader in self.readers.values()))

    def experts_in(self, mix: Mix) -> list[str]:
        return [name for name, terms in self.experts.items() if any(map(mix.weights.get, terms))]

    def start_mix(self, experts: Sequence[str] | None = None) -> Mix:
        """The mix of these experts, by default all, before any fit."""
        chosen = self.experts if experts is None else experts
        weights = {term: weight for name in chosen for term, weight in self.experts[name].items()}
        if len(self.experts) > 1 or self.pretrained:
            if self.networks.keys().isdisjoint(chosen):  # something must write the open answers
                weights = {PRETRAINED: 0.1, **weights}
            weights = {term: weight / sum(weights.values()) for term, weight in weights.items()}
        if self.is_open and self.vocabulary.answers:
            weights[OUTSIDE] = _START_OUTSIDE if PROBE in weights else 0.0
        return Mix(weights, 0.0 if self.is_open else CERTAIN)

    # Answering

    def rank(
        self, batch: Batch, top_k: int = 1, candidates: tuple[str, ...] | None = None
    ) -> list[list[Answer]]:
        """The best answers with their scores: of a question's choices, `candidates`, or else the model's."""
        return [row[:top_k] for row in self.ranked(self.pools(batch, top_k, candidates), self.mix)]

    def best(self, batch: Batch, candidates: tuple[str, ...] | None = None) -> list[str]:
        """The first of `rank`, found sooner since it needs no score."""
        pools = self.pools(batch, 1, candidates, only_best=True)
        return [row[0].answer for row in self.ranked(pools, self.mix)]

    @staticmethod
    def ranked(pools: Sequence[Pool], mix: Mix) -> list[list[Answer]]:
        unfamiliar = [pool for pool in pools if not pool.familiar]
        alone = {term: 1.0 for pool in unfamiliar for term in pool.decoders}
        plain = Mix(alone, 0.0 if any(pool.kind == "open" for pool in unfamiliar) else CERTAIN)
        fallbacks = iter(plain.rank(unfamiliar) if unfamiliar else ())
        return [
            row if pool.familiar else next(fallbacks)
            for pool, row in zip(pools, mix.rank(pools), strict=True)
        ]

    @torch.no_grad()
    def pools(
        self,
        batch: Batch,
        wanted: int = 1,
        candidates: tuple[str, ...] | None = None,
        *,
        only_best: bool = False,
    ) -> list[Pool]:
        """Each question's candidates and their scores. Questions for the same experts are read together."""
        parts = [self.readable(text) for text in batch.texts]
        groups = defaultdict(list)
        for row, familiar in enumerate(self._familiar(batch)):
            names, choices = tuple(parts[row]), batch.choices[row] if batch.choices else ()
            mixed = self._has_vote(names) and (
                familiar or not self._can_fall_back(names, choices or candidates)
            )
            groups[mixed, names if mixed else names[:1], bool(choices)].append(row)
        pools: dict[int, Pool] = {}
        for (familiar, names, _), rows in groups.items():
            texts = {name: [parts[row][name] for row in rows] for name in names}
            mix = self.mix if familiar else Mix({self._decoder_terms[names[0]]: 1.0})
            found = self._group_pools(batch.select(rows), texts, mix, wanted, candidates, only_best)
            for row, pool in zip(rows, found, strict=True):
                pool.familiar, pools[row] = familiar, pool
        return [pools[row] for row in range(len(parts))]

    def readable(self, text: str) -> dict[str, str]:
        """What each reader takes of a question. One that can take nothing abstains."""
        taken: dict[str, str] = {}
        for readers in (self.readers, self.networks):  # a network outside the mix is the last resort
            parts = {} if taken else {name: readable_part(text, r.can_read) for name, r in readers.items()}
            taken |= {name: part for name, part in parts.items() if part is not None}
        if not taken:
            raise InputError(
                f"This model cannot read the question '{text:.60}': it is in an unknown script, or too long "
                f"(model.max_question_tokens is {self._settings.max_question_tokens})."
            )
        if without_instructions(text) not in taken.values():
            _warn_of_shortening()
        return taken

    @property
    def _decoder_terms(self) -> dict[str, str]:
        tuned = {
            name: network.decoder_term for name, network in self.networks.items() if network.decoder_term
        }
        return {PRETRAINED: PRETRAINED, **tuned}

    def _has_vote(self, names: Sequence[str]) -> bool:
        """Whether any of these readers has a weight in the mix."""
        weighted = (self.networks[n].start_weights if n in self.networks else [n] for n in names)
        return any(self.mix.weights.get(term) for terms in weighted for term in terms)

    def _can_fall_back(self, names: Sequence[str], allowed: tuple[str, ...] | None) -> bool:
        if not (self.pretrained and PRETRAINED in names):
            return False
        return not allowed or not written(allowed, self.pretrained.backbone.tokenizer).unwritable

    def _familiar(self, batch: Batch) -> list[bool]:
        if not (self.domain and self.pretrained):
            return [True] * len(batch.texts)
        images = image_features(batch.seen_by(self.pretrained.vision, self.device, batch.texts)).cpu()
        return self.domain.holds(images, list(map(without_instructions, batch.texts)))

    def _group_pools(
        self,
        batch: Batch,
        texts: Mapping[str, Sequence[str]],
        mix: Mix,
        wanted: int,
        candidates: tuple[str, ...] | None,
        only_best: bool,
    ) -> list[Pool]:
        readers = {**self.readers, **self.networks}
        questions = {name: batch.seen_by(readers[name].vision, self.device, texts[name]) for name in texts}
        voting = {name: term for name, term in self._decoder_terms.items() if mix.weights.get(term)}
        abstaining = [term for name, term in voting.items() if name not in texts]
        known = self.vocabulary.answers[: self.taught] if self.is_open else self.vocabulary.answers
        panel = Panel(self._terms(questions, mix), mix.weights, len(batch.texts), known, abstaining)

        verifies = bool(mix.weights.get(verification.TERM)) and PRETRAINED in questions
        checked = getattr(self._settings, "verified_answers", 0) if verifies else 0
        depth = max(wanted, checked, 1 if only_best else LIST_POOL)
        if batch.choices and batch.choices[0]:
            pools = panel.given(batch.choices)
        elif candidates is not None and (self.is_open or candidates != known):
            pools = panel.listed(candidates, depth, "given")
        elif self.is_open:
            pools = panel.open(wanted, only_best=only_best)
        else:
            pools = panel.listed(known, depth, "own list")
        if verifies and self.pretrained:
            verification.verify(self.pretrained, questions[PRETRAINED], pools, mix.weights, checked)
        return pools

    def _terms(self, questions: Mapping[str, Questions], mix: Mix) -> dict[str, Scores]:
        terms: dict[str, Scores] = {}
        for name, own in questions.items():
            if name != PRETRAINED:
                terms |= self.networks[name].scores(own)
            elif self.pretrained and (mix.weights.get(PRETRAINED) or mix.weights.get(PROBE)):
                states = States(self.pretrained, own)
                terms[PRETRAINED] = states.scores
                if self.probe and mix.weights.get(PROBE):
                    terms[PROBE] = self._probe_scores(self.pretrained, self.probe, states.features)
        count = len(next(iter(questions.values())).texts)
        terms[OUTSIDE] = lambda answers: np.tile(self.is_outside(answers), (count, 1))
        return terms

    def _probe_scores(self, pretrained: Pretrained, probe: Probe, features: Tensor) -> HeadScores:
        corrections = self.vocabulary.head_scores(
            probe.corrections(features.cpu(), len(self.vocabulary.answers))
        )

        def scores(answers: tuple[str, ...]) -> np.ndarray:
            prior = pretrained.first_tokens(features, answers).cpu().numpy()
            return PRIOR_WEIGHT * prior + corrections(answers) * (1 - self.is_outside(answers))

        return scores

    def is_outside(self, answers: Sequence[str]) -> np.ndarray:
        places = map(self.vocabulary.place, answers)
        return np.array([place is None or place >= self.taught for place in places], dtype=float)

    def check_can_answer(self) -> None:
        if not self.can_answer:
            raise InputError(
                f"This {self._settings.arch} model has no trained answer head, so its answers would mean "
                "nothing. Train it, or load a trained model folder as its checkpoint."
            )

    # What is stored

    def trained_state(self) -> dict[str, Tensor]:
        """Everything that is not a frozen, pretrained weight."""
        numbers = {f"weights.{term}": weight for term, weight in self.mix.weights.items()}
        numbers |= {"calibration.bias": self.mix.bias, "calibration.slope": self.mix.slope}
        state = {name: torch.tensor(value, dtype=torch.float64) for name, value in numbers.items()}
        state["taught"] = torch.tensor(self.taught)
        for part, fitted in ((PROBE, self.probe), ("domain", self.domain)):
            state |= {f"{part}.{f.name}": getattr(fitted, f.name) for f in fields(fitted)} if fitted else {}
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

    def train(self, mode: bool = True) -> "Ensemble":
        super().train(mode)
        if self.pretrained:
            self.pretrained.eval()
        return self


def _grown(stored: Tensor, own: Tensor) -> Tensor:
    longer = stored.ndim and len(own) > len(stored) and own.shape[1:] == stored.shape[1:]
    return torch.cat([stored, own[len(stored) :].cpu()]) if longer else stored


@lru_cache(maxsize=1)
def _warn_of_shortening() -> None:
    logger.warning("A text is too long for this model, which reads only its sentences that end in '?'.")
