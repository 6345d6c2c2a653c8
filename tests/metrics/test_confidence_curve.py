from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.metrics.confidence import coverage_curve, widest_coverage


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.tuples(st.floats(0, 1) | st.sampled_from([0.3, 0.57]), st.sampled_from([0, 0.3, 1])), min_size=1
    )
)
def test_a_threshold_as_printed_gives_its_point(answers):
    curve = coverage_curve(*zip(*answers, strict=True))
    assert curve[-1].answered == len(answers)
    for point in curve:
        kept = [score for confidence, score in answers if confidence >= float(f"{point.threshold:g}")]
        assert (point.answered, point.accuracy) == pytest.approx((len(kept), 100 * fmean(kept)))


def test_the_lowest_threshold_that_reaches_an_accuracy():
    curve = coverage_curve(
        [0.9] * 10 + [0.8] * 5 + [0.7] * 10 + [0.1] * 5, [1] * 10 + [0] * 5 + [1] * 10 + [0] * 5
    )
    assert widest_coverage(curve, 80) == (0.7, 25, 80)
    assert widest_coverage(curve, 90) == (0.9, 10, 100)


def test_a_few_lucky_answers_reach_nothing():
    assert widest_coverage(coverage_curve([0.9] * 3 + [0.5] * 20, [1] * 3 + [0] * 20), 80) is None
