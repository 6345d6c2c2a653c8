"""One contestant in one process. Prints its seconds a question and its peak memory as JSON."""

import json
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import torch
from report import OURS

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record

Answering = Callable[[Sequence[Record]], object]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def answer(folder: Path, name: str, precision: str) -> dict[str, float]:
    if name in OURS:
        from lavis_hybridprompt import load

        answerer = load(None if name == "zoo" else folder / name, device="cpu", precision=precision)
        many: Answering = answerer.answer_all
        single: Answering = lambda rows: answerer.ask(rows[0].image, rows[0].question)  # noqa: E731
        limit = None
    else:
        import peers

        many = single = peers.answering(name, precision, json.loads((folder / "answers.json").read_text()))
        limit = 5 if name == "lavis_rank" else 10  # they encode the image again for every question
    warm_up, five, one = (read_records(folder / f"{part}.json") for part in ("warm_up", "five", "one"))
    many(warm_up[: 1 if limit else None])
    return {
        "five": seconds(lambda: many(five[:limit])) / len(five[:limit]),
        "one": seconds(lambda: many(one[:limit])) / len(one[:limit]),
        "latency": median(seconds(lambda row=row: single([row])) for row in one[: 3 if limit else 7]),
    }


def train(folder: Path, name: str, precision: str) -> dict[str, float]:
    if name == "lavis":
        import peers

        return {
            "seconds": peers.training(read_records(folder / "train.json"), precision, folder / "blip_vqa.pth")
        }
    import lavis_hybridprompt

    # One epoch, so that every question pays its full share of feature extraction.
    options = ["run.max_epoch=1", "run.device=cpu", "datasets.coco_vqa.calibration_share=0"]
    if name == "template":
        options += ["model.tune=adapters"]
    if name == "all_weights":
        options += [
            "model.tune=all",
            "model.train_vision=true",
            "model.negative_templates=4",
            "model.dropout=0.1",
        ]
    data, val, answers = (folder / f"{part}.json" for part in ("train", "val", "answers"))
    metrics = lavis_hybridprompt.train(data, folder / name, val=val, answers=answers, options=options)
    return {"seconds": metrics["train_seconds"] / len(read_records(data))}


def peak(folder: Path, name: str, precision: str) -> dict[str, float]:
    """The machine's best rate of matrix products, and the rate of our ViT, in GFLOP/s."""
    from lavis_hybridprompt import load

    vision = load(device="cpu").model.vision
    tokens, width = vision.positions.shape[1:]
    layer, blocks = vision.stack.blocks[0].expand, len(vision.stack.blocks)
    x, pixels = torch.randn(4096, width).to(layer.dtype), torch.randn(1, 3, *[vision.preprocessing.size] * 2)
    weight = layer.weight.to(x.dtype)
    with torch.no_grad():
        product = min(seconds(lambda: torch.nn.functional.linear(x, weight)) for _ in range(20))
        image = min(seconds(lambda: vision(pixels)) for _ in range(6))
    work = blocks * tokens * (24 * width**2 + 4 * tokens * width)
    return {"peak": 2 * len(x) * layer.weight.numel() / product / 1e9, "vit": work / image / 1e9}


if __name__ == "__main__":
    result = {"answer": answer, "train": train, "peak": peak}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )
    print(json.dumps({**result, "memory": gigabytes, "threads": torch.get_num_threads()}))
