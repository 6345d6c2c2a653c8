"""Rehearse the VQA v2 recipe on generated files of the real size, with tiny weights, on two processes.

The run starts, trains, is killed, resumes and writes its EvalAI file. Tiny weights make steps and answers
nearly free, so what this shows is the cost of the data: start-up time and memory.

python benchmarks/rehearsal.py --scale 0.1
"""

import argparse
import json
import os
import random
import re
import string
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import psutil
from PIL import Image

from lavis_hybridprompt.data.official import coco_image
from lavis_hybridprompt.data.predictions import check_submission

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "support"))

SPLITS = {"train2014": (443_757, 82_783), "val2014": (214_354, 40_504), "test2015": (447_793, 81_434)}
"""Questions and images."""
PROCESSES = 2
_FORMS = (
    ("Is there a {} in the {}?", "yes/no"),
    ("Is the {} on a {}?", "yes/no"),
    ("How many {} are in the {}?", "number"),
    ("What color is the {} {}?", "other"),
    ("What is the {} on the {}?", "other"),
    ("Where is the {} of this {}?", "other"),
)
_WORDS = 150_000


def write_split(folder: Path, split: str, questions: int, images: int) -> None:
    """In the official layout. No two images are alike, and words and answers have a long tail."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(_WORDS)]
    zipf = list(accumulate(1 / rank for rank in range(1, _WORDS + 1)))
    rng.seed(split)
    for image in range(images):
        path = folder / coco_image(split, image)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (32, 32), rng.randbytes(32 * 32 * 3)).save(path)

    asked, annotations, first_id = [], [], list(SPLITS).index(split) * 10**7
    for number in range(questions):
        (form, kind), drawn = rng.choice(_FORMS), rng.choices(words, cum_weights=zipf, k=5)
        ids = {"image_id": number * images // questions, "question_id": first_id + number}
        asked.append({**ids, "question": form.format(*drawn[:2])})
        closed = {"yes/no": ["yes", "no", "yes"], "number": [str(n) for n in range(12)]}
        given = rng.choices(rng.sample(closed.get(kind, drawn[2:]), 3), (7, 2, 1), k=10)
        answers = [{"answer": a, "answer_confidence": "yes", "answer_id": n} for n, a in enumerate(given, 1)]
        annotations.append({**ids, "answer_type": kind, "answers": answers})
    header = {"data_type": "mscoco", "data_subtype": split}
    questions_file(folder, split).write_text(json.dumps({**header, "questions": asked}))
    if not split.startswith("test"):
        annotated = {**header, "annotations": annotations}
        (folder / f"v2_mscoco_{split}_annotations.json").write_text(json.dumps(annotated))


def questions_file(folder: Path, split: str) -> Path:
    return folder / f"v2_OpenEnded_mscoco_{split}_questions.json"


@dataclass
class Start:
    """What one start of the run cost. Lists have one value for each process."""

    seconds_to_first_step: float = 0.0
    cpu_seconds_to_first_step: list[float] = field(default_factory=list)
    peak_gb: list[float] = field(default_factory=lambda: [0.0] * PROCESSES)
    seconds: float = 0.0
    steps: tuple[int, int] = (0, 0)


def launch(folder: Path, weights: Path, steps: int, *, kill_at: int | None) -> Start:
    from runs import LOOPBACK, free_port

    options = [f"model.weights={weights}", "model.precision=float32", f"run.output_dir={folder / 'output'}"]
    options += ["run.device=cpu", f"run.max_steps={steps}", "run.log_freq=1", "run.save_seconds=10"]
    group = [f"--nproc_per_node={PROCESSES}", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    script = [str(ROOT / "train.py"), "--cfg-path", "projects/vqav2/hybridprompt.yaml", "--options", *options]
    places = {"VQAV2_DIR": str(folder / "data"), "XDG_CACHE_HOME": str(folder / "cache")}
    log, started, start = folder / f"{'killed' if kill_at else 'resumed'}.log", time.monotonic(), Start()
    with log.open("w") as output:
        launcher = psutil.Popen(
            [sys.executable, "-m", "torch.distributed.run", *group, *script],
            cwd=ROOT,
            env={**os.environ, **LOOPBACK, **places, "OMP_NUM_THREADS": "1"},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        while launcher.poll() is None:
            time.sleep(0.2)
            taken = [int(step) for step in re.findall(r"step (\d+)/", log.read_text())]
            with suppress(psutil.NoSuchProcess):
                workers = sorted(launcher.children(), key=lambda worker: worker.pid)
                for rank, worker in enumerate(workers[:PROCESSES]):
                    start.peak_gb[rank] = max(start.peak_gb[rank], worker.memory_info().rss / 1e9)
                if taken and not start.seconds_to_first_step:
                    start.seconds_to_first_step = time.monotonic() - started
                    start.cpu_seconds_to_first_step = [sum(worker.cpu_times()[:2]) for worker in workers]
            start.steps = (taken[0], taken[-1]) if taken else start.steps
            if kill_at and start.steps[1] >= kill_at and any(folder.glob("output/*/resume.safetensors")):
                break
        else:
            if kill_at or launcher.returncode:
                sys.exit(
                    f"The run ended {'before the kill' if kill_at else 'badly'}:\n{log.read_text()[-3000:]}"
                )
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in (*launcher.children(), launcher):
                process.kill()
        launcher.wait()
    start.seconds = time.monotonic() - started
    return start


def check_result(folder: Path, steps: int, resumed: Start) -> int:
    """The number of answers in the EvalAI file."""
    (run,) = (folder / "output").iterdir()
    metrics = json.loads((run / "metrics.json").read_text())
    if metrics["steps"] != steps or resumed.steps[0] == 1:
        sys.exit(f"The run did not resume and finish: it took steps {resumed.steps} of {steps}.")
    rows = json.loads(Path(metrics["test"]["predictions"]).read_text())
    check_submission([row["question_id"] for row in rows], questions_file(folder / "data", "test2015"))
    if any(row.keys() != {"question_id", "answer"} or not isinstance(row["answer"], str) for row in rows):
        sys.exit("The EvalAI file has a row that is not one question_id and one answer.")
    return len(rows)


def rehearse(folder: Path, scale: float, steps: int) -> None:
    from tiny import write_tiny_blip

    sizes = {split: [max(2, round(scale * size)) for size in full] for split, full in SPLITS.items()}
    for split, (questions, images) in sizes.items():
        print(f"{split}: {questions:,} questions on {images:,} images", flush=True)
        write_split(folder / "data", split, questions, images)
    weights = write_tiny_blip(folder / "weights")
    for name, kill_at in (("First start", steps * 2 // 3), ("After the kill", None)):
        start = launch(folder, weights, steps, kill_at=kill_at)
        print(
            f"{name}: steps {start.steps[0]} to {start.steps[1]} in {start.seconds:.0f} s, "
            f"the first after {start.seconds_to_first_step:.0f} s"
        )
        for rank, (cpu, peak) in enumerate(zip(start.cpu_seconds_to_first_step, start.peak_gb, strict=False)):
            print(
                f"  process {rank}: {cpu:.0f} s of CPU before its first step, at most {peak:.2f} GB",
                flush=True,
            )
    print(f"The EvalAI file is valid, with {check_result(folder, steps, start):,} answers.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the real size")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the files and logs")
    args = parser.parse_args()
    if args.keep:
        args.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as temporary:
        rehearse(Path(args.keep or temporary).resolve(), args.scale, args.steps)


if __name__ == "__main__":
    main()
