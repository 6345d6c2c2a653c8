import multiprocessing
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lavis_hybridprompt.data.regions import Regions, open_regions, write_store
from lavis_hybridprompt.errors import InputError


def filled(value, width=4):
    return Regions(np.full((1, width), value), [[0, 0, 1, 1]])


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "odd name?#%20.regions"
    write_store(path, "detr", ((f"{number}.jpg", filled(number)) for number in range(20)))
    return path


@st.composite
def any_regions(draw):
    count = draw(st.integers(1, 4))
    finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
    features = draw(arrays(np.float32, (count, 3), elements=finite))
    boxes = np.sort(draw(arrays(np.float32, (count, 4), elements=st.floats(0, 1, width=32))))
    return Regions(features, boxes, draw(st.lists(st.text(), max_size=3)))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.dictionaries(
        st.text(min_size=1) | st.sampled_from(["007", "7"]), any_regions(), min_size=1, max_size=4
    )
)
def test_round_trip_is_exact(tmp_path_factory, items):
    path = tmp_path_factory.mktemp("store") / "regions"
    assert write_store(path, "détr", items.items()) == len(items)
    source = open_regions(path)
    assert (source.detector, source.keys()) == ("détr", list(items))
    for key, regions in items.items():
        read = source.get(key)
        assert read.features.tobytes() == regions.features.tobytes()
        assert read.boxes.tobytes() == regions.boxes.tobytes()
        assert read.tags == regions.tags


def test_never_overwrites(store):
    before = store.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        write_store(store, "other", [("a", filled(0))])
    assert store.read_bytes() == before


def test_keeps_a_file_that_appeared_while_writing(tmp_path):
    def items():
        (tmp_path / "store").write_text("theirs")
        yield "a", filled(0)

    with pytest.raises(InputError, match="already exists"):
        write_store(tmp_path / "store", "detr", items())
    assert (tmp_path / "store").read_text() == "theirs"


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([], "no images"),
        ([("a", filled(0)), ("a", filled(1))], "comes twice"),
        ([("a", filled(0)), ("b", filled(1, width=5))], "5 wide"),
    ],
)
def test_a_failed_write_leaves_nothing(tmp_path, items, cause):
    with pytest.raises(InputError, match=cause):
        write_store(tmp_path / "store", "detr", items)
    assert not list(tmp_path.iterdir())


def test_another_detector_is_refused(store):
    assert open_regions(store, detector="detr").detector == "detr"
    with pytest.raises(InputError, match="made by 'detr', not 'vinvl'"):
        open_regions(store, detector="vinvl")


def test_a_newer_version_is_refused(store):
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE region_store SET version = 2")
    with pytest.raises(InputError, match="version 2"):
        open_regions(store)


def test_a_cut_file_is_refused(store):
    store.write_bytes(store.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        open_regions(store)


def test_an_unknown_key_is_an_error(store):
    source = open_regions(store)
    assert source.find("/data/99.jpg") is None
    with pytest.raises(InputError, match="no regions with the key '99'"):
        source.get("99")


def test_two_images_cannot_share_a_key(store, tmp_path):
    for folder, content in [("train", "one"), ("copy", "one"), ("val", "two")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").write_text(content)
    source = open_regions(store)
    assert source.find(f"{tmp_path}/train/1.jpg") == source.find(f"{tmp_path}/copy/1.jpg") == "1.jpg"
    with pytest.raises(InputError, match="fits both"):
        source.find(f"{tmp_path}/val/1.jpg")


def test_threads_forks_and_pickles_read_alike(store):
    source = open_regions(store)

    def values(source):
        return [source.get(f"{number}.jpg").features[0, 0] for number in range(20)]

    expected = list(range(20))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(values, [source, pickle.loads(pickle.dumps(source))] * 2)) == [expected] * 4
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    worker = context.Process(target=lambda: queue.put(values(source)))
    worker.start()
    assert values(source) == queue.get(timeout=60) == expected
    worker.join()
