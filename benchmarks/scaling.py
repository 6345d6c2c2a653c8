"""Time the other commands and interfaces at a usual size and at ten times it, each in a new process."""

import argparse
import json
import random
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from measure import Job, JobError, Result, carry_out, is_launched, launch, peak_gb, timed

import lavis_hybridprompt as hp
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


def read(folder: Path, size: int, suffix: str) -> Work:
    """The file is written a few rows at a time, so that the peak is the reader's own."""
    from lavis_hybridprompt.data.questions import read_records

    lines, data = ten_answer_rows(folder, size)[0], folder / f"data{suffix}"
    if suffix == ".xlsx":
        _write_workbook(lines, data)
    elif suffix != ".jsonl":
        import duckdb

        options = {".csv": "FORMAT csv", ".json": "FORMAT json, ARRAY true", ".parquet": "FORMAT parquet"}
        answer = "to_json(answer)" if suffix == ".csv" else "answer"
        with duckdb.connect(config={"threads": 1}) as database:
            rows = f"SELECT * REPLACE ({answer} AS answer) FROM read_json($lines)"
            database.execute(
                f"COPY ({rows}) TO $data ({options[suffix]})", {"lines": str(lines), "data": str(data)}
            )
    return lambda: read_records(data, need_answers=True)


def _write_workbook(lines: Path, path: Path) -> None:
    from openpyxl import Workbook

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["question_id", "image", "question", "answer"])
    with lines.open() as rows:
        for row in map(json.loads, rows):
            sheet.append([row["question_id"], row["image"], row["question"], json.dumps(row["answer"])])
    workbook.save(path)


def score(folder: Path, size: int) -> Work:
    data, predictions = ten_answer_rows(folder, size)
    return command("evaluate", data, "--predictions", predictions)


def vote(folder: Path, size: int) -> Work:
    _, predictions = ten_answer_rows(folder, size)
    copies = [shutil.copy(predictions, folder / f"{number}.jsonl") for number in range(3)]
    return command("vote", *copies, "-o", folder / "votes.json")


def warmed_up(answerer: "hp.Answerer") -> "hp.Answerer":
    answerer.ask(draw_sample() / "images/val_000.png", "Is it warm?")
    return answerer


def copy_images(folder: Path, count: int) -> Path:
    folder.mkdir()
    for path in sorted(draw_sample().glob("images/*"))[:count]:
        shutil.copy(path, folder)
    return folder


def predict(folder: Path, size: int, model: str = "base") -> Work:
    return partial(warmed_up(hp.load(model)).predict, scenes(folder, size), folder / "answers.json")


def predict_folder(folder: Path, size: int) -> Work:
    images, questions = copy_images(folder / "images", size), ["What color are the shapes?", "Is it raining?"]
    return partial(warmed_up(hp.load()).predict, images, folder / "answers.csv", questions=questions)


def evaluate_with_report(folder: Path, size: int) -> Work:
    return partial(warmed_up(hp.load()).evaluate, scenes(folder, size), report=folder / "report.html")


def predict_with(folder: Path, size: int, settings: dict[str, object]) -> Work:
    from lavis_hybridprompt.answering.ensemble import Ensemble
    from lavis_hybridprompt.config import model_settings
    from lavis_hybridprompt.models.vocabulary import Vocabulary

    model = Ensemble(model_settings(settings), Vocabulary.untrained(WORDS))
    model.can_answer = True  # its heads are untrained, which takes the same time
    return partial(warmed_up(hp.Answerer(model)).predict, scenes(folder, size), folder / "answers.json")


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
    import lavis_hybridprompt.training.run  # noqa: F401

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
    rng, answers = random.Random(0), set(WORDS)
    while len(answers) < size:
        answers.add(" ".join(rng.choices(WORDS, k=rng.randint(2, 4))))
    answerer = warmed_up(hp.load(answers=sorted(answers)))
    return partial(answerer.predict, scenes(folder, 4), folder / "answers.json")


def extract_regions(folder: Path, size: int) -> Work:
    from lavis_hybridprompt.backbones.detector import Detector  # noqa: F401

    return command("regions", copy_images(folder / "images", size), "-o", folder / "store")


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
    from lavis_hybridprompt.models.batch import Label, Questions
    from lavis_hybridprompt.models.tcf import TCF
    from lavis_hybridprompt.models.vocabulary import Vocabulary

    model, visual = (
        TCF(TCFSettings(), Vocabulary.untrained(WORDS)),
        Visual(torch.rand(36, 2048), torch.rand(36, 4)),
    )
    questions = Questions([visual], [0] * 8, ["What is on the table to the left of the chair?"] * 8)

    def step() -> None:
        labels = [Label({"dog": 1.0}, "animal", frozenset(), 0)] * 8
        losses = model.losses(questions, labels, adversarial=AdversarialSettings() if adversarial else None)
        sum(losses.values()).backward()

    step()
    return lambda: [step() for _ in range(size // 8)]


CASES: dict[str, tuple[Callable[[Path, int], Work], int, str]] = {
    **{
        f"read {suffix}": (partial(read, suffix=suffix), 45_000, "rows")
        for suffix in (".csv", ".json", ".jsonl", ".xlsx", ".parquet")
    },
    "evaluate --predictions": (score, 44_800, "rows"),
    "vote": (vote, 44_800, "rows"),
    "predict": (predict, 4, "images"),
    "predict, smolvlm": (partial(predict, model="smolvlm"), 4, "images"),
    "predict, a folder": (predict_folder, 4, "images"),
    "evaluate --report": (evaluate_with_report, 4, "images"),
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
NEEDS_LAVIS = {"predict, albef", "predict_answers"}


def measure(job: Job) -> Result:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        seconds, _ = timed(CASES[job["case"]][0](Path(folder), job["size"]))
    return {"seconds": seconds, "memory": peak_gb()}


def cell(case: str, size: int) -> str:
    if case in NEEDS_LAVIS and not find_spec("lavis"):
        return "needs LAVIS"
    try:
        result = launch(sys.executable, "scaling.py", {"task": "measure", "case": case, "size": size})
    except JobError as error:
        print(error, file=sys.stderr)
        return "failed"
    return f"{result['seconds']:.2f} s, {result['memory']:.1f} GB"


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=CASES, default=CASES, metavar="JOB", help="; ".join(CASES)
    )
    cases, failed = parser.parse_args(words).only, False
    print("| Job | Size | At that size | At ten times it |\n| --- | --- | --- | --- |")
    for case in cases:
        _, usual, unit = CASES[case]
        cells = [cell(case, size) for size in (usual, 10 * usual)]
        print(f"| {case} | {usual:,} {unit} | {' | '.join(cells)} |", flush=True)
        failed |= "failed" in cells
    if failed:
        sys.exit("Some jobs failed.")


if __name__ == "__main__":
    if is_launched():
        carry_out({"measure": measure})
    else:
        main()
