"""What the trainer does with one batch. Under LAVIS, the runner hands it the registered task's steps."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.answering.pools import Pool
from lavis_hybridprompt.config import AdversarialSettings
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.metrics import score
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.prompts.instructions import readable_part


class Task:
    def start(self, model: Ensemble) -> None:
        """Hear of the model that the run has built."""

    def losses(
        self,
        network: Network,
        batch: Batch,
        labels: Sequence[Label],
        progress: float = 1.0,
        adversarial: AdversarialSettings | None = None,
    ) -> dict[str, Tensor]:
        """Means over the batch. A question that the network cannot read counts as 0."""
        parts = {row: readable_part(text, network.can_read) for row, text in enumerate(batch.texts)}
        texts = {row: part for row, part in parts.items() if part is not None}
        share, texts = len(texts) / len(parts), texts or {0: "?"}  # the other processes expect a pass
        questions = batch.select(list(texts)).seen_by(network.vision, network.device, list(texts.values()))
        losses = network.losses(questions, [labels[row] for row in texts], progress, adversarial)
        return {name: share * loss for name, loss in losses.items()}

    def pools(self, model: Ensemble, batch: Batch, candidates: tuple[str, ...] | None) -> list[Pool]:
        return model.pools(batch, candidates=candidates)

    def report(
        self, model: Ensemble, records: Sequence[Record], answers: Sequence[str], metric: str | None
    ) -> dict[str, Any]:
        return score(records, answers, metric, on_blip=model.is_on_blip).report
