"""The study of docs/accuracy.md: the default beside fine-tuned peers, on little data of four kinds.

Each result is kept in the output folder, so the same command goes on where it stopped.
"""

import argparse
import json
import logging
import math
import random
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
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
PEER_EPOCHS, _PEER_CHECKS = (3, 8), 4
Result = dict[str, Any]
Setting = tuple[float, int]
"""A peer's peak rate, and the epochs of its one cosine."""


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
    def __init__(
        self,
        data: Path,
        output: Path,
        name: str,
        draw: int,
        settings: Sequence[Setting],
        options: Sequence[str] = (),
    ) -> None:
        training, choosing, scored = SIZES[name]
        rows = drawn(data / name / "train.json", draw)
        self._train, used = rows[:training], {record.image for record in rows[:training]}
        self._choose_on = [record for record in rows if record.image not in used][:choosing]
        self.rows = drawn(data / name / "val.json", 1)[:scored]
        self._everyday = read_records(data / "vqav2" / "val.json")
        self._folder, self._settings, self._options = output / f"{name}_{draw}", settings, options

    def result(self, model: str) -> Result:
        """A peer's is that of its best setting so far, by the rows that it chooses on."""
        if model not in PEER_RATES:
            return self._kept(model, partial(self._ours, model))
        for rate, epochs in self._settings or product(PEER_RATES[model], PEER_EPOCHS):
            self._kept(f"{model}_{rate:g}_{epochs}", partial(self._peer, model, rate, epochs))
        tried = (json.loads(file.read_text()) for file in sorted(self._folder.glob(f"{model}_*.json")))
        return max(tried, key=lambda result: result["chosen_by"])

    def _kept(self, name: str, measure: Callable[[Path], Result]) -> Result:
        file = self._folder / f"{name}.json"
        if not file.exists():
            write_json(file, measure(self._folder / name))
        return json.loads(file.read_text())

    def _ours(self, model: str, run: Path) -> Result:
        """It holds out images of its own."""
        recipe = "projects/quick.yaml" if model == "quick" else None
        metrics: Result = {}
        if model != "untrained":
            metrics = hp.train(as_rows(self._train), run, recipe=recipe, options=self._options)
        answerer = hp.load(run if metrics else None)
        result = self._answers(answerer, metrics, ", ".join(metrics.get("kept", ())))
        return result if model == "quick" else result | {"everyday": accuracy(answerer, self._everyday)}

    def _peer(self, model: str, rate: float, epochs: int, run: Path) -> Result:
        """It trains on all the rows. Further ones choose its epoch, and whether BLIP answers from a list."""
        options = [f"model.arch={model}", f"run.init_lr={rate}", f"run.max_epoch={epochs}"]
        options.append(f"run.validate_every={math.ceil(epochs / _PEER_CHECKS)}")
        metrics = hp.train(as_rows(self._train), run, val=as_rows(self._choose_on), options=options)
        answerer, chosen_by, form = hp.load(run), metrics["accuracy"], "open"
        if model == "blip_vqa":
            listed = hp.load(run, answers=answerer.model.vocabulary.answers)
            if (on_list := accuracy(listed, self._choose_on)) > chosen_by:
                answerer, chosen_by, form = listed, on_list, "listed"
        result = self._answers(answerer, metrics, f"rate {rate:g}, {epochs} epochs, {form}")
        shutil.rmtree(run)  # gigabytes
        return result | {"chosen_by": chosen_by}

    def _answers(self, answerer: hp.Answerer, metrics: Result, chosen: str) -> Result:
        answers, chances = zip(*answerer.answer_all(self.rows), strict=True)
        return {"answers": answers, "chances": chances, "metrics": metrics, "chosen": chosen}


def accuracy(answerer: hp.Answerer, records: Sequence[Record]) -> float:
    return score(records, [answer for answer, _ in answerer.answer_all(records)]).report["accuracy"]


def setting(text: str) -> Setting:
    rate, epochs = text.split(":")
    return float(rate), int(epochs)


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
                result["chosen"],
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
    parser.add_argument(
        "--settings",
        nargs="+",
        type=setting,
        default=(),
        metavar="RATE:EPOCHS",
        help="in place of a peer's six",
    )
    parser.add_argument(
        "--options", nargs="+", default=(), metavar="KEY=VALUE", help="for our models, such as local weights"
    )
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("lavis_hybridprompt").setLevel(logging.INFO)
    for draw in args.draws:
        for name in args.sets:
            study = Study(args.data.absolute(), args.output, name, draw, args.settings, args.options)
            print(f"\n{name}, draw {draw}\n\n{table(study, args.models)}", flush=True)
