"""The targets, and the benchmark's results as Markdown. Give it a saved JSON file to print them again."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from measure import Result

from lavis_hybridprompt.reports.tables import markdown_table

Results = Mapping[str, Result]
"""By contestant."""


class Target(NamedTuple):
    title: str
    ratio: float | None
    workload: str
    ours: str
    peers: tuple[str, ...]
    """The best of those that ran counts."""
    measure: str = "seconds"


_SMOLVLM, _BLIP = ("transformers",), ("transformers BLIP", "LAVIS")
_ANY, _FLOAT32 = (*_SMOLVLM, "llama.cpp"), ("transformers, float32",)
TARGETS = {
    "five": Target("`smolvlm`, five questions an image", 8, "five", "smolvlm", _SMOLVLM),
    "five-llama": Target("The same, against llama.cpp", None, "five", "smolvlm", ("llama.cpp",)),
    "float32": Target("The same, all in float32", None, "five", "smolvlm, float32", _FLOAT32),
    "one": Target("`smolvlm`, one question an image", 2, "one", "smolvlm", _ANY),
    "latency": Target("`smolvlm`, latency", 2, "latency", "smolvlm", _ANY),
    "receipts": Target(
        "`smolvlm`, receipts with tiles", 5, "receipts", "smolvlm, tiles", ("transformers, tiles",)
    ),
    "adapters": Target("`smolvlm` adapters, three epochs", 8, "training", "smolvlm adapters", ("peft",)),
    "ensemble": Target("Default ensemble, five questions an image", 3, "five", "ensemble", _SMOLVLM),
    "memory": Target("The same, less memory", 1, "five", "ensemble", _FLOAT32, "memory"),
    "blip-five": Target("BLIP, five questions an image", 10, "five", "base", _BLIP),
    "blip-one": Target("BLIP, one question an image", 2.5, "one", "base", _BLIP),
    "blip-latency": Target("BLIP, latency", 2.5, "latency", "base", _BLIP),
    "training": Target("Default training, all experts", 4, "training", "default training", ("peft",)),
}
IN_INT8 = " in int8"
_UNITS = {"seconds": "{:.3f} s", "memory": "{:.2f} GB"}


def markdown(results: Results, chosen: Sequence[str], notes: Sequence[str]) -> str:
    targets = []
    for target in (TARGETS[name] for name in chosen if name in TARGETS):
        targets.append(_target_row(target, results))
        if (ours := target.ours + IN_INT8) in results:
            targets.append(_target_row(target._replace(title=target.title + IN_INT8, ours=ours), results))
    timings = [
        [name, workload, t["setting"], str(t["questions"]), f"{t['seconds']:.3f}", f"{t['memory']:.2f}"]
        for name, result in results.items()
        for workload, t in result.get("timings", {}).items()
    ]
    trials = [
        [name, "; ".join(f"{', '.join(t['setting'].values())}: {t['seconds']:.2f}" for t in result["trials"])]
        for name, result in results.items()
        if "trials" in result
    ]
    rates = [
        [name, f"{r['rate']:.0f}", f"{r['peak']:.0f}", f"{r['rate'] / r['peak']:.0%}"]
        for name, r in results.get("encoders", {}).get("rates", {}).items()
    ]
    tables = [
        (["Workload", "Ours", "Best peer", "Ratio", "Target", "Same answers"], targets),
        (["Contestant", "Workload", "Setting", "Questions", "s a question", "Peak GB"], timings),
        (["Peer", "Settings tried, with the seconds for one question"], trials),
        (["Image encoder", "GFLOP/s", "One large product", "Share of that peak"], rates),
    ]
    threads = sorted({result["threads"] for result in results.values() if "threads" in result})
    absent = [f"{name} did not run: {r['absent']}" for name, r in results.items() if "absent" in r]
    builds = "; ".join(dict.fromkeys(result["build"] for result in results.values() if "build" in result))
    notes = [f"Threads: {' or '.join(map(str, threads))}. Peers: {builds or 'none'}.", *notes, *absent]
    parts = [markdown_table(header, rows) for header, rows in tables if rows]
    return "\n\n".join([*parts, "\n".join(f"- {note}" for note in notes)]) + "\n"


def _target_row(target: Target, results: Results) -> list[str]:
    def timing(name: str) -> Result | None:
        return results.get(name, {}).get("timings", {}).get(target.workload)

    ours, peers = timing(target.ours), {name: found for name in target.peers if (found := timing(name))}
    goal = f"{target.ratio:g}x" if target.ratio else "none"
    if not (ours and peers):
        return [target.title, "", "", "not measured", goal, ""]
    name = min(peers, key=lambda name: peers[name][target.measure])
    own, theirs, unit = ours[target.measure], peers[name][target.measure], _UNITS[target.measure]
    if target.ratio:
        goal += ", met" if theirs / own >= target.ratio else ", missed"
    same = "" if target.ours.startswith("ensemble") else _agreement(ours["answers"], peers[name]["answers"])
    return [
        target.title,
        unit.format(own),
        f"{unit.format(theirs)} ({name})",
        f"{theirs / own:.2f}x",
        goal,
        same,
    ]


def _agreement(ours: Sequence[str], theirs: Sequence[str]) -> str:
    """Shows that both do the same work. Peers decode greedily and we search, so a few may differ."""
    same = [_plain(own) == _plain(their) for own, their in zip(ours, theirs, strict=False)]
    return f"{sum(same)} of {len(same)}" if same else ""


def _plain(answer: str) -> str:
    return answer.strip().rstrip(".").casefold()


if __name__ == "__main__":
    print(markdown(**json.loads(Path(sys.argv[1]).read_bytes())))
