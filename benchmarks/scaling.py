"""Time the other commands and interfaces at a usual size and at ten times it, each in a new process."""

import argparse
import json
import random
import re
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from run import run_process

from lavis_hybridprompt.cli.main import main as hybridprompt
from lavis_hybridprompt.data.sample import draw_sample
from lavis_hybridprompt.files import write_json

Work = Callable[[], object]
"""The part that is timed. Imports and loading come before it."""
WORDS = re.split(
    " ", "red blue big small dog cat table chair left right man woman two three old new tree car bus sky"
)


def command(*words: object) -> Work:
    return lambda: hybridprompt([str(word) for word in words])


def scenes(folder: Path, images: int) -> Path:
    """Five questions on each of some sample images."""
    sample = draw_sample()
    rows = json.loads((sample / "train.json").read_text())
    kept = [row for place, row in enumerate(rows[: 8 * images]) if place % 8 < 5]
    write_json(folder / "scenes.json", [{**row, "image": str(sample / row["image"])} for row in kept])
    return folder / "scenes.json"


def ten_answer_rows(folder: Path, count: int) -> tuple[Path, Path]:
    rng, data, predictions = random.Random(0), folder / "data.jsonl", folder / "predictions.jsonl"
    with data.open("w") as rows, predictions.open("w") as answers:
        for number in range(count):
            options = [" ".join(rng.sample(WORDS, rng.randint(1, 3))) for _ in range(3)]
            row = {
                "question_id": number,
                "image": f"{number // 5}.jpg",
                "question": f"What is number {number}?",
            }
            print(json.dumps({**row, "answer": rng.choices(options, (6, 3, 1), k=10)}), file=rows)
            print(json.dumps({"question_id": number, "answer": rng.choice(options)}), file=answers)
    return data, predictions


def read(folder: Path, size: int) -> Work:
    from lavis_hybridprompt.data.questions import read_records

    data, _ = ten_answer_rows(folder, size)
    return lambda: read_records(data)


def score(folder: Path, size: int) -> Work:
    import lavis_hybridprompt.plugin  # noqa: F401

    data, predictions = ten_answer_rows(folder, size)
    return command("evaluate", data, "--predictions", predictions)


def vote(folder: Path, size: int) -> Work:
    _, predictions = ten_answer_rows(folder, size)
    copies = [shutil.copy(predictions, folder / f"{number}.jsonl") for number in range(3)]
    return command("vote", *copies, "-o", folder / "votes.json")


def predict(folder: Path, size: int) -> Work:
    from lavis_hybridprompt import load

    answerer, data = load(), scenes(folder, size)
    answerer.ask(draw_sample() / "images/val_000.png", "Is it warm?")
    return lambda: answerer.predict(data, folder / "answers.json")


def predict_with(folder: Path, size: int, settings: dict[str, object]) -> Work:
    from lavis_hybridprompt.api.answerer import Answerer
    from lavis_hybridprompt.models.vocabulary import Vocabulary
    from lavis_hybridprompt.store.model_folder import model_class

    kind = model_class(settings["arch"])
    model = kind(kind.settings_class.parse(settings, "model"), Vocabulary.untrained(WORDS))
    model.can_answer = True  # its heads are untrained, which takes the same time
    answerer, data = Answerer(model), scenes(folder, size)
    answerer.ask(draw_sample() / "images/val_000.png", "Is it warm?")
    return lambda: answerer.predict(data, folder / "answers.json")


def predict_with_albef(folder: Path, size: int) -> Work:
    """Random weights of ALBEF's full size, at 384 pixels."""
    import torch
    from lavis.common.utils import get_abs_path
    from lavis.models.med import BertConfig, BertForMaskedLM
    from lavis.models.vit import VisionTransformerEncoder

    config = BertConfig.from_json_file(get_abs_path("configs/models/med_config_albef.json"))
    parts = {
        "visual_encoder": VisionTransformerEncoder(img_size=384),
        "text_encoder": BertForMaskedLM(config),
    }
    torch.save({"model": torch.nn.ModuleDict(parts).state_dict()}, folder / "albef.pth")
    del parts
    weights = str(folder / "albef.pth")
    return predict_with(folder, size, {"arch": "hybrid_prompt", "backbone": "albef", "weights": weights})


def train(folder: Path, size: int, name: str, *options: str) -> Work:
    import lavis_hybridprompt.plugin  # noqa: F401

    data = scenes(folder, size)
    write_json(folder / "val.json", json.loads(data.read_text())[: size // 2])
    return command(
        name, data, "--val", folder / "val.json", "-o", folder / "run", "run.max_epoch=1", *options
    )


def lavis_interface(folder: Path, size: int) -> Work:
    from lavis.models import load_model_and_preprocess

    model, see, read = load_model_and_preprocess("hybrid_prompt", "base", is_eval=True)
    rows = json.loads(scenes(folder, size).read_text())

    def ask(start: int) -> list[str]:
        questions = [read["eval"](row["question"]) for row in rows[start : start + 5]]
        return model.predict_answers(
            {"image": see["eval"](rows[start]["image"])[None], "text_input": questions}
        )

    ask(0)
    return lambda: [ask(start) for start in range(0, len(rows), 5)]


def trie(folder: Path, size: int) -> Work:
    from lavis_hybridprompt import load

    rng, answers = random.Random(0), set(WORDS)
    while len(answers) < size:
        answers.add(" ".join(rng.choices(WORDS, k=rng.randint(2, 4))))
    answerer, data = load(), scenes(folder, 4)
    answerer.ask(draw_sample() / "images/val_000.png", "Is it warm?")
    answerer.candidates = sorted(answers)
    return lambda: answerer.predict(data, folder / "answers.json")


def extract_regions(folder: Path, size: int) -> Work:
    from lavis_hybridprompt.backbones.detector import Detector  # noqa: F401

    (folder / "images").mkdir()
    for path in sorted(draw_sample().glob("images/*"))[:size]:
        shutil.copy(path, folder / "images")
    return command("regions", folder / "images", "-o", folder / "store")


def read_regions(folder: Path, size: int) -> Work:
    import numpy as np

    from lavis_hybridprompt.data.regions import Regions, open_regions, write_store

    regions = Regions(np.ones((36, 2048), np.float32), np.tile(np.float32([0, 0, 1, 1]), (36, 1)), ())
    write_store(folder / "store", "made-up", ((f"{number}.jpg", regions) for number in range(size)))

    def work() -> None:
        store = open_regions(folder / "store")
        for key in random.Random(0).sample(store.keys(), size):
            store.get(key)

    return work


def average(folder: Path, size: int) -> Work:
    import torch

    from lavis_hybridprompt.models.vocabulary import Vocabulary
    from lavis_hybridprompt.store.model_folder import write_model

    write_model(folder / "model", {}, Vocabulary.untrained(), {str(n): torch.ones(10**6) for n in range(110)})
    return command("average", *[folder / "model"] * size, "-o", folder / "mean")


def _tcf_steps(size: int, *, adversarial: bool) -> Work:
    import torch

    from lavis_hybridprompt.backbones.images import Visual
    from lavis_hybridprompt.config import AdversarialSettings, TCFSettings
    from lavis_hybridprompt.models.adversarial import adversarial_losses
    from lavis_hybridprompt.models.batch import Label, Questions
    from lavis_hybridprompt.models.tcf import TCF
    from lavis_hybridprompt.models.vocabulary import Vocabulary

    model, visual = (
        TCF(TCFSettings(), Vocabulary.untrained(WORDS)),
        Visual(torch.rand(36, 2048), torch.rand(36, 4)),
    )
    questions = Questions([visual], [0] * 8, ["What is on the table to the left of the chair?"] * 8)

    def step() -> None:
        objective = model.objective(questions, [Label({"dog": 1.0}, "animal", frozenset(), 0)] * 8, 0.0)
        losses = (
            adversarial_losses(objective, AdversarialSettings())
            if adversarial
            else objective.run(None).losses
        )
        sum(losses.values()).backward()

    step()
    return lambda: [step() for _ in range(size // 8)]


CASES: dict[str, tuple[Callable[[Path, int], Work], int, str]] = {
    "read": (read, 45_000, "rows"),
    "evaluate --predictions": (score, 44_800, "rows"),
    "vote": (vote, 44_800, "rows"),
    "predict": (predict, 4, "images"),
    "predict, albef": (predict_with_albef, 4, "images"),
    "predict, TCF from pixels": (partial(predict_with, settings={"arch": "tcf"}), 4, "images"),
    "train, one epoch": (lambda folder, size: train(folder, size, "train"), 6, "images"),
    "compare, one epoch and rate": (
        lambda folder, size: train(folder, size, "compare", "run.init_lr=1e-4"),
        4,
        "images",
    ),
    "predict_answers": (lavis_interface, 4, "images"),
    "20 questions on a trie": (trie, 3_000, "answers"),
    "regions": (extract_regions, 6, "images"),
    "reading a region store": (read_regions, 300, "images"),
    "average": (average, 2, "models"),
    "TCF, plain passes": (lambda _, size: _tcf_steps(size, adversarial=False), 8, "questions"),
    "TCF, adversarial passes": (lambda _, size: _tcf_steps(size, adversarial=True), 8, "questions"),
}


def measure(name: str, size: int) -> str:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        work = CASES[name][0](Path(folder), size)
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
    return f"{seconds:.2f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--size", type=int, help="run one case at this size, in this process")
    args = parser.parse_args()
    if args.size:
        print(measure(args.cases[0], args.size))
    else:
        print("| Job | Size | At that size | At ten times it |\n| --- | --- | --- | --- |")
        for case in args.cases:
            _, usual, unit = CASES[case]
            cells = [
                run_process([__file__, case, f"--size={size}"])[0].strip() for size in (usual, 10 * usual)
            ]
            print(f"| {case} | {usual:,} {unit} | {' | '.join(cells)} |", flush=True)
