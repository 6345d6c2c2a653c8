"""Several models on the same questions, as a table and as a plot.

A row has `model`, `accuracy`, `interval`, `difference`, `difference_interval`, `train_seconds`,
`answer_seconds`, `metric` and `questions`. The reference is the row whose `difference` is None.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from lavis_hybridprompt.reports.figures import BLUE, GREY, png_figure
from lavis_hybridprompt.reports.tables import (
    interval_text,
    markdown_table,
    one_line,
    points_text,
    questions_text,
)

Row = Mapping[str, Any]

TIMES = {"train_seconds": "Training", "answer_seconds": "Answering"}
LONGEST_PLOTTED_NAME = 36


def comparison_table(rows: Sequence[Row]) -> str:
    header = ["Model", "Accuracy", "95% interval", "Difference", "95% interval", *TIMES.values()]
    return f"{markdown_table(header, [_cells(row) for row in rows])}\n\n{_caption(rows)}"


def draw_comparison(rows: Sequence[Row], path: Path) -> None:
    """Draw accuracies, paired differences and times side by side as a PNG, one line a model."""
    with png_figure(path, 12, 1.3 + 0.48 * len(rows)) as figure:
        accuracy, difference, *times = figure.subplots(1, 4, sharey=True, width_ratios=[3, 3, 2, 2])
        accuracy.set_title("Accuracy (%), 95% interval")
        difference.set_title("Paired difference (points)")
        difference.axvline(0, color=GREY, linewidth=1, linestyle=":")
        for place, row in enumerate(rows):
            _draw_estimate(accuracy, place, row["accuracy"], row["interval"], _colour(row), signed=False)
            if row["difference"] is None:
                difference.plot(0, place, "o", color=GREY)
                _label(difference, place, 0, "reference")
            else:
                _draw_estimate(
                    difference, place, row["difference"], row["difference_interval"], BLUE, signed=True
                )
        for axes in (accuracy, difference):
            axes.margins(x=0.15)
        for axes, (key, title) in zip(times, TIMES.items(), strict=True):
            axes.set_title(f"{title} time")
            _draw_times(axes, [row[key] for row in rows], [_colour(row) for row in rows])
        accuracy.set_yticks(range(len(rows)), [_short_name(row["model"]) for row in rows])
        accuracy.set_ylim(len(rows) - 0.5, -0.8)
        for axes in figure.axes:
            axes.grid(False, axis="y")
            axes.tick_params(axis="y", length=0)
        figure.supxlabel(_caption(rows), fontsize=10, color=GREY)


def _cells(row: Row) -> list[str]:
    difference = ["reference", ""]
    if row["difference"] is not None:
        difference = [
            points_text(row["difference"], signed=True),
            interval_text(row["difference_interval"], signed=True),
        ]
    accuracy = [points_text(row["accuracy"]), interval_text(row["interval"])]
    return [row["model"], *accuracy, *difference, *(_duration(row[key]) for key in TIMES)]


def _caption(rows: Sequence[Row]) -> str:
    caption = f"Metric: {rows[0]['metric']}, on {questions_text(rows[0]['questions'])}."
    reference = next((row["model"] for row in rows if row["difference"] is None), None)
    if reference is not None:
        caption += f" Differences are paired, in points, against {reference}."
    return one_line(caption)


def _draw_estimate(
    axes: Axes, place: int, value: float, interval: Sequence[float], colour: str, *, signed: bool
) -> None:
    axes.plot(interval, [place, place], color=colour, linewidth=2, marker="|")
    axes.plot(value, place, "o", color=colour)
    _label(axes, place, value, points_text(value, signed=signed))


def _label(axes: Axes, place: int, value: float, text: str) -> None:
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
    axes.annotate(
        text, (value, place), xytext=(0, 7), textcoords="offset points", ha="center", size=9, bbox=backing
    )


def _draw_times(axes: Axes, seconds: Sequence[float], colours: Sequence[str]) -> None:
    bars = axes.barh(range(len(seconds)), seconds, height=0.45, color=colours)
    axes.bar_label(bars, [_duration(time) for time in seconds], padding=4, size=9)
    axes.set(xlim=(0, 1.5 * max(seconds) or 1), xticks=[])
    axes.spines["bottom"].set_visible(False)


def _colour(row: Row) -> str:
    return GREY if row["difference"] is None else BLUE


def _short_name(name: str) -> str:
    """Cut from the middle, since variants of a model differ at the end."""
    half = LONGEST_PLOTTED_NAME // 2
    return one_line(name if len(name) <= LONGEST_PLOTTED_NAME else f"{name[:half]}…{name[1 - half :]}")


def _duration(seconds: float) -> str:
    if seconds == 0:
        return "none"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
