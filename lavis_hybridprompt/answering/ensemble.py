"""A model as users meet it: which experts answer a question, and how their candidates are ranked."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lavis_hybridprompt.answering import verification
from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.experts import PRETRAINED, PROBE, Experts
from lavis_hybridprompt.answering.mix import CERTAIN, Answer, Mix
from lavis_hybridprompt.answering.pools import LIST_POOL, OUTSIDE, Panel, Pool, written
from lavis_hybridprompt.answering.pretrained import Pretrained, States, image_features
from lavis_hybridprompt.answering.probe import PRIOR_WEIGHT, Probe
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import HeadScores, Questions, Scores
from lavis_hybridprompt.prompts.instructions import readable_part, without_instructions

logger = logging.getLogger(__name__)


class Ensemble(Experts):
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
        mixed = iter(mix.rank([pool for pool in pools if pool.familiar]))
        fallbacks = iter(plain.rank(unfamiliar))
        return [next(mixed if pool.familiar else fallbacks) for pool in pools]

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
            mixed = any(map(self.has_vote, names)) and (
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


@lru_cache(maxsize=1)
def _warn_of_shortening() -> None:
    logger.warning("A text is too long for this model, which reads only its sentences that end in '?'.")
