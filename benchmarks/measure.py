"""Running one job in a process of its own. Peers import this, so it needs only the standard library."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

Job = Result = Row = dict[str, Any]
_JOB = "BENCHMARK_JOB"


class JobError(Exception):
    pass


def launch(python: str, script: str, job: Job) -> Result:
    """The job starts with an empty feature cache, while downloaded weights stay where they are."""
    with tempfile.TemporaryDirectory() as cache:
        hub = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        environment = {"HF_HOME": str(hub), **os.environ, "XDG_CACHE_HOME": cache}
        environment[_JOB] = json.dumps(job, default=str)
        command = [python, Path(__file__).with_name(script)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise JobError(f"{script} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def is_launched() -> bool:
    return _JOB in os.environ


def carry_out(tasks: Mapping[str, Callable[[Job], Result]]) -> None:
    """The other end of `launch`."""
    job = json.loads(os.environ[_JOB])
    print(json.dumps(tasks[job["task"]](job)))


def timed(work: Callable[..., Any], *arguments: object, **keywords: object) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - started, result


def peak_gb() -> float:
    """Of this process so far, or of a child that has ended, if that took more."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak / 1e9 * (1 if sys.platform == "darwin" else 1024)


def timing(seconds: float, questions: int, answers: Sequence[str] = (), **details: object) -> Result:
    """`seconds` is for each question."""
    return {"seconds": seconds, "questions": questions, "answers": answers, "memory": peak_gb(), **details}


def rows_of(job: Job, workload: str) -> list[Row]:
    return json.loads(Path(job["folder"], f"{workload}.json").read_bytes())
