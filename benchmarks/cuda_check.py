"""Check an accelerator against the CPU on random full-size BLIP and SmolVLM, and time it beside transformers.

It needs benchmarks/peers.txt, and no downloads. `--device cpu --layers 1 --images 2` checks the script.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from measure import Row, timed
from PIL import Image
from random_models import ANSWERS, Peer, random_blip, random_smolvlm, write_rows

import lavis_hybridprompt as hp
from lavis_hybridprompt.answering.batch import Batch, Picture
from lavis_hybridprompt.answering.ensemble import Ensemble
from lavis_hybridprompt.config import ZOO, model_settings
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.models.batch import Label
from lavis_hybridprompt.models.vocabulary import Vocabulary
from lavis_hybridprompt.nn.device import choose_device
from lavis_hybridprompt.reports.tables import markdown_table

MODELS = {"base": random_blip, "smolvlm": random_smolvlm}
TOLERANCE = 1e-3
ANSWER_TOKENS = 2
"""Random weights never end an answer, so both sides stop at a typical length, and then score the end."""
PEER_BATCHES = (16, 64, 256)
EPOCHS, TRAINING_BATCH = 3, 16


def build(arch: str, weights: Path, device: torch.device, precision: str, *, closed: bool) -> Ensemble:
    torch.manual_seed(0)
    settings = model_settings({"arch": arch, "weights": str(weights), "precision": precision})
    vocabulary = replace(Vocabulary.untrained(ANSWERS), closed=True) if closed else Vocabulary.untrained()
    model = Ensemble(settings, vocabulary).to(device).eval()
    for network in () if closed else model.networks.values():
        network.backbone.tokenizer.longest_answer = ANSWER_TOKENS
    return model


def outputs(model: Ensemble, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
    def batch() -> Batch:
        pictures = {row["image"]: Picture(row["image"]) for row in rows}
        return Batch.of([pictures[row["image"]] for row in rows], texts)

    texts, (network,) = [row["question"] for row in rows], model.networks.values()
    scores = [[score for _, score in sorted(ranking)] for ranking in model.rank(batch(), len(ANSWERS))]
    questions = batch().seen_by(network.train().vision, model.device, texts)
    labels = [Label({"yes": 1.0}, "judge", frozenset({"judge"}), seed) for seed in range(len(texts))]
    losses = torch.stack(list(network.losses(questions, labels).values()))
    losses.sum().backward()
    found = {
        "features": questions.visuals[0].features,
        "scores": torch.tensor(scores),
        "losses": losses,
        "gradients": torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None]),
    }
    return {name: tensor.detach().float().cpu() for name, tensor in found.items()}


def largest_difference(name: str, weights: Path, device: torch.device, rows: Sequence[Row]) -> float:
    """Of float32 from the CPU's. That of bfloat16 is only printed."""
    arch = "hybrid_prompt" if name == "base" else name  # the paper's losses are checked too
    expected = outputs(build(arch, weights, torch.device("cpu"), "float32", closed=True), rows)
    for precision in ("bfloat16", "float32"):
        found = outputs(build(arch, weights, device, precision, closed=True), rows)
        errors = {key: float((found[key] - value).norm() / value.norm()) for key, value in expected.items()}
        print(
            f"{arch} in {precision}, from the CPU:", *(f"{k} {e:.1e}" for k, e in errors.items()), flush=True
        )
    return float(torch.tensor(list(errors.values())).max())


class PeerOnDevice:
    """In bfloat16. Threads decode its images, which are then resized on the device."""

    def __init__(self, peer: Peer, device: torch.device) -> None:
        self._peer, self._device, self._threads = peer, device, ThreadPoolExecutor()
        self._model = peer.model.to(device, torch.bfloat16)

    def _inputs(self, rows: Sequence[Row], ending: int = 0) -> dict[str, Any]:
        images = list(self._threads.map(lambda row: [Image.open(row["image"]).convert("RGB")], rows))
        pixels = self._peer.processor(images, return_tensors="pt", device=self._device)["pixel_values"]
        prompts = [torch.tensor(self._peer.prompt(row["question"]) + [5] * ending) for row in rows]
        ids = torch.nn.utils.rnn.pad_sequence(prompts, True, padding_side="left").to(self._device)
        return {"input_ids": ids, "attention_mask": (ids > 0).long(), "pixel_values": pixels.bfloat16()}

    @torch.inference_mode()
    def answer(self, rows: Sequence[Row], size: int) -> None:
        for start in range(0, len(rows), size):
            inputs = self._inputs(rows[start : start + size])
            self._model.generate(**inputs, max_new_tokens=ANSWER_TOKENS + 1).tolist()

    def trainer(self) -> Callable[[Sequence[Row]], None]:
        """It takes one epoch's steps, with adapters of our rank on the same layers."""
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(self._model, LoraConfig(r=8, target_modules=r".*text_model.*_proj")).train()
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 4e-4, fused=True)

        def epoch(rows: Sequence[Row]) -> None:
            for start in range(0, len(rows), TRAINING_BATCH):
                inputs = self._inputs(rows[start : start + TRAINING_BATCH], ANSWER_TOKENS + 1)
                logits = model(**inputs, logits_to_keep=ANSWER_TOKENS + 2, use_cache=False).logits[:, :-1]
                loss = torch.nn.functional.cross_entropy(
                    logits.float().mT, inputs["input_ids"][:, -logits.shape[1] :]
                )
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            loss.item()

        return epoch


def seconds_each(work: Callable[[Sequence[Row]], object], rows: Sequence[Row]) -> float:
    """The better of two passes. Each ends by reading its result on the host, which waits for the device."""
    return min(timed(work, rows)[0] for _ in range(2)) / len(rows)


def latency(work: Callable[[Row], object], rows: Sequence[Row]) -> float:
    return median(timed(work, row)[0] for row in rows[:20])


def answering(ours: hp.Answerer, peer: PeerOnDevice, sets: dict[str, list[Row]]) -> dict[str, list[float]]:
    times = {
        title: [
            seconds_each(ours.predict, rows),
            min(seconds_each(partial(peer.answer, size=size), rows) for size in PEER_BATCHES),
        ]
        for title, rows in sets.items()
    }
    rows = sets["one question an image"]
    times["latency"] = [
        latency(lambda row: ours.ask(row["image"], row["question"]), rows),
        latency(lambda row: peer.answer([row], 1), rows),
    ]
    return times


def training(weights: Path, device: torch.device, peer: PeerOnDevice, rows: list[Row]) -> list[float]:
    """peft keeps nothing between epochs, so its time is that of one, multiplied."""
    options = ["model.arch=smolvlm", f"model.weights={weights}", "model.tiles=1", f"run.device={device}"]
    options += [f"run.max_epoch={EPOCHS}", f"run.batch_size_train={TRAINING_BATCH}"]
    options += [f"datasets.coco_vqa.{option}" for option in ("calibration_share=0", "closed_answers=true")]
    val = write_rows(weights / "val", 1, 5)
    metrics = hp.train(rows, weights / "run", val=val, options=options)
    return [metrics["train_seconds"] / len(rows), EPOCHS * seconds_each(peer.trainer(), rows)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--layers", type=int, help="fewer than the released models have")
    args = parser.parse_args()
    try:
        device = choose_device(args.device)
    except InputError as error:
        raise SystemExit(error) from None
    torch.manual_seed(0)
    failed, table = [], []
    for name in args.models:
        with tempfile.TemporaryDirectory() as temporary:
            folder, os.environ["XDG_CACHE_HOME"] = Path(temporary), temporary  # an empty feature cache
            peer = PeerOnDevice(MODELS[name](folder, args.layers), device)
            five, one = (write_rows(folder / str(each), args.images, each) for each in (5, 1))
            if not largest_difference(name, folder, device, five[:10]) <= TOLERANCE:  # NaN fails too
                failed.append(name)
            ours = hp.Answerer(build(ZOO[name], folder, device, "auto", closed=False))
            times = answering(ours, peer, {"five questions an image": five, "one question an image": one})
            if name == "smolvlm":
                times["adapters, three epochs"] = training(folder, device, peer, five)
        for title, (own, theirs) in times.items():
            table.append(
                [f"{name}, {title}", f"{1e3 * own:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / own:.1f}x"]
            )
    print(markdown_table(["Workload", "Ours, ms a question", "transformers", "Ratio"], table))
    if failed:
        raise SystemExit(
            f"{device} differs from the CPU by more than {TOLERANCE} for {' and '.join(failed)}."
        )


if __name__ == "__main__":
    main()
