import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lavis_hybridprompt.data.regions import open_regions
from lavis_hybridprompt.data.regions.pickled import load_pickled_dict
from lavis_hybridprompt.errors import InputError

FEATURES = np.random.default_rng(0).random((2, 2048), np.float32)
PIXELS = np.array([[20, 10, 100, 80], [0, 0, 200, 100]], np.float32)
SIX = np.array([[0.1, 0.1, 0.5, 0.8, 0.4, 0.7], [0, 0, 1, 1, 1, 1]], np.float32)
CLASSES = np.array([1, 0])


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    ("features", "info"),
    [
        (FEATURES, {"bbox": PIXELS, "objects": CLASSES, "image_width": np.int64(200), "image_height": 100}),
        (FEATURES, {"bbox": PIXELS / 2, "objects": CLASSES, "num_boxes": 1}),
        (FEATURES, {"bbox": SIX, "labels": CLASSES, "image_width": 200, "image_height": 100}),
        (np.hstack([FEATURES, SIX]), {"bbox": SIX, "labels": CLASSES}),
    ],
)
def test_both_extractors_give_the_same_regions(tmp_path, features, info):
    (tmp_path / "val").mkdir()
    np.save(tmp_path / "val/a.b.npy", features)
    np.save(tmp_path / "val/a.b_info.npy", info)
    (tmp_path / "names").write_text("cat\ndog\n")
    (tmp_path / "sizes").write_text("a.b,100,50\n")
    source = open_regions(tmp_path, tag_names=tmp_path / "names", sizes=tmp_path / "sizes")
    assert (source.detector, source.keys()) == ("mmf", ["val/a.b"])
    regions = source.get(source.find("/images/val/a.b.jpg"))
    np.testing.assert_array_equal(regions.features, FEATURES)
    np.testing.assert_array_equal(regions.boxes, SIX[:, :4])
    assert regions.tags == ("dog", "cat")


@pytest.mark.parametrize(
    ("name", "cause"), [("a_info.npy", r"asks for \w+\.open"), ("a.npy", "Object arrays")]
)
def test_a_pickle_that_calls_a_function_is_refused(tmp_path, name, cause):
    marker = tmp_path / "called"
    np.save(tmp_path / "a.npy", FEATURES)
    np.save(tmp_path / name, {"bbox": Calls(open, str(marker), "w")})
    with pytest.raises(InputError, match=cause):
        open_regions(tmp_path).get("a")
    assert not marker.exists()


def test_the_array_constructor_is_not_called(tmp_path):
    np.save(tmp_path / "info.npy", {"bbox": Calls(np.ndarray, (2, 4))})
    assert load_pickled_dict(tmp_path / "info.npy") == {"bbox": None}


@pytest.mark.parametrize("name", ["a.npy", "a_info.npy"])
@pytest.mark.parametrize("length", [0, 50, 200])
def test_a_cut_file_is_an_input_error(tmp_path, name, length):
    np.save(tmp_path / "a.npy", FEATURES)
    np.save(tmp_path / "a_info.npy", {"bbox": SIX})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
    with pytest.raises(InputError, match=name):
        open_regions(tmp_path).get("a")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    arrays(st.sampled_from(["<f2", "<f4", ">f8", "<i8", "?", "<U3"]), array_shapes(max_side=3)),
    st.sampled_from([2, 3, 4]),
)
def test_pickled_arrays_come_back_equal(tmp_path_factory, array, protocol):
    path = tmp_path_factory.mktemp("pickle") / "info.npy"
    info = {"rows": array, "columns": np.asfortranarray(array), "plain": [1, "two", None]}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        pickle.dump(np.array(info), file, protocol)
    np.testing.assert_equal(load_pickled_dict(path), info)
