"""The peers, each used as its own documentation shows, and the search for its fastest setting.

All but LAVIS run in an environment without this package. Each imports its libraries only when it is built.
"""

import gc
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

from llama_server import LlamaServer, write_gguf
from measure import Job, Result, Row, carry_out, peak_gb, rows_of, timed, timing

INSTRUCTION = "\nGive a very brief answer."
LONGEST_ANSWER = 32
PRECISIONS = ("bfloat16", "float32")


def _images(rows: Sequence[Row]) -> list[Any]:
    from PIL import Image

    return [Image.open(row["image"]).convert("RGB") for row in rows]


class Peer:
    choices: ClassVar[Mapping[str, Sequence[str]]] = {"precision": PRECISIONS}
    """Its settings, and the values to try."""
    libraries: ClassVar[Sequence[str]] = ["transformers"]

    def __call__(self, rows: Sequence[Row]) -> list[str]:
        """Work through one batch, from the image files on."""
        raise NotImplementedError

    def facts(self) -> Result:
        import torch

        versions = [f"{name} {version(name)}" for name in (*self.libraries, "torch")]
        return {"threads": torch.get_num_threads(), "build": ", ".join(versions)}

    def close(self) -> None:
        vars(self).clear()
        gc.collect()


class SmolVLM(Peer):
    choices: ClassVar = {"precision": PRECISIONS, "attention": ("sdpa", "eager")}

    def __init__(self, job: Job, precision: str, attention: str) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self.model = AutoModelForImageTextToText.from_pretrained(
            job["weights"], dtype=precision, attn_implementation=attention
        )
        size = {"longest_edge": job["tiles"] * self.model.config.vision_config.image_size}
        self.processor = AutoProcessor.from_pretrained(job["weights"], size=size)
        self.tokenizer = self.processor.tokenizer
        self.tokenizer.padding_side = "left"

    def inputs(self, rows: Sequence[Row], endings: Sequence[str]) -> Any:
        texts = []
        for row, ending in zip(rows, endings, strict=True):
            content = [{"type": "image"}, {"type": "text", "text": row["question"] + INSTRUCTION}]
            chat = [{"role": "user", "content": content}]
            texts.append(self.processor.apply_chat_template(chat, add_generation_prompt=True) + ending)
        images = [[image] for image in _images(rows)]
        return self.processor(text=texts, images=images, padding=True, return_tensors="pt").to(
            self.model.dtype
        )

    def __call__(self, rows: Sequence[Row]) -> list[str]:
        import torch

        inputs = self.inputs(rows, [""] * len(rows))
        with torch.inference_mode():
            written = self.model.generate(**inputs, max_new_tokens=LONGEST_ANSWER, do_sample=False)
        return self.tokenizer.batch_decode(
            written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )


class SmolVLMLora(SmolVLM):
    """A batch is one optimizer step, with adapters of our rank on the same layers."""

    libraries: ClassVar = ["peft", "transformers"]

    def __init__(self, job: Job, precision: str, attention: str) -> None:
        import torch
        from peft import LoraConfig, get_peft_model

        super().__init__(job, precision, attention)
        adapters = LoraConfig(r=8, lora_alpha=8, target_modules=r".*text_model.*_proj")
        self.model = get_peft_model(self.model, adapters).train()
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, lr=4e-4, fused=True)

    def __call__(self, rows: Sequence[Row]) -> list[str]:
        import torch

        endings = [f" {row['answer']}<end_of_utterance>" for row in rows]
        inputs = self.inputs(rows, endings)
        lengths = torch.tensor(list(map(len, self.tokenizer(endings, add_special_tokens=False)["input_ids"])))
        longest = int(lengths.max())
        # Only the answers' tokens need logits.
        logits = self.model(**inputs, logits_to_keep=longest + 1, use_cache=False).logits[:, :-1]
        in_answer = torch.arange(longest) >= longest - lengths[:, None]
        labels = inputs["input_ids"][:, -longest:]
        torch.nn.functional.cross_entropy(logits[in_answer].float(), labels[in_answer]).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return []


class Blip(Peer):
    """transformers has only eager attention for it."""

    def __init__(self, job: Job, precision: str) -> None:
        from transformers import BlipForQuestionAnswering, BlipProcessor

        self.model = BlipForQuestionAnswering.from_pretrained(job["weights"], dtype=precision)
        self.processor = BlipProcessor.from_pretrained(job["weights"])

    def __call__(self, rows: Sequence[Row]) -> list[str]:
        import torch

        questions = [row["question"] for row in rows]
        inputs = self.processor(_images(rows), questions, padding=True, return_tensors="pt")
        with torch.inference_mode():
            written = self.model.generate(**inputs.to(self.model.dtype), max_new_tokens=LONGEST_ANSWER)
        return self.processor.batch_decode(written, skip_special_tokens=True)


class LavisBlip(Peer):
    """Greedy `generate`, which is faster than its default of ranking a list."""

    libraries: ClassVar = ["salesforce-lavis", "transformers"]

    def __init__(self, job: Job, precision: str) -> None:
        import torch
        from lavis.processors.blip_processors import BlipImageEvalProcessor, BlipQuestionProcessor

        from lavis_hybridprompt.nn.checkpoint import Checkpoint

        sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
        from stock_blip import stock_blip_vqa

        checkpoint, self.dtype = Checkpoint.find(job["weights"]), getattr(torch, precision)
        self.model = stock_blip_vqa(checkpoint, with_vision=True).to(self.dtype).eval()
        self.see = BlipImageEvalProcessor(image_size=checkpoint.config["vision_config"]["image_size"])
        self.read = BlipQuestionProcessor()

    def __call__(self, rows: Sequence[Row]) -> list[str]:
        import torch

        samples = {
            "image": torch.stack(list(map(self.see, _images(rows)))).to(self.dtype),
            "text_input": [self.read(row["question"]) for row in rows],
        }
        with torch.inference_mode():
            return self.model.predict_answers(samples, inference_method="generate", num_beams=1)


class LlamaCpp(Peer):
    """It keeps the last prompt, so it reads an image once for several questions in a row."""

    choices: ClassVar = {"precision": ("q8_0", "bf16", "f16"), "flash attention": ("on", "off")}

    def __init__(self, job: Job, **setting: str) -> None:
        self._threads = job["threads"]
        files = Path(job["folder"], setting["precision"])
        self.server = LlamaServer(job["server"], files, self._threads, setting["flash attention"])

    def __call__(self, rows: Sequence[Row]) -> list[str]:
        return [self.server.ask(Path(r["image"]), r["question"] + INSTRUCTION, LONGEST_ANSWER) for r in rows]

    def facts(self) -> Result:
        return {"threads": self._threads, "build": f"llama.cpp with {' '.join(self.server.features())}"}

    def close(self) -> None:
        self.server.close()


PEERS = {peer.__name__: peer for peer in (SmolVLM, SmolVLMLora, Blip, LavisBlip, LlamaCpp)}


def _warmed_up(job: Job, setting: Mapping[str, str]) -> Peer:
    peer = PEERS[job["peer"]](job, **setting)
    try:
        peer(rows_of(job, "warm_up")[:1])
    except BaseException:
        peer.close()
        raise
    return peer


def tune(job: Job) -> Result:
    """Every setting's time for one question, the fastest first."""
    choices, rows, trials = PEERS[job["peer"]].choices, rows_of(job, "trial"), []
    for values in product(*choices.values()):
        setting = dict(zip(choices, values, strict=True))
        with closing(_warmed_up(job, setting)) as peer:
            trials.append({"setting": setting, "seconds": median(timed(peer, [row])[0] for row in rows)})
    return {"trials": sorted(trials, key=lambda trial: trial["seconds"])}


def time_batches(job: Job) -> Result:
    """Each workload at its fastest batch size. Sizes rise, so that the peak so far is that size's own."""
    results: dict[str, Result] = {}
    with closing(_warmed_up(job, job["setting"])) as peer:
        for size in job["batches"]:
            setting = ", ".join([*(f"{k} {v}" for k, v in job["setting"].items()), f"batch {size}"])
            setting = setting.removeprefix("precision ")
            for workload in job["workloads"]:
                rows = rows_of(job, workload)[: job["questions"]]
                batches = [rows[start : start + size] for start in range(0, len(rows), size)]
                waits, replies = zip(*(timed(peer, batch) for batch in batches), strict=True)
                answers = [answer for reply in replies for answer in reply]
                found = timing(job["epochs"] * sum(waits) / len(rows), len(rows), answers, setting=setting)
                results[workload] = min(results.get(workload, found), found, key=lambda r: r["seconds"])
                if workload == "one" and size == 1:
                    results["latency"] = {**found, "seconds": median(waits)}
        facts = peer.facts()
    if isinstance(peer, LlamaCpp):  # its server's peak is known once that has ended
        results = {workload: {**result, "memory": peak_gb()} for workload, result in results.items()}
    return {"timings": results, **facts}


def convert(job: Job) -> Result:
    import torch

    for precision in LlamaCpp.choices["precision"]:
        write_gguf(job["weights"], Path(job["folder"], precision), precision)
    return {"threads": torch.get_num_threads()}


TASKS = {"tune": tune, "time": time_batches, "convert": convert}

if __name__ == "__main__":
    carry_out(TASKS)
