import base64
import json

import numpy as np
import pytest

from lavis_hybridprompt.data.regions import Regions, open_regions, write_store
from lavis_hybridprompt.data.regions.tags import COCO_CLASSES
from lavis_hybridprompt.errors import InputError


def encode(values, dtype="<f4"):
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def write(path, text):
    path.write_bytes(text.encode())
    return path


def labels(*names):
    return [{"class": name, "rect": [0, 0, 9, 9], "feature": encode([1, 2])} for name in names]


@pytest.fixture
def features(tmp_path):
    """Oscar's features.tsv, for the images 7 and 8."""
    return write(tmp_path / "features.tsv", "".join(f"{key}\t1\t{encode([0.5] * 2054)}\n" for key in (7, 8)))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{"img_id": 7, "o": "sky;hot dog; dog;"}, {"img_id": 8, "o": ""}]),
        "\ufeff\n"
        + json.dumps([{"img_id": "7", "o": "sky hot dog  dog"}, {"img_id": 8, "o": " "}], indent=1),
        f"8\t[]\r\n7\t{json.dumps(labels('sky', 'hot dog', 'dog'))}\r\n",
        f"COCO_val2014_000000000007\t{json.dumps({'objects': labels('sky', 'hot dog', 'dog')})}\n8\t[]",
    ],
    ids=["semicolons", "spaces", "label.tsv", "predictions.tsv"],
)
def test_every_tag_file_gives_the_same_tags(features, tmp_path, text):
    source = open_regions(features, tags=write(tmp_path / "tags", text))
    source.require_tags(source.keys())
    assert (source.get("7").tags, source.get("8").tags) == (("sky", "hot dog", "dog"), ())
    assert open_regions(features, tags=tmp_path / "tags", coco_tags=True).get("7").tags == ("hot dog", "dog")


def test_features_without_tags_are_refused_only_where_tags_are_needed(features):
    source = open_regions(features)
    assert (source.has_tags, source.get("7").tags) == (False, ())
    with pytest.raises(InputError, match=r"features\.tsv has no object tags.*--tags.*max_tag_tokens=0"):
        source.require_tags()
    with pytest.raises(InputError, match="no object tags to choose COCO's from"):
        open_regions(features, coco_tags=True)


def test_an_image_that_the_tag_files_lack_is_refused(features, tmp_path):
    first = write(tmp_path / "first.json", json.dumps([{"img_id": 7, "o": "cat"}]))
    source = open_regions(features, tags=first)
    source.require_tags()
    for ask in (lambda: source.get("8"), lambda: source.find("8.jpg"), lambda: source.require_tags(["8"])):
        with pytest.raises(InputError, match=r"features\.tsv, row 2: no tags for it in .*first\.json"):
            ask()
    second = write(
        tmp_path / "second.tsv", "".join(f"{key}\t{json.dumps(labels('dog'))}\n" for key in (7, 8))
    )
    both = open_regions(features, tags=[first, second])
    assert (both.get("7").tags, both.get("8").tags) == (("cat",), ("dog",))


def test_coco_tags_leave_the_regions_and_rename_the_detector(tmp_path):
    objects = labels("man", "Dog", "traffic light", "light", "Dog")
    path = write(tmp_path / "predictions.tsv", f"7\t{json.dumps({'objects': objects})}\n")
    source = open_regions(path, sizes=write(tmp_path / "sizes", "7,10,10"), coco_tags=True)
    assert (source.get("7").tags, len(source.get("7").boxes)) == (("Dog", "traffic light", "Dog"), 5)
    assert len(COCO_CLASSES) == 80
    write_store(tmp_path / "store", source.detector, [("7", source.get("7"))])
    names = {open_regions(tmp_path / "store", coco_tags=again).detector for again in (False, True)}
    assert names == {"vinvl+coco-tags"}


def test_which_files_have_tags(tmp_path):
    names = write(tmp_path / "names", "cat\n")
    arrays = [encode([0], "<i8"), encode([1])] * 2
    cells = ["7", "9", "9", *arrays, "1", encode([0, 0, 9, 9]), encode([1])]
    lxmert = write(tmp_path / "lxmert.tsv", "\t".join(cells))
    (tmp_path / "mmf").mkdir()
    np.save(tmp_path / "mmf/7.npy", np.ones((1, 2)))
    for path in (lxmert, tmp_path / "mmf"):
        assert (open_regions(path).has_tags, open_regions(path, tag_names=names).has_tags) == (False, True)
    vinvl = f"7\t{json.dumps({'objects': labels('cat')})}\n"
    assert open_regions(write(tmp_path / "with.tsv", vinvl)).has_tags
    assert open_regions(write(tmp_path / "late.tsv", '6\t{"objects": []}\n' + vinvl)).has_tags
    assert not open_regions(write(tmp_path / "without.tsv", vinvl.replace('"class": "cat", ', ""))).has_tags
    with pytest.raises(InputError, match="only one"):
        open_regions(lxmert, tag_names=names, tags=names)


@pytest.mark.parametrize(
    ("detector", "tags", "has_tags"),
    [
        ("oscar", (), False),
        ("oscar", ("cat",), True),
        ("vinvl+coco-tags", (), True),
        (f"facebook/detr-resnet-50@{'1d' * 20}", (), True),
    ],
)
def test_which_stores_have_tags(tmp_path, detector, tags, has_tags):
    images = {"empty": Regions([[1]], [[0, 0, 1, 1]]), "last": Regions([[1]], [[0, 0, 1, 1]], tags)}
    write_store(tmp_path / "store", detector, images.items())
    assert open_regions(tmp_path / "store").has_tags == has_tags


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"img_id": 7, "o": "cat"},\n{"img_id"', "line 2: not valid JSON"),
        ('[{"img_id": 7, "o": "cat"}, {"img_id": 8}]', 'row 2: expected the tags as text in "o"'),
        ('[{"img_id": 7, "o": "cat"}, {"img_id": 7, "o": "dog"}]', "row 2: the image '7' has other tags"),
        ('[{"image": "7.jpg", "question": "Why?"}]', 'each with an "img_id"'),
        ("[]", 'each with an "img_id"'),
        ("", "no tags in it"),
        ("cat\ndog\n", "row 1: expected a key, a tab, and objects"),
        ('8\t[]\n7\t[{"rect": []}]\n', "row 2: expected a key, a tab, and objects"),
        ('7\t[{"class": 3}]\n', "tags must be a sequence of names"),
    ],
)
def test_bad_tag_files_are_refused(features, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        open_regions(features, tags=write(tmp_path / "tags", text)).get("7")


def test_a_missing_tag_file_is_named(features, tmp_path):
    with pytest.raises(InputError, match=r"absent\.json: No such file"):
        open_regions(features, tags=tmp_path / "absent.json")
