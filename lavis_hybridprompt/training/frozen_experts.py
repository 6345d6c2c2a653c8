"""What is fitted without an optimizer: the probe, and the model's domain."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.domain import Domain, text_key
from lavis_hybridprompt.answering.experts import PROBE
from lavis_hybridprompt.answering.pretrained import Pretrained, States, image_features
from lavis_hybridprompt.answering.probe import PRIOR_WEIGHT, Probe
from lavis_hybridprompt.backbones.images import POOLED
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.splits import take_shots
from lavis_hybridprompt.prompts.instructions import readable_part, without_instructions
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.processes import from_main

_PROBE_QUESTIONS = 8192
_PROBE_SCORES = 100_000_000  # questions times answers, which bounds the memory of its fit


def row_key(digest: str, question: str) -> int:
    return text_key(f"{digest} {question}")


class FrozenExperts:
    """Each row is read once, though the fit is repeated with the held-out rows."""

    def __init__(self, job: Job, pretrained: Pretrained) -> None:
        self._job, self._pretrained = job, pretrained
        self._earlier_probe, self._earlier_domain = job.model.probe, job.model.domain
        self._features: dict[Record, np.ndarray] = {}

    def fit(self, *parts: Sequence[Record]) -> None:
        """Each part is read in batches of its own, so that a resumed run rounds as an unbroken one does."""
        job, model = self._job, self._job.model
        rows = [row for part in parts for row in self._read(part)]
        if not rows:
            return
        features = torch.from_numpy(np.stack([self._features[row] for row in rows]))
        if self._earlier_domain or not job.recipe.checkpoint:  # else the checkpoint's own domain is unknown
            firsts = list({job.data.digests[row.image]: place for place, row in enumerate(rows)}.values())
            questions = [without_instructions(row.question) for row in rows]
            model.domain = Domain.fit(features[firsts, -POOLED:], questions, self._earlier_domain)
        if PROBE in model.experts and model.vocabulary.answers:
            model.probe = from_main(lambda: self._fit_probe(rows, features))

    def _read(self, records: Sequence[Record]) -> list[Record]:
        job, pretrained = self._job, self._pretrained
        most = min(_PROBE_QUESTIONS, _PROBE_SCORES // max(1, len(job.model.vocabulary.answers)))
        rows = take_shots(records, min(len(records), most), job.run.seed)
        rows = [row for row in rows if readable_part(row.question, pretrained.can_read)]

        def features(batch: Batch, _: list[int]) -> np.ndarray:
            """As an array, of which a row is sent to the other processes without its whole batch."""
            texts = [str(readable_part(text, pretrained.can_read)) for text in batch.texts]
            questions = batch.seen_by(pretrained.vision, job.device, texts)
            has_probe = PROBE in job.model.experts
            return (
                (States(pretrained, questions).features if has_probe else image_features(questions))
                .cpu()
                .numpy()
            )

        unread = [row for row in rows if row not in self._features]
        found = job.collect(unread, "Fitting the probe", [pretrained.vision], features)
        self._features.update(zip(unread, found, strict=True))
        return rows

    def _fit_probe(self, rows: Sequence[Record], features: torch.Tensor) -> Probe:
        job, vocabulary = self._job, self._job.model.vocabulary
        keys = torch.tensor([row_key(job.data.digests[row.image], row.question) for row in rows])
        scores = vocabulary.soft_scores(job.labels(rows, range(len(rows))))
        if old := self._earlier_probe:  # it recalls the rows that are not at hand
            recalled = ~torch.isin(old.keys, keys)
            # Where a landmark's answer was not stored, the old probe's own answer stands for it.
            guesses = PRIOR_WEIGHT * self._prior(old.landmarks, vocabulary.answers) + old.corrections(
                old.landmarks, scores.shape[1]
            )
            labels = torch.where(old.labels < 0, guesses.argmax(1), old.labels)[recalled]
            # Nor had an earlier format's the image's features. At their mean, they count for nothing.
            landmarks = features.mean(0).repeat(len(labels), 1, 1)
            landmarks[:, : old.landmarks.shape[1]] = old.landmarks[recalled]
            features, keys = torch.cat([features, landmarks]), torch.cat([keys, old.keys[recalled]])
            scores = torch.cat([scores, F.one_hot(labels, scores.shape[1])])
        # An answer that only held-out rows give counts as outside for now.
        prior = self._prior(features, vocabulary.answers[: job.model.taught], with_other=job.model.is_open)
        scores = F.pad(scores[:, : job.model.taught], (0, int(job.model.is_open)))
        return Probe.fit(features, keys, prior, scores)

    @torch.no_grad()
    def _prior(
        self, features: torch.Tensor, answers: Sequence[str], *, with_other: bool = False
    ) -> torch.Tensor:
        return self._pretrained.first_tokens(
            features.to(self._job.device), answers, with_other=with_other
        ).cpu()
