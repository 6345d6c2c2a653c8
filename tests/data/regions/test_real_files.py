"""Real detector output, against values decoded here with the standard library alone."""

import base64
import json
import struct

import numpy as np
import pytest
from PIL import Image

from lavis_hybridprompt.data.regions import open_regions, write_store
from lavis_hybridprompt.errors import InputError


def unpack(text, code="f"):
    return [value for (value,) in struct.iter_unpack(f"<{code}", base64.b64decode(text))]


def test_lxmert_and_its_store(real_data, tmp_path):
    folder = real_data / "region_features/lxmert"
    (tmp_path / "names").write_text("\n".join(f"class {number}" for number in range(1600)))
    tsv = open_regions(folder / "train2014_obj36.tsv", tag_names=tmp_path / "names")
    keys = tsv.keys()
    assert write_store(tmp_path / "store", tsv.detector, ((key, tsv.get(key)) for key in keys)) == 10
    store = open_regions(tmp_path / "store")
    for line in (folder / "train2014_obj36.tsv").read_text().splitlines():
        key, _, _, classes, *_, boxes, features = line.split("\t")
        path = folder / "images" / f"{key}.jpg"
        with Image.open(path) as image:
            pixels = np.reshape(unpack(boxes), (36, 4)) / (image.size * 2)
        for source in (tsv, store):
            regions = source.get(source.find(str(path)))
            np.testing.assert_array_equal(regions.features, np.reshape(unpack(features), (36, 2048)))
            np.testing.assert_allclose(regions.boxes, pixels, rtol=1e-6)
            assert regions.tags == tuple(f"class {number}" for number in unpack(classes, "q"))


def test_vinvl(real_data, tmp_path):
    path = real_data / "region_features/vinvl/predictions.tsv"
    key, row = path.read_text().split("\t")
    objects = json.loads(row)["objects"]
    # The true size is not published; any that holds the boxes will do.
    (tmp_path / "hw.tsv").write_text(f'{key}\t[{{"height": 500, "width": 400}}]\n')
    source = open_regions(path, sizes=tmp_path / "hw.tsv")
    assert source.find("/photos/AB-H-1942-II_S223.jpg") == key
    regions = source.get(key)
    assert regions.features.shape == (10, 2048)
    assert regions.features.tolist() == [unpack(found["feature"]) for found in objects]
    np.testing.assert_allclose(regions.boxes * (400, 500, 400, 500), [o["rect"] for o in objects], rtol=1e-6)
    assert regions.tags == tuple(found["class"] for found in objects)


def test_mmf_needs_its_boxes(real_data, tmp_path):
    folder, key = real_data / "region_features/mmf", "COCO_test2015_000000000001"
    with pytest.raises(InputError, match=f"6 box numbers.*{key}_info.npy"):
        open_regions(folder).get(key)
    (tmp_path / f"{key}.npy").symlink_to(folder / f"{key}.npy")
    with Image.open(folder / "images" / f"{key}.jpg") as image:
        np.save(tmp_path / f"{key}_info.npy", {"bbox": np.array([[0, 0, *image.size]] * 34)})
    regions = open_regions(tmp_path, sizes=folder / "images").get(key)
    assert regions.features.tobytes() == (folder / f"{key}.npy").read_bytes()[-34 * 2048 * 4 :]
    assert regions.boxes.tolist() == [[0, 0, 1, 1]] * 34
