from lavis_hybridprompt.reports.accuracy import accuracy_table

REPORT = {
    "accuracy": 38.94,
    "interval": [35.0, 43.06],
    "metric": "VQA accuracy",
    "questions": 1500,
    "by_type": {"number": 20.0, "yes/no": 61.26},
    "by_topic": {},
    "counts": {"by_type": {"number": 300, "yes/no": 1200}, "by_topic": {}},
}


def test_the_largest_group_comes_first_and_an_empty_breakdown_is_left_out():
    assert accuracy_table(REPORT).splitlines() == [
        "Accuracy: 38.9 (95% interval 35.0 to 43.1)",
        "Metric: VQA accuracy, on 1,500 questions",
        "",
        "| Answer type | Accuracy | Questions |",
        "| ----------- | -------: | --------: |",
        "| yes/no      |     61.3 |     1,200 |",
        "| number      |     20.0 |       300 |",
    ]


def test_optional_parts_are_shown_even_at_zero():
    extras = {"lavis_accuracy": 0.0, "note": "One answer a question.", "by_topic": {"color": 0.0}}
    lines = accuracy_table(REPORT | extras | {"counts": REPORT["counts"] | {"by_topic": {"color": 4}}})
    assert lines.splitlines()[2:4] == ["By LAVIS's own scorer: 0.0", "Note: One answer a question."]
    assert lines.endswith("| color |      0.0 |         4 |")


def test_coverage_and_warnings_are_printed():
    report = {
        "accuracy": 40,
        "interval": [30, 50],
        "metric": "anls",
        "questions": 9,
        "by_type": {},
        "by_topic": {},
    }
    text = accuracy_table(report | {"coverage": 50, "accuracy_answered": 80, "warnings": ["It loses."]})
    assert text.splitlines()[2:] == [
        "Coverage: 50.0% of the questions were answered, with an accuracy of 80.0",
        "It loses.",
    ]
    assert "no question was answered" in accuracy_table(report | {"coverage": 0, "accuracy_answered": None})
