"""The study of docs/accuracy.md: the default beside fine-tuned peers, on little data of four kinds.

Each result is kept in the output folder, so the same command goes on where it stopped.
"""

import argparse
import json
import logging
import random
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lavis_hybridprompt as hp
from lavis_hybridprompt.api.contenders import PEER_RATES
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.files import write_json
from lavis_hybridprompt.metrics import calibration_error, score
from lavis_hybridprompt.metrics.intervals import paired_difference
from lavis_hybridprompt.reports.tables import interval_text, markdown_table, points_text

SIZES = {
    "daquar": (1024, 600, 1385),
    "wbcatt": (512, 350, 490),
    "rsivqa": (512, 300, 400),
    "sroie": (256, 150, 250),
}
"""Questions to train on, further ones on which the peers choose their rate and length, and those scored."""
MODELS = ("default", "quick", "untrained", *PEER_RATES)
Result = dict[str, Any]


def drawn(path: Path, seed: int) -> list[Record]:
    """The file's rows, image by image in a seeded order."""
    by_image = defaultdict(list)
    for record in read_records(path):
        by_image[record.image].append(record)
    images = sorted(by_image)
    random.Random(seed).shuffle(images)
    return [record for image in images for record in by_image[image]]


def as_rows(records: Sequence[Record]) -> list[dict[str, Any]]:
    return [
        {"question_id": r.question_id, "image": r.image, "question": r.question, "answer": list(r.answers)}
        for r in records
    ]


class Study:
    def __init__(self, data: Path, output: Path, name: str, draw: int, rates: Sequence[float]) -> None:
        training, choosing, scored = SIZES[name]
        rows = drawn(data / name / "train.json", draw)
        self._train, used = rows[:training], {record.image for record in rows[:training]}
        self._choose_on = [record for record in rows if record.image not in used][:choosing]
        self.rows = drawn(data / name / "val.json", 1)[:scored]
        self._everyday = read_records(data / "vqav2" / "val.json")
        self._folder, self._rates = output / f"{name}_{draw}", rates

    def result(self, model: str) -> Result:
        file = self._folder / f"{model}.json"
        if not file.exists():
            write_json(file, self._measure(model))
        return json.loads(file.read_text())

    def _measure(self, model: str) -> Result:
        run, metrics = (None, {}) if model == "untrained" else self._trained(model)
        answerer = hp.load(run)
        answers, chances = zip(*answerer.answer_all(self.rows), strict=True)
        result = {"answers": answers, "chances": chances, "metrics": metrics}
        if model in ("default", "untrained"):
            everyday = [answer for answer, _ in answerer.answer_all(self._everyday)]
            result["everyday"] = score(self._everyday, everyday).report["accuracy"]
        if model == "blip_vqa":
            shutil.rmtree(self._folder / model)  # gigabytes
        return result

    def _trained(self, model: str) -> tuple[Path, Result]:
        """Ours holds out images of its own. A peer trains on them all, and gets further rows to choose by."""
        runs = {}
        for rate in (self._rates or PEER_RATES[model]) if model in PEER_RATES else [None]:
            run = self._folder / model / (f"lr_{rate:g}" if rate else "run")
            peer = {
                "val": as_rows(self._choose_on),
                "options": [f"model.arch={model}", f"run.init_lr={rate}"],
            }
            ours = {"recipe": "projects/quick.yaml" if model == "quick" else None}
            runs[run] = {**hp.train(as_rows(self._train), run, **(peer if rate else ours)), "rate": rate}
            (run / "resume.safetensors").unlink(missing_ok=True)
        return max(runs.items(), key=lambda pair: pair[1]["accuracy"])


def table(study: Study, models: Sequence[str]) -> str:
    results = {model: study.result(model) for model in models}
    scores = {model: score(study.rows, result["answers"]).scores for model, result in results.items()}
    peer = max((model for model in models if model in PEER_RATES), key=lambda m: sum(scores[m]), default=None)
    rows = []
    for model, result in results.items():
        difference, metrics = "", result["metrics"]
        if peer and model not in PEER_RATES:
            mean, interval = paired_difference(scores[model], scores[peer], [r.image for r in study.rows])
            difference = f"{points_text(mean, signed=True)} ({interval_text(interval, signed=True)})"
        rows.append(
            [
                model,
                points_text(100 * sum(scores[model]) / len(study.rows)),
                difference,
                f"{calibration_error(result['chances'], scores[model]):.3f}",
                points_text(result["everyday"]) if "everyday" in result else "",
                f"rate {metrics['rate']:g}" if metrics.get("rate") else ", ".join(metrics.get("kept", ())),
                str(metrics.get("best_epoch", "")),
            ]
        )
    header = ["Model", "Exact match", "Against the better peer", "ECE", "VQA v2", "Chosen", "Epoch"]
    return markdown_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with {', '.join(SIZES)} and vqav2")
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"))
    parser.add_argument("--sets", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--draws", nargs="+", type=int, default=[17, 18], help="seeds of the training rows")
    parser.add_argument("--rates", nargs="+", type=float, default=(), help="in place of each peer's three")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("lavis_hybridprompt").setLevel(logging.INFO)
    for draw in args.draws:
        for name in args.sets:
            study = Study(args.data.absolute(), args.output, name, draw, args.rates)
            print(f"\n{name}, draw {draw}\n\n{table(study, args.models)}", flush=True)
