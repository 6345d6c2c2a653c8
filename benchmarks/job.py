"""This package's side of the benchmark."""

from pathlib import Path
from statistics import median

import torch
from measure import Job, Result, carry_out, rows_of, timed, timing

import lavis_hybridprompt as hp
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.backbones.images import ImageEncoder
from lavis_hybridprompt.config import ZOO, model_settings
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.linear import Linear, compute_dtype, uses_int8


def untrained(name: str, **settings: object) -> hp.Answerer:
    """What `load` gives for a name of the zoo, but on any weights."""
    return hp.Answerer(Ensemble(model_settings({"arch": ZOO[name], **settings}), Vocabulary.untrained()))


def answer(job: Job) -> Result:
    """`predict` and `ask`, which cache no features."""
    if job["model"] in ZOO:
        answerer = untrained(job["model"], **job["settings"])
    else:
        answerer = hp.load(job["model"], device="cpu", **job["settings"])
    asked_for = answerer.model.settings.precision
    dtype = torch.int8 if uses_int8(asked_for, "cpu") else compute_dtype(asked_for, "cpu")
    precision = str(dtype).removeprefix("torch.")
    terms = [term for term, weight in answerer.model.mix.weights.items() if weight]
    setting = precision if job["model"] in ZOO else f"{precision}; mixes {', '.join(terms)}"

    answerer.predict(rows_of(job, "warm_up"))
    results = {}
    for workload in job["workloads"]:
        rows = rows_of(job, workload)
        seconds, found = timed(answerer.predict, rows)
        answers = [row["answer"] for row in found]
        results[workload] = timing(seconds / len(rows), len(rows), answers, setting=setting)
        if workload == "one":
            asked = rows[: job["latency_questions"]]
            waits, best = zip(*(timed(answerer.ask, r["image"], r["question"]) for r in asked), strict=True)
            answers = [ranked[0].answer for ranked in best]
            results["latency"] = timing(median(waits), len(asked), answers, setting=setting)
    return {"timings": results, "threads": torch.get_num_threads()}


def train(job: Job) -> Result:
    """The seconds for each question are over all epochs."""
    workload, folder = job["workload"], Path(job["folder"])
    val = folder / "val.json" if job["only_steps"] else None
    seconds, metrics = timed(
        hp.train, folder / f"{workload}.json", job["output"], val=val, options=job["options"]
    )
    count = len(rows_of(job, workload))
    seconds = metrics["train_seconds"] if job["only_steps"] else seconds
    kept = ", ".join(metrics.get("kept", ())) or "nothing"
    setting = f"{metrics['steps']} steps; kept {kept}"
    return {
        "timings": {"training": timing(seconds / count, count, setting=setting)},
        "threads": torch.get_num_threads(),
    }


@torch.no_grad()
def encoders(job: Job) -> Result:
    """In GFLOP/s, each image encoder's rate and that of one large matrix product in its precision."""
    rates = {}
    for title, name in (("BLIP's ViT", "base"), ("SmolVLM's SigLIP", "smolvlm")):
        (encoder,) = untrained(name, weights=job["weights"][name]).model.encoders
        rates[title] = {"rate": _encoder_rate(encoder), "peak": _product_rate(encoder.patches.dtype)}
    return {"rates": rates, "threads": torch.get_num_threads()}


def _encoder_rate(encoder: ImageEncoder) -> float:
    """Counts only the blocks' matrix products."""
    tokens, width = encoder.positions.shape[-2:]
    weights = sum(
        layer.weight.shape[1] * layer.outputs
        for layer in encoder.stack.modules()
        if isinstance(layer, Linear)
    )
    work = 2 * tokens * weights + 4 * tokens**2 * width * len(encoder.stack.blocks)
    pixels = torch.randn(1, 3, encoder.preprocessing.size, encoder.preprocessing.size)
    return work / min(timed(encoder, pixels)[0] for _ in range(5)) / 1e9


def _product_rate(dtype: torch.dtype) -> float:
    x, weight = torch.randn(4096, 768).to(dtype), torch.randn(3072, 768).to(dtype)
    seconds = min(timed(torch.nn.functional.linear, x, weight)[0] for _ in range(10))
    return 2 * len(x) * weight.numel() / seconds / 1e9


TASKS = {"answer": answer, "train": train, "encoders": encoders}

if __name__ == "__main__":
    carry_out(TASKS)
