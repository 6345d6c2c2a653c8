"""Load `hybridprompt serve` on loopback: are its answers `ask`'s, is any lost, and does its memory grow?

Also times a second question about an image against the first.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx
import psutil

import lavis_hybridprompt as hp
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record

START_SECONDS = REPLY_SECONDS = 600
TIMED_IMAGES = 10


class Outcome(NamedTuple):
    best: dict[str, Any] | None
    """None if the request was lost or refused."""
    seconds: float
    memory_mb: float


class Server:
    def __init__(self, client: httpx.Client, process: psutil.Process) -> None:
        self.client, self.process = client, process

    def ask(self, record: Record) -> Outcome:
        files = {"image": Path(record.image).read_bytes()}
        fields = {"question": record.question, "choices": list(record.choices)}
        start = time.perf_counter()
        try:
            best = (
                self.client.post("/ask", files=files, data=fields).raise_for_status().json()[0]["answers"][0]
            )
        except httpx.HTTPError as error:
            print(f"{record.where}: {error!r}", file=sys.stderr)
            best = None
        return Outcome(best, time.perf_counter() - start, self.process.memory_info().rss / 1e6)

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextmanager
def started(model: str, precision: str | None) -> Iterator[Server]:
    words = ["serve", "--model", model, "--port", "0", *(["--precision", precision] if precision else [])]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "lavis_hybridprompt", *words], stdout=file, stderr=file
        )
        try:
            for _ in range(10 * START_SECONDS):
                found = re.search(r"Serving at (http://127\.0\.0\.1:\d+) ", log.read_text())
                if found or process.poll() is not None:
                    break
                time.sleep(0.1)
            if not found:
                raise SystemExit(f"The server did not start:\n{log.read_text()}")
            with httpx.Client(base_url=found[1], timeout=REPLY_SECONDS, trust_env=False) as client:
                yield Server(client, psutil.Process(process.pid))
        finally:
            process.kill()
            process.wait()


def time_second_questions(server: Server, groups: Sequence[Sequence[Record]]) -> dict[str, float]:
    """One client, on images that the server has not seen. CPU time is the fairer figure on a busy machine."""
    seconds, cpu = defaultdict(list), defaultdict(list)
    for group in groups:
        for turn, record in zip(("first", "second"), group, strict=False):
            before = server.cpu_seconds()
            outcome = server.ask(record)
            if outcome.best is None:
                raise SystemExit("The server did not answer.")
            seconds[turn].append(outcome.seconds)
            cpu[turn].append(server.cpu_seconds() - before)
    return {
        **{f"{turn}_seconds": round(median(values), 3) for turn, values in seconds.items()},
        "speed_up": round(median(seconds["first"]) / median(seconds["second"]), 1),
        "speed_up_in_cpu_time": round(sum(cpu["first"]) / max(sum(cpu["second"]), 0.01), 1),
    }


def apply_load(
    server: Server, records: Sequence[Record], clients: int
) -> tuple[list[Outcome], dict[str, Any]]:
    health, start = [], time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(server.ask, record) for record in records]
        while not health or wait(futures, timeout=0.5).not_done:  # each request ends by its own timeout
            health.append(server.client.get("/health").raise_for_status().elapsed.total_seconds())
    outcomes, seconds = [future.result() for future in futures], time.perf_counter() - start
    latencies = sorted(outcome.seconds for outcome in outcomes)
    tenths = defaultdict(list)
    for place, outcome in enumerate(outcomes):
        tenths[10 * place // len(outcomes)].append(outcome.memory_mb)
    return outcomes, {
        "requests": len(records),
        "clients": clients,
        "images": len({record.image for record in records}),
        "lost": sum(outcome.best is None for outcome in outcomes),
        "requests_a_second": round(len(records) / seconds, 2),
        "median_seconds": round(median(latencies), 3),
        "slowest_seconds": round(latencies[-1], 3),
        "health_median_ms": round(1000 * median(health), 1),
        "health_slowest_ms": round(1000 * max(health), 1),
        "memory_mb_by_tenth": [round(median(values)) for values in tenths.values()],
    }


def compare(
    answerer: hp.Answerer, records: Sequence[Record], outcomes: Sequence[Outcome]
) -> dict[str, float]:
    """With each question asked alone, as `ask` does, but on a picture that is opened once."""
    by_image = defaultdict(lambda: defaultdict(list))
    for record, outcome in zip(records, outcomes, strict=True):
        if outcome.best:
            by_image[record.image][record.question, record.choices].append(outcome.best)
    unlike, gap = 0, 0.0
    for image, asked in by_image.items():
        picture = answerer.open(image)
        for (question, choices), replies in asked.items():
            [[alone]] = answerer.rank([picture], [question], 1, [choices])
            unlike += sum(reply["answer"] != alone.answer for reply in replies)
            gap = max(gap, *(abs(reply["score"] - alone.score) for reply in replies))
    return {"answers_unlike_asks": unlike, "largest_score_difference": gap}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="questions about image files, with several on an image")
    parser.add_argument("--model", default="base")
    parser.add_argument("--precision")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=16)
    args = parser.parse_args()

    by_image = defaultdict(list)
    for record in read_records(args.data):
        by_image[record.image].append(record)
    groups, shuffler = list(by_image.values()), random.Random(0)
    shuffler.shuffle(groups)
    timed = [group for group in groups if len(group) > 1][:TIMED_IMAGES]
    if not timed or min(args.requests, args.clients) < 1:
        parser.error("it needs a request, a client, and an image with two questions")
    # Whole images' questions, repeated if there are too few, in an order that spreads each image out.
    rows = [record for group in reversed(groups) for record in group]
    records = [rows[place % len(rows)] for place in range(args.requests)]
    shuffler.shuffle(records)

    with started(args.model, args.precision) as server:
        second_question = time_second_questions(server, timed)
        outcomes, load = apply_load(server, records, args.clients)
    load |= compare(hp.load(args.model, precision=args.precision), records, outcomes)
    print(json.dumps({"load": load, "second_question": second_question}, indent=1))
    sys.exit(bool(load["lost"] or load["answers_unlike_asks"]))


if __name__ == "__main__":
    main()
