"""The few-shot study of docs/accuracy.md: two real data sets, two sizes, three seeds.

Each result is kept in the output folder, so the same command goes on where it stopped.
"""

import argparse
import json
import logging
import shutil
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from lavis_hybridprompt.models.model import AnswerModel
from lavis_hybridprompt.store.answering import answer_records, best_answers
from lavis_hybridprompt.store.features import ImageLoader

import lavis_hybridprompt as hp
from lavis_hybridprompt.config import HybridPromptSettings
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.files import write_json
from lavis_hybridprompt.metrics import score
from lavis_hybridprompt.metrics.intervals import paired_difference
from lavis_hybridprompt.models.hybrid_prompt import HybridPrompt
from lavis_hybridprompt.reports.tables import interval_text, markdown_table, points_text
from lavis_hybridprompt.store.feature_cache import DEFAULT_GB

SETS = {
    "daquar": ("daquar/train.json", "daquar/val.json"),
    "vqa_rad": ("vqa_rad/by_image_train.json", "vqa_rad/by_image_val.json"),
}
SHOTS, SEEDS = (256, 1024), (1, 2, 3)
MODELS = ("default", "quick", "blip_vqa", "untrained")
BASELINE_RATES = {"daquar": (3e-5, 1e-4), "vqa_rad": (1e-4, 2e-4)}
Result = dict[str, Any]


class Study:
    def __init__(self, data: Path, output: Path, name: str, shots: int) -> None:
        self._train_file, self.rows = data / SETS[name][0], read_records(data / SETS[name][1])
        self._output, self._name, self._shots = output, name, shots

    def result(self, model: str, seed: int) -> Result:
        if model == "blip_vqa":  # its rate is chosen with the first seed, on held-out training images
            rates = BASELINE_RATES[self._name]
            rate = max(rates, key=lambda rate: self._kept(model, SEEDS[0], rate)["selection_accuracy"])
            return self._kept(model, seed, rate)
        return self._kept(model, seed)

    def _kept(self, model: str, seed: int, rate: float | None = None) -> Result:
        file = self._folder(f"{model}_{rate:g}" if rate else model, seed) / "result.json"
        if not file.exists():
            write_json(file, self._untrained(seed) if model == "untrained" else self._run(model, seed, rate))
        return json.loads(file.read_text())

    def _folder(self, model: str, seed: int) -> Path:
        return self._output / f"{self._name}_{self._shots}_seed{seed}" / model

    def _run(self, model: str, seed: int, rate: float | None) -> Result:
        run = self._folder(f"{model}_{rate:g}" if rate else model, seed) / "run"
        baseline = ["model.arch=blip_vqa", f"run.init_lr={rate}", "run.validate_every=99"]
        metrics = hp.train(
            self._train_file,
            run,
            shots=self._shots,
            seed=seed,
            recipe="projects/quick.yaml" if model == "quick" else None,
            options=baseline if rate else [],
        )
        result = self._answers(hp.load(run).model, with_chances=(model, seed) == ("default", SEEDS[0]))
        if rate:
            shutil.rmtree(run)  # gigabytes
        return {
            **result,
            "selection_accuracy": metrics["accuracy"],
            "train_seconds": metrics["train_seconds"],
        }

    def _answers(self, core: AnswerModel, *, with_chances: bool = False) -> Result:
        images = ImageLoader(core, None, DEFAULT_GB)
        if not with_chances:
            return {"answers": best_answers(core, images, self.rows)}
        ranked = dict(answer_records(core, images, self.rows, core.rank))
        answers, chances = zip(*(ranked[place][0] for place in range(len(self.rows))), strict=True)
        return {"answers": answers, "chances": chances}

    def _untrained(self, seed: int) -> Result:
        self.result("quick", seed)
        vocabulary = hp.load(self._folder("quick", seed) / "run").model.vocabulary
        return self._answers(HybridPrompt(HybridPromptSettings(template=False), vocabulary).eval())


def calibration_error(chances: Sequence[float], right: Sequence[float]) -> float:
    """The expected calibration error of the best answers, in ten bins of equal width."""
    bins = np.minimum(9, (10 * np.array(chances)).astype(int))
    return float(np.abs(np.bincount(bins, np.subtract(chances, right))).sum() / len(bins))


def table(study: Study, models: Sequence[str]) -> str:
    results = {model: [study.result(model, seed) for seed in SEEDS] for model in models}
    scores = {m: np.array([score(study.rows, r["answers"]).scores for r in results[m]]) for m in models}
    rows = []
    for model, own in scores.items():
        difference = ""
        if "blip_vqa" in scores and model != "blip_vqa":
            means = own.mean(0).tolist(), scores["blip_vqa"].mean(0).tolist()
            mean, interval = paired_difference(*means, [row.image for row in study.rows])
            difference = f"{points_text(mean, signed=True)} ({interval_text(interval, signed=True)})"
        runs = zip(results[model], own, strict=True)
        errors = [calibration_error(run["chances"], right) for run, right in runs if "chances" in run]
        seconds = median(run.get("train_seconds", 0) for run in results[model])
        accuracies = ", ".join(f"{100 * accuracy:.1f}" for accuracy in own.mean(1))
        ece = ", ".join(f"{error:.3f}" for error in errors)
        rows.append([model, f"{100 * own.mean():.1f}", accuracies, difference, f"{seconds:.0f} s", ece])
    return markdown_table(["Model", "Exact match", "By seed", "Against blip_vqa", "Training", "ECE"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {SETS['daquar'][0]} and the others")
    parser.add_argument("-o", "--output", type=Path, default=Path("output/accuracy"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for shots, name in product(SHOTS, SETS):
        print(f"{name}, {shots:,} questions\n", flush=True)
        print(table(Study(args.data, args.output, name, shots), args.models), end="\n\n", flush=True)
