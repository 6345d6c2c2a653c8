"""Stock LAVIS and transformers, used as their own documentation shows."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.nn.checkpoint import Checkpoint

WEIGHTS = "Salesforce/blip-vqa-base"
# LAVIS's recipes use 64 and 16. Smaller batches are no slower on a CPU, and need far less memory.
ANSWERING_BATCH, TRAINING_BATCH = 5, 8


def _lavis() -> tuple[torch.nn.Module, Callable[[Sequence[Record]], dict]]:
    from lavis.processors.blip_processors import BlipImageEvalProcessor, BlipQuestionProcessor

    sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
    from stock_blip import stock_blip_vqa

    see, read = BlipImageEvalProcessor(image_size=384), BlipQuestionProcessor()

    def samples(rows: Sequence[Record]) -> dict:
        images = torch.stack([see(Image.open(row.image).convert("RGB")) for row in rows])
        return {"image": images, "text_input": [read(row.question) for row in rows]}

    return stock_blip_vqa(Checkpoint.find(WEIGHTS), with_vision=True), samples


def answering(name: str, precision: str, answers: list[str]) -> Callable[[Sequence[Record]], list[str]]:
    if name == "transformers":
        from transformers import BlipForQuestionAnswering, BlipProcessor

        processor = BlipProcessor.from_pretrained(WEIGHTS)
        model = BlipForQuestionAnswering.from_pretrained(Checkpoint.find(WEIGHTS).file.parent).eval()

        def batch(rows: Sequence[Record]) -> list[str]:
            images = [Image.open(row.image).convert("RGB") for row in rows]
            inputs = processor(images, [row.question for row in rows], padding=True, return_tensors="pt")
            return processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    else:
        model, samples = _lavis()
        model.eval()

        def batch(rows: Sequence[Record]) -> list[str]:
            return model.predict_answers(
                samples(rows), inference_method=name.removeprefix("lavis_"), answer_list=answers
            )

    # Parameters still require gradients, so autocast casts each weight once for the whole call.
    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16")
    def answer(rows: Sequence[Record]) -> list[str]:
        return [
            a
            for start in range(0, len(rows), ANSWERING_BATCH)
            for a in batch(rows[start : start + ANSWERING_BATCH])
        ]

    return answer


def training(rows: Sequence[Record], precision: str, save_as: Path) -> float:
    """Seconds a question of LAVIS's training step, after one that allocates the optimizer's state."""
    model, samples = _lavis()
    torch.save({"model": model.state_dict()}, save_as)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-5, weight_decay=0.05)
    for batch in (rows[:1], rows[1 : 1 + TRAINING_BATCH]):
        started, ones = time.perf_counter(), torch.ones(len(batch))
        labels = {"answer": [row.answers[0] for row in batch], "weight": ones, "n_answers": ones.long()}
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model(samples(batch) | labels)["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return (time.perf_counter() - started) / TRAINING_BATCH
