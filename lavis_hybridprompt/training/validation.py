"""Scoring held-out rows, and fitting the mix on them without flattering their score."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from lavis_hybridprompt.answering.batch import Batch
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.answering.mix import Answer, Mix
from lavis_hybridprompt.answering.pools import Pool
from lavis_hybridprompt.data.batching import distinct_images
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.metrics import choose_metric, score_answer
from lavis_hybridprompt.models.network import Network
from lavis_hybridprompt.training.job import Job
from lavis_hybridprompt.training.processes import from_main

_FOLDS = 5
_LEAST_GAIN = 0.01
"""In nats a question. An expert that adds less is not worth its time."""


@dataclass(frozen=True)
class Fit:
    mix: Mix
    kept: list[str]
    """The experts that help."""
    answers: list[Answer]
    """Each row's best, by a mix that was fitted without its image."""
    expected_accuracy: float
    """If answers were drawn by their shares. It is steadier than the accuracy, so it compares epochs."""


def held_out_loss(job: Job, network: Network, records: Sequence[Record]) -> float:
    def mean_loss(batch: Batch, places: list[int]) -> list[float]:
        losses = job.task.losses(network, batch, job.labels(records, places))
        return [float(sum(losses.values()))] * len(places)

    return fmean(job.collect(records, "Held-out loss", [network.vision], mean_loss))


def best_answers(job: Job, records: Sequence[Record]) -> list[Answer]:
    model = job.model

    def answer(batch: Batch, _: list[int]) -> list[Answer]:
        return [row[0] for row in model.ranked(job.task.pools(model, batch, job.candidates), model.mix)]

    return job.collect(records, "Answering", model.encoders, answer)


def fit_mix(job: Job, records: Sequence[Record], experts: Sequence[str], needed: Collection[str]) -> Fit:
    """Fit the weights of `experts` and the calibration. Any that is not `needed` may be dropped."""
    model = job.model
    model.mix = model.start_mix(experts)
    pools = job.collect(
        records, "Answering", model.encoders, lambda batch, _: job.task.pools(model, batch, None)
    )
    metric = choose_metric(records, job.run.metric)
    right = [
        [score_answer(record, answer, metric) for answer in pool.answers]
        for record, pool in zip(records, pools, strict=True)
    ]
    images = distinct_images(records)[1]
    return from_main(lambda: fit_pools(model, pools, right, images, experts, needed))


def fit_pools(
    model: Ensemble,
    pools: Sequence[Pool],
    right: Sequence[Sequence[float]],
    images: Sequence[int],
    experts: Sequence[str],
    needed: Collection[str],
) -> Fit:
    def fitted(chosen: Sequence[str], without_fold: int | None = None) -> tuple[Mix, float]:
        start = model.start_mix(chosen)
        rows = [i for i, pool in enumerate(pools) if pool.familiar and images[i] % _FOLDS != without_fold]
        return start.fitted([pools[i] for i in rows], [right[i] for i in rows]) if rows else (start, 0.0)

    kept = list(experts)
    mix, loss = fitted(kept)
    while len(kept) > 1:
        fewer = {
            name: fitted([other for other in kept if other != name]) for name in kept if name not in needed
        }
        weakest = min(fewer, key=lambda name: fewer[name][1], default=None)
        if weakest is None or fewer[weakest][1] - loss >= _LEAST_GAIN * len(pools):
            break
        kept.remove(weakest)
        mix, loss = fewer[weakest]

    by_fold = [model.ranked(pools, fitted(kept, fold)[0]) for fold in range(_FOLDS)]
    rankings = [by_fold[image % _FOLDS][row] for row, image in enumerate(images)]
    expected = []
    for ranking, pool, scores in zip(rankings, pools, right, strict=True):
        worth = dict(zip(pool.answers, scores, strict=True))
        total = sum(score for _, score in ranking) or 1.0
        expected.append(sum(score * worth[answer] for answer, score in ranking) / total)
    return Fit(mix, kept, [ranking[0] for ranking in rankings], 100 * fmean(expected))
