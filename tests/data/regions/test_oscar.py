import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.regions import open_regions
from lavis_hybridprompt.errors import InputError

CORNERS = [0.125, 0.25, 0.5, 0.75]
both_formats = pytest.mark.parametrize("zipped", [False, True], ids=["before torch 1.6", "zip"])


def rows(count, seed=0):
    features = torch.rand(count, 2048, generator=torch.Generator().manual_seed(seed))
    return torch.cat([features, torch.tensor([[*CORNERS, 9, 9]] * count)], 1)


def save(path, saved, zipped=False):
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    return path


def write_questions(path, tags):
    questions = [{"q": "Why?", "o": text, "an": [3], "s": [1.0], "img_id": key} for key, text in tags.items()]
    path.write_text(json.dumps(questions * 2))


@both_formats
def test_tensors_read_as_torch_saved_them(tmp_path, zipped):
    shared = rows(7, 1)
    saved = OrderedDict(
        {
            9: rows(3),
            np.int64(42): rows(2, 2).half(),
            "cat": rows(1, 3).double(),
            "first": shared[:2],
            "alternate": shared[2::2],
            "by column": rows(4, 4).T.contiguous().T,
        }
    )
    source = pickle.loads(pickle.dumps(open_regions(save(tmp_path / "any name", saved, zipped))))
    assert (source.keys(), source.detector, source.has_tags) == (list(map(str, saved)), "oscar", False)
    assert source.find("val2014/COCO_val2014_000000000042.jpg") == "42"
    for key, tensor in saved.items():
        regions = source.get(str(key))
        np.testing.assert_array_equal(regions.features, tensor[:, :2048].float())
        assert regions.boxes.tolist() == [CORNERS] * len(tensor)


def test_the_release_is_one_source_with_the_tags_beside_it(tmp_path):
    for split, ids in {"train": [1, 2], "val": [3], "train+val": [1, 2, 3], "test2015": [4]}.items():
        save(tmp_path / f"{split}_img_frcnn_feats.pt", {key: rows(key) for key in ids})
    write_questions(tmp_path / "train2014_qla_mrcnn.json", {1: "person hot dog dog", 2: ""})
    write_questions(tmp_path / "train2014_qla.json", {1: "man;food", 2: "sky"})
    write_questions(tmp_path / "val2014_qla_mrcnn.json", {3: "cat"})
    source = open_regions(tmp_path)
    found = {key: source.get(key) for key in sorted(source.keys())}
    assert [len(regions.boxes) for regions in found.values()] == [1, 2, 3, 4]
    assert [regions.tags for regions in found.values()] == [("person", "hot dog", "dog"), (), ("cat",), ()]
    source.require_tags(["1", "2", "3"])
    with pytest.raises(InputError, match=r"test2015_img_frcnn_feats\.pt, image '4': no tags for it in"):
        source.find("COCO_test2015_000000000004.jpg")

    train = tmp_path / "train_img_frcnn_feats.pt"
    assert open_regions(train).get("1").tags == ("person", "hot dog", "dog")
    assert open_regions(train, tags=tmp_path / "train2014_qla.json").get("1").tags == ("man", "food")


@both_formats
def test_memory_holds_one_image(tmp_path, zipped):
    path = save(tmp_path / "big.pt", {key: rows(20, key) for key in range(200)}, zipped)
    tracemalloc.start()
    source = open_regions(path)
    total = sum(len(source.get(str(key)).boxes) for key in range(200))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 4000
    assert peak < path.stat().st_size / 20


def test_reading_needs_no_torch(tmp_path):
    program = (
        "import pathlib, sys; sys.modules['torch'] = None\n"
        "from lavis_hybridprompt.data.regions import open_regions\n"
        "print(len(open_regions(pathlib.Path(sys.argv[1])).get('1').boxes))"
    )
    assert (
        int(subprocess.check_output([sys.executable, "-c", program, save(tmp_path / "f", {1: rows(3)})])) == 3
    )


@both_formats
def test_code_in_the_file_is_not_run(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match=r"asks for \w+\.mkdir"):
        open_regions(save(tmp_path / "f.pt", {1: rows(1), 2: MakesAFolder()}, zipped))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (rows(1), "expected a dict with one tensor for each image id"),
        ({}, "expected a dict"),
        ({1: {"features": rows(1)}}, "expected a dict"),
        ({1: rows(1).long()}, r"asks for torch\.LongStorage"),
        ({1: rows(1)[0]}, r"image '1': expected one row for each region"),
        ({1: rows(1)[:, :2048]}, "image '1': the features have no boxes"),
        ({1: rows(1).expand(10**6, -1)}, "too large for one image"),
        ({1: torch.empty(0, 2054)}, "image '1'"),
    ],
)
def test_other_contents_are_refused(tmp_path, saved, message):
    with pytest.raises(InputError, match=message):
        open_regions(save(tmp_path / "f.pt", saved)).get("1")


@both_formats
def test_an_unfinished_download_is_refused_at_once(tmp_path, zipped):
    path = save(tmp_path / "f.pt", {1: rows(2), 2: rows(2)}, zipped)
    source = open_regions(path)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"f\.pt was not loaded: .*download it again"):
        open_regions(path)
    with pytest.raises(InputError, match="has changed"):
        source.get("1")


@both_formats
@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(place=st.integers(-400, 600), byte=st.integers(0, 255))
def test_a_damaged_byte_gives_regions_or_a_message(tmp_path, zipped, place, byte):
    path = save(tmp_path / "f.pt", {1: rows(2)}, zipped)
    content = bytearray(path.read_bytes())
    content[place] = byte
    path.write_bytes(content)
    try:
        source = open_regions(path)
        assert source.get(source.keys()[0]).features.shape[1] == 2048
    except InputError as error:
        assert "f.pt" in str(error)
