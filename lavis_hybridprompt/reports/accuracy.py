"""One model's accuracy as text: overall, by answer type and by topic."""

from collections.abc import Mapping
from typing import Any

from lavis_hybridprompt.reports.tables import interval_text, markdown_table, points_text, questions_text

BREAKDOWNS = {"by_type": "Answer type", "by_topic": "Topic"}


def accuracy_table(report: Mapping[str, Any]) -> str:
    """The headline figure, then a Markdown table for each breakdown, largest group first."""
    summary = [
        f"Accuracy: {points_text(report['accuracy'])} (95% interval {interval_text(report['interval'])})",
        f"Metric: {report['metric']}, on {questions_text(report['questions'])}",
    ]
    if "coverage" in report:
        summary.append(coverage_text(report))
    if "calibration_error" in report:
        summary.append(f"Calibration error: {report['calibration_error']:.3f}")
    if report.get("lavis_accuracy") is not None:
        summary.append(f"By LAVIS's own scorer: {points_text(report['lavis_accuracy'])}")
    summary += [f"Note: {report[key]}" for key in ("note", "lavis_note") if report.get(key)]
    summary += report.get("warnings", ())
    tables = [
        _breakdown(heading, report[key], report["counts"][key])
        for key, heading in BREAKDOWNS.items()
        if report[key]
    ]
    return "\n\n".join(["\n".join(summary), *tables])


def training_summary(metrics: Mapping[str, Any]) -> str:
    """A run that an earlier release finished lacks some of these figures."""

    def estimate(suffix: str) -> str:
        interval = metrics.get(f"interval{suffix}")
        return points_text(metrics[f"accuracy{suffix}"]) + (
            f" ({interval_text(interval)})" if interval else ""
        )

    lines = [f"Recipe: {metrics['recipe']}"] if "recipe" in metrics else []
    lines.append(
        f"{metrics['metric']}: {estimate('_before')} before training, {estimate('')} after, "
        f"with 95% intervals, on {questions_text(metrics['questions'])}"
    )
    if metrics.get("kept", [metrics.get("recipe")]) != [metrics.get("recipe")]:
        lines.append(f"Experts kept: {', '.join(metrics['kept'])}")
    if not metrics["best_epoch"]:
        lines.append("Training did not help, so the model is as it was before.")
    return "\n".join(filter(None, [*lines, metrics.get("note"), *metrics.get("warnings", ())]))


def coverage_text(report: Mapping[str, Any]) -> str:
    if report["accuracy_answered"] is None:
        return "Coverage: no question was answered"
    return (
        f"Coverage: {points_text(report['coverage'])}% of the questions were answered, "
        f"with an accuracy of {points_text(report['accuracy_answered'])}"
    )


def _breakdown(heading: str, accuracies: Mapping[str, float], counts: Mapping[str, int]) -> str:
    names = sorted(accuracies, key=lambda name: (-counts[name], name))
    rows = [[name, points_text(accuracies[name]), f"{counts[name]:,}"] for name in names]
    return markdown_table([heading, "Accuracy", "Questions"], rows)
