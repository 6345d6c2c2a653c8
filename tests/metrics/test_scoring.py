import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.metrics import METRICS, calibration_error, score

SEEDED = settings(derandomize=True, deadline=None, max_examples=60)
answers = st.sampled_from(["yes", "Yes!", "two", "2", "a dog", "1,000"]) | st.text(min_size=1, max_size=4)
cases = st.lists(st.tuples(answers, st.lists(answers, min_size=10, max_size=10)), min_size=1, max_size=8)


def scored(pairs, metric=None, image="/{}.jpg", **options):
    records = [
        Record(n, image.format(n), "What?", tuple(known), row=n) for n, (_, known) in enumerate(pairs, 1)
    ]
    return score(records, [prediction for prediction, _ in pairs], metric, **options)


@SEEDED
@given(cases, st.sampled_from(list(METRICS)))
def test_order_is_irrelevant_and_groups_add_up(pairs, metric):
    report = scored(pairs, metric).report
    backwards = scored([(p, known[::-1]) for p, known in pairs[::-1]], metric).report
    assert backwards["accuracy"] == pytest.approx(report["accuracy"])
    for name, counts in report["counts"].items():
        total = sum(report[name][group] * count for group, count in counts.items())
        assert total / len(pairs) == pytest.approx(report["accuracy"])


@SEEDED
@given(st.lists(answers, min_size=1, max_size=9))
def test_with_few_answers_any_of_them_is_right(references):
    report = scored([(answer, references) for answer in references]).report
    assert (report["metric"], report["accuracy"]) == ("exact_match", 100)
    assert "lavis_accuracy" not in report


def test_rows_that_cannot_be_scored_are_named():
    with pytest.raises(InputError, match="row 3: 2 answers, where most rows have ten"):
        scored([("a", ["a"] * 10), ("a", ["a"] * 10), ("a", ["a"] * 2)])
    with pytest.raises(InputError, match="row 2: there is no answer"):
        scored([("a", ["a"]), ("a", [])])
    with pytest.raises(InputError, match="row 1: 1 answer; the VQA accuracy needs at least 4"):
        scored([("a", ["a"])], "vqa_accuracy")
    with pytest.raises(InputError, match="did you mean 'anls'"):
        scored([("a", ["a"])], "ANSL")
    assert scored([("a", ["a"] * 10), ("a", ["a"] * 10), ("a", ["a"])], "exact_match").scores == [1, 1, 1]


def test_an_abstention_scores_nothing_and_lowers_coverage():
    report = scored([("a", ["a"]), ("b", ["a"]), (None, ["a"]), (None, ["none"])]).report
    assert (report["accuracy"], report["coverage"], report["accuracy_answered"]) == (25, 50, 50)
    assert scored([(None, ["a"])]).report["accuracy_answered"] is None
    assert "coverage" not in scored([("", ["a"])]).report


def test_answer_types():
    report = scored([("", [answer]) for answer in ("Yes.", "no", "two", "-2.5", "40%", "2 cats")]).report
    assert report["counts"]["by_type"] == {"yes/no": 2, "number": 3, "other": 1}


@pytest.mark.parametrize(
    ("on_blip", "split", "seen"),
    [
        (True, "val2014", True),
        (True, "train2014", True),
        (True, "test2015", False),
        (False, "val2014", False),
    ],
)
def test_what_blip_was_trained_on_is_labelled(on_blip, split, seen):
    report = scored([("yes", ["yes"] * 10)], image=f"/COCO_{split}_{{:012d}}.jpg", on_blip=on_blip).report
    assert report.get("seen", False) == ("note" in report) == seen


def test_calibration_error_weighs_each_bin_by_its_questions():
    assert calibration_error([0.75] * 4, [1, 1, 1, 0]) == 0
    assert calibration_error([1.0, 0.9, 0.25, 0.0], [1, 0, 1, 0]) == pytest.approx((0.9 + 0.75) / 4)


def test_scoring_needs_neither_torch_nor_lavis():
    code = "import sys, lavis_hybridprompt.metrics; print({'torch', 'lavis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("metric", [None, "vqa_accuracy"])
def test_weighted_answers_earn_their_weight(metric):
    record = Record(1, "/a.jpg", "What?", ("cat", "kitten"), weights=(("cat", 1.0), ("kitten", 0.6)))
    assert score([record] * 3, ["Cat", "a kitten", "dog"], metric).scores == [1, 0.6, 0]
