"""Time this package beside its peers' best settings, on the same weights, tiles, images and threads.

Each contestant runs in its own process, from image files to answers, with an empty feature cache.
HYBRIDPROMPT_DATA names the folder with daquar/ and sroie/. Without it the built-in sample is used.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from measure import Job, JobError, Result, launch, timed
from report import IN_INT8, TARGETS, markdown
from workload import EPOCHS, RECEIPT_TILES, SCALES, write_workloads

from lavis_hybridprompt.config import EnsembleSettings
from lavis_hybridprompt.files import write_json, write_text

ROWS = [*TARGETS, "encoders"]
_BOTH = ["one", "five"]


class Contestants:
    """Each one's job. What several of them need, a peer's best setting or a trained model, is made once."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self._args, self._folder, self._scale = args, folder, SCALES[args.scale]
        self.results: dict[str, Result] = {}
        smolvlm = partial(self._answer, "smolvlm", weights=args.smolvlm)
        ours: dict[str, Callable[..., Result]] = {
            "smolvlm": partial(smolvlm, _BOTH, tiles=1),
            "smolvlm, tiles": partial(smolvlm, ["receipts"], tiles=RECEIPT_TILES),
            "base": partial(self._answer, "base", _BOTH, weights=args.blip),
            "ensemble": self._ensemble,
            "smolvlm adapters": self._adapters,
            "default training": self._default_training,
        }
        self._jobs: dict[str, Callable[[], Result]] = {
            **{name: partial(job, precision="auto") for name, job in ours.items()},
            **{name + IN_INT8: partial(job, precision="int8") for name, job in ours.items()},
            "smolvlm, float32": partial(smolvlm, ["five"], tiles=1, precision="float32"),
            "encoders": partial(self._ours, "encoders", weights={"base": args.blip, "smolvlm": args.smolvlm}),
            "transformers": partial(self._peer, "SmolVLM", _BOTH),
            "transformers, tiles": partial(
                self._transformers, "receipts", tiles=RECEIPT_TILES, questions=None
            ),
            "transformers, float32": partial(self._transformers, "five", "float32"),
            "peft": partial(self._peer, "SmolVLMLora", ["training"], epochs=EPOCHS),
            "llama.cpp": self._llama_cpp,
            "transformers BLIP": partial(self._peer, "Blip", _BOTH, weights=args.blip),
            "LAVIS": self._lavis,
        }

    def result(self, name: str) -> Result:
        """A contestant that fails does not stop the others."""
        if name not in self.results:
            print(name, file=sys.stderr, flush=True)
            try:
                seconds, result = timed(self._jobs[name])
                self.results[name] = {**result, "wall_seconds": seconds}
            except JobError as error:
                print(error, file=sys.stderr, flush=True)
                self.results[name] = {"absent": str(error).strip().splitlines()[-1], "failed": True}
        return self.results[name]

    def _needed(self, name: str) -> Result:
        if "absent" in (result := self.result(name)):
            raise JobError(f"it needs {name}.")
        return result

    def _ours(self, task: str, **job: object) -> Result:
        return launch(sys.executable, "job.py", {"task": task, "folder": self._folder, **job})

    def _answer(self, model: str, workloads: Sequence[str], **settings: object) -> Result:
        count = self._scale.peer_questions
        return self._ours(
            "answer", model=model, workloads=workloads, settings=settings, latency_questions=count
        )

    def _ensemble(self, precision: str) -> Result:
        if not self._args.model:
            self._needed("default training")
        model = self._args.model or self._folder / "training-auto"
        return self._answer(str(model), ["five"], tiles=1, precision=precision)

    def _train(self, workload: str, precision: str, *options: str, only_steps: bool) -> Result:
        output = self._folder / f"{workload}-{precision}"
        job = {"workload": workload, "output": output, "only_steps": only_steps}
        return self._ours(
            "train", options=["run.device=cpu", f"model.precision={precision}", *options], **job
        )

    def _adapters(self, precision: str) -> Result:
        model = ["model.arch=smolvlm", f"model.weights={self._args.smolvlm}", "model.tiles=1"]
        every_row = "datasets.coco_vqa.calibration_share=0"
        return self._train(
            "adapters", precision, *model, every_row, f"run.max_epoch={EPOCHS}", only_steps=True
        )

    def _default_training(self, precision: str) -> Result:
        options = [f"model.weights={self._args.blip}", f"model.smolvlm_weights={self._args.smolvlm}"]
        options += [] if self._scale.stops_early else [f"run.max_epoch={EPOCHS}", "model.tiles=1"]
        return self._train("training", precision, *options, only_steps=False)

    def _peer(self, peer: str, workloads: Sequence[str], python: str = "", **changes: object) -> Result:
        """Its settings are tried in one process, and the best is timed in another."""
        job: Job = {
            "folder": self._folder,
            "peer": peer,
            "workloads": workloads,
            "weights": self._args.smolvlm,
        }
        job |= {"tiles": 1, "epochs": 1, "batches": self._scale.batches}
        job |= {"questions": self._scale.peer_questions, **changes}
        python, tuning = python or self._args.peers, {}
        if "setting" not in job:
            tuning = launch(python, "peers.py", {**job, "task": "tune"})
            job["setting"] = tuning["trials"][0]["setting"]
        return tuning | launch(python, "peers.py", {**job, "task": "time"})

    def _transformers(self, workload: str, precision: str = "", **changes: object) -> Result:
        """With the best of the settings that it has tried, or the best in that precision."""
        settings = (trial["setting"] for trial in self._needed("transformers")["trials"])
        setting = next(setting for setting in settings if precision in ("", setting["precision"]))
        return self._peer("SmolVLM", [workload], setting=setting, **changes)

    def _lavis(self) -> Result:
        if not find_spec("lavis"):
            return {"absent": "it is not installed."}
        return self._peer("LavisBlip", _BOTH, sys.executable, weights=self._args.blip)

    def _llama_cpp(self) -> Result:
        if not (server := self._args.llama_server):
            return {"absent": "llama-server is not on the PATH, and --llama-server does not name it."}
        job = {"task": "convert", "folder": self._folder, "weights": self._args.smolvlm}
        threads = launch(self._args.peers, "peers.py", job)["threads"]
        # Its server reads images one at a time, however many requests it is sent.
        return self._peer("LlamaCpp", _BOTH, server=server, threads=threads, batches=[1])


def method(args: argparse.Namespace, source: str) -> list[str]:
    scale = SCALES[args.scale]
    default = "stops early as usual" if scale.stops_early else "is held to three epochs and one tile"
    return [
        f"The scale is {args.scale}, on {source}. Each figure is one measurement, after a warm-up.",
        f"Times are for each question. Peers are slow, so they take only the first {scale.peer_questions} "
        f"of a workload, but all the receipts, which have up to {RECEIPT_TILES} tiles on a side.",
        f"Peers try each precision with each attention, then batches of {_listed(scale.batches)}, and encode "
        "an image again for each question. llama.cpp takes one question at a time, and keeps the last image.",
        "peft keeps nothing between epochs, so its time is three times that of those steps. "
        "Our adapters' time is that of all their steps, image encoding included.",
        f"Default training is the whole call, with loading, validation and the report, and {default}.",
        f"The ensemble is {'the run given as --model' if args.model else 'the one that it trains'}.",
    ]


def _listed(values: Sequence[object]) -> str:
    return " and ".join(", ".join(map(str, values)).rsplit(", ", 1))


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser, defaults = argparse.ArgumentParser(description=__doc__), EnsembleSettings()
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--scale", choices=SCALES, default="full", help="default: full")
    parser.add_argument("--int8", action="store_true", help="time our side in int8 too")
    parser.add_argument(
        "--model",
        type=Path,
        metavar="RUN",
        help="an ensemble trained on this data; by default one is trained",
    )
    parser.add_argument(
        "--peers",
        default=sys.executable,
        metavar="PYTHON",
        help="one that has benchmarks/peers.txt installed",
    )
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), metavar="PROGRAM")
    parser.add_argument("--blip", default=defaults.weights, metavar="WEIGHTS")
    parser.add_argument("--smolvlm", default=defaults.smolvlm_weights, metavar="WEIGHTS")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("output/bench.json"), help="the tables go beside it, as .md"
    )
    args = parser.parse_args(words)
    if args.model and not args.model.is_dir():
        parser.error(f"{args.model} is not a run's folder")
    for program in filter(None, [args.peers, args.llama_server]):
        if not shutil.which(program):
            parser.error(f"{program} is not a program")
    return args


def entrants(rows: Sequence[str], *, int8: bool = False) -> list[str]:
    """llama.cpp comes last, so that a run which is cut short has a figure in as many rows as can be."""
    groups = ((TARGETS[row].ours, *TARGETS[row].peers) if row in TARGETS else [row] for row in rows)
    names = [name for group in groups for name in group]
    names += [TARGETS[row].ours + IN_INT8 for row in rows if int8 and row in TARGETS and row != "float32"]
    return sorted(names, key=lambda name: name == "llama.cpp")


def main(words: Sequence[str] | None = None) -> None:
    args = parse(words)
    with tempfile.TemporaryDirectory() as folder:
        notes = method(args, write_workloads(Path(folder), SCALES[args.scale]))
        contestants = Contestants(args, Path(folder))
        saved = {"results": contestants.results, "chosen": args.only, "notes": notes}
        for name in entrants(args.only, int8=args.int8):
            contestants.result(name)
            write_json(args.output, saved)
            write_text(args.output.with_suffix(".md"), markdown(**saved))
    print(markdown(**saved))
    if failed := [name for name, result in contestants.results.items() if result.get("failed")]:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
