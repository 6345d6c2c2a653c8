"""Time this package beside stock LAVIS and transformers: same weights, resolution, questions and threads.

Each contestant runs in its own process, from image files to answers, with an empty feature cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import OURS, PEERS, Results, tables
from workload import write_workloads

HERE = Path(__file__).parent
JOBS = [
    *(("answer", name, "float32") for name in PEERS),
    *(("answer", name, "bfloat16") for name in PEERS),
    *(("answer", name, precision) for precision in ("auto", "float32") for name in OURS),
    ("train", "lavis", "float32"),
    ("train", "lavis", "bfloat16"),
    ("train", "all_weights", "auto"),
    ("train", "default", "auto"),
    ("train", "template", "auto"),
    ("peak", "matmul", "auto"),
]


def run_process(command: list[str]) -> tuple[str, float]:
    """The process's output and its wall time."""
    with tempfile.TemporaryDirectory() as cache:
        hub = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        environment = {"HF_HOME": str(hub), **os.environ, "XDG_CACHE_HOME": cache}
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *command], env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="questions with answers (default: see docs/performance.md)")
    parser.add_argument("--answers", type=Path, help="the answer list to rank")
    parser.add_argument("-o", "--output", type=Path, default=Path("output/bench.json"))
    args = parser.parse_args()

    results: Results = {}
    with tempfile.TemporaryDirectory() as folder:
        image, question = write_workloads(Path(folder), args.data, args.answers)
        # Training comes first, because it makes the models that answer later.
        for job in sorted(JOBS, key=lambda job: job[0] != "train"):
            print(*job, file=sys.stderr, flush=True)
            output, _ = run_process([str(HERE / "job.py"), folder, *job])
            results[" ".join(job)] = json.loads(output.splitlines()[-1])
        ask = ["-m", "lavis_hybridprompt", "ask", image, question]
        for name, command in {
            "zoo": ask,
            **{name: [*ask, "--model", f"{folder}/{name}"] for name in OURS[1:]},
            "lavis": [str(HERE / "minimal_lavis.py"), image, question, f"{folder}/blip_vqa.pth"],
        }.items():
            results[f"process {name}"] = {"seconds": min(run_process(command)[1] for _ in range(2))}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text(json.dumps(results, indent=1))
    print(tables(results))


if __name__ == "__main__":
    main()
