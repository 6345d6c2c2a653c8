"""A run's loss, accuracy and learning-rate curves, drawn from its log."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lavis_hybridprompt.reports.figures import AMBER, BLUE, GREEN, GREY, INK, ORANGE, PINK, SKY, png_figure
from lavis_hybridprompt.reports.tables import points_text

Entry = Mapping[str, Any]

MOST_POINTS = 150
"""Longer loss curves are averaged down to this many points, or noise would hide the trend."""


def draw_curves(log: Sequence[Entry], path: Path) -> None:
    """Draw the `train` and `validation` events of a log as a PNG. Either kind may be absent."""
    training, validation = _events(log, "train"), _events(log, "validation")
    with png_figure(path, 12, 3.9) as figure:
        losses, accuracy, rate = figure.subplots(1, 3, sharex=True, width_ratios=[5, 4, 3])
        for axes, title, draw, entries in (
            (losses, "Training loss", _draw_losses, training),
            (accuracy, "Validation accuracy", _draw_accuracy, validation),
            (rate, "Learning rate", _draw_rate, training),
        ):
            axes.set(title=title, xlabel="Step")
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
            if entries:
                draw(axes, entries)
            else:
                axes.text(0.5, 0.5, "Nothing logged", color=GREY, ha="center", transform=axes.transAxes)
                axes.set_yticks([])
                axes.grid(False)


def _events(log: Sequence[Entry], event: str) -> list[Entry]:
    """In step order. A resumed run logs some steps again, and the later entry is the one that counted."""
    by_step = {entry["step"]: entry for entry in log if entry.get("event") == event}
    return [by_step[step] for step in sorted(by_step)]


def _draw_losses(axes: Axes, entries: Sequence[Entry]) -> None:
    names = list(dict.fromkeys(name for entry in entries for name in entry["losses"]))
    colours = cycle([BLUE, ORANGE, GREEN, PINK, SKY, AMBER])
    lines = []
    for name in names:
        logged = [(entry["step"], entry["losses"][name]) for entry in entries if name in entry["losses"]]
        points = np.array(logged, dtype=float)
        runs = np.array_split(points, min(len(points), MOST_POINTS))
        steps, means = np.array([run.mean(axis=0) for run in runs]).T
        colour, width = (INK, 2.0) if name == "total" else (next(colours), 1.4)
        lines += axes.plot(steps, means, color=colour, linewidth=width, marker=_marker(len(points)))
    if len(entries) > MOST_POINTS:
        axes.set_ylabel("Mean over nearby steps")
    axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)


def _draw_accuracy(axes: Axes, entries: Sequence[Entry]) -> None:
    steps, accuracies = [entry["step"] for entry in entries], [entry["accuracy"] for entry in entries]
    axes.plot(steps, accuracies, color=BLUE, marker="o", markersize=4)
    if steps[0] == 0:
        label = f"before training: {points_text(accuracies[0])}"
        axes.axhline(accuracies[0], color=GREY, linestyle="--", linewidth=1, label=label)
    best = max(entries, key=lambda entry: entry["accuracy"])
    label = f"best: {points_text(best['accuracy'])} at step {best['step']:,}"
    axes.plot(best["step"], best["accuracy"], "o", color=ORANGE, markersize=8, label=label)
    # The room below the curve is for the legend.
    low, high = min(accuracies), max(accuracies)
    span = max(high - low, 1.0)
    axes.set(ylabel=f"{best['metric']} (%)", ylim=(low - 0.3 * span, high + 0.1 * span))
    axes.set_yticks([tick for tick in axes.get_yticks()[1:-1] if 0 <= tick <= 100])
    axes.legend(loc="lower right")


def _draw_rate(axes: Axes, entries: Sequence[Entry]) -> None:
    steps, rates = [entry["step"] for entry in entries], [entry["lr"] for entry in entries]
    axes.plot(steps, rates, color=GREY, marker=_marker(len(entries)))
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.1e}" if rate else "0")


def _marker(points: int) -> str:
    """A line through one point would not show."""
    return "o" if points == 1 else ""
