import pytest
from PIL import Image

from lavis_hybridprompt.reports.comparison import comparison_table, draw_comparison


def row(model, accuracy, difference, train_seconds):
    return {
        "model": model,
        "accuracy": accuracy,
        "interval": [accuracy - 3, accuracy + 4],
        "difference": difference,
        "difference_interval": None if difference is None else [difference - 2, difference + 2],
        "train_seconds": train_seconds,
        "answer_seconds": 61.25,
        "metric": "exact match",
        "questions": 1112,
        "by_type": {},
    }


def test_the_table_names_the_metric_and_the_reference():
    rows = [row("hybrid", 33, 1.0, 9000), row("blip", 32, None, 600), row("untrained", 32, 0.0, 0)]
    assert comparison_table(rows).splitlines() == [
        "| Model     | Accuracy | 95% interval | Difference | 95% interval | Training | Answering |",
        "| --------- | -------: | -----------: | ---------: | -----------: | -------: | --------: |",
        "| hybrid    |     33.0 | 30.0 to 37.0 |       +1.0 | -1.0 to +3.0 |    2.5 h |    61.2 s |",
        "| blip      |     32.0 | 29.0 to 36.0 |  reference |              | 10.0 min |    61.2 s |",
        "| untrained |     32.0 | 29.0 to 36.0 |       +0.0 | -2.0 to +2.0 |     none |    61.2 s |",
        "",
        "Metric: exact match, on 1,112 questions. Differences are paired, in points, against blip.",
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [2, 12])
def test_the_plot_gives_each_model_a_line_under_its_own_name(tmp_path, saved_figures, count):
    rows = [row(rf"$\model{{{place}$", 30 + place, place or None, 0) for place in range(count)]
    draw_comparison(rows, tmp_path / "comparison.png")
    accuracy, difference, *_ = saved_figures[0].axes
    assert [label.get_text() for label in accuracy.get_yticklabels()] == [row["model"] for row in rows]
    assert accuracy.lines[-2].get_xydata().tolist() == [[end, count - 1] for end in rows[-1]["interval"]]
    assert [text.get_text() for text in difference.texts[:2]] == ["reference", "+1.0"]
    with Image.open(tmp_path / "comparison.png") as picture:
        assert picture.format == "PNG"
