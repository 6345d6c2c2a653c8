import numpy as np
import pytest

from lavis_hybridprompt.data.regions import Regions
from lavis_hybridprompt.errors import InputError

FEATURES = np.ones((2, 8))
BOXES = [[0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4]]


def test_arrays_become_writable_float32():
    regions = Regions(np.frombuffer(bytes(64), np.float32).reshape(2, 8), BOXES, ["cat"])
    assert regions.features.flags.writeable
    assert regions.boxes.dtype == np.float32
    assert regions.tags == ("cat",)


@pytest.mark.parametrize("boxes", [None, [], np.zeros((0, 4))])
def test_missing_boxes_explain_the_box_numbers(boxes):
    with pytest.raises(InputError, match=r"6 box numbers \(x1/W"):
        Regions(np.ones((36, 2048)), boxes)


@pytest.mark.parametrize(
    ("features", "boxes", "tags", "cause"),
    [
        (FEATURES[0], BOXES, (), "one row for each region"),
        (FEATURES[:0], np.zeros((0, 4)), (), "at least one"),
        (FEATURES * np.nan, BOXES, (), "features hold NaN"),
        (FEATURES, np.full((2, 4), np.inf), (), "boxes hold NaN"),
        (FEATURES, BOXES[:1], (), r"shape \(2, 4\)"),
        (FEATURES, [[0, 0, 640, 480]] * 2, (), "between 0 and 1"),
        (FEATURES, [[0.5, 0.5, 0.1, 0.1]] * 2, (), "ends before it starts"),
        (FEATURES, BOXES, "cat", "sequence of names"),
    ],
)
def test_bad_values_are_refused(features, boxes, tags, cause):
    with pytest.raises(InputError, match=cause):
        Regions(features, boxes, tags)
