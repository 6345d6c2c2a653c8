import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.regions.names import NameIndex
from lavis_hybridprompt.errors import InputError

COCO = "/data/val2014/COCO_val2014_000000000042.jpg"


@pytest.mark.parametrize(
    ("key", "image"),
    [
        ("cat", "/data/cat.JPG"),
        ("cat.v2", "/data/cat.v2.png"),
        ("./pets/cat.jpg", "/data/pets/cat.jpg"),
        ("pets\\cat.jpg", "/data/pets/cat.jpg"),
        ("https://example.org/a/cat.jpg", "/data/cat.jpg"),
        ("/elsewhere/cat.jpg", "/data/cat.jpg"),
        ("42", "/data/42.jpg"),
        ("42", COCO),
        ("42", "/data/val2017/000000000042.jpg"),
        ("COCO_val2014_000000000042", "/data/val2017/000000000042.jpg"),
        ("trainval/COCO_val2014_000000000042", COCO),
    ],
)
def test_names_of_one_image(key, image):
    assert NameIndex([key, "dog", "420"]).find(image) == key


@pytest.mark.parametrize(
    ("key", "image"),
    [
        ("train/cat.jpg", "/data/val/cat.jpg"),
        ("a/x/cat.jpg", "/data/b/x/cat.jpg"),
        ("train/000000000042.jpg", "/data/val/000000000042.jpg"),
        ("cat.png", "/data/cat.jpg"),
        ("cat.v1", "/data/cat.v2.jpg"),
        ("42", "/data/scan_42.jpg"),
        ("COCO_val2014_000000000042", "/data/VG_100K/42.jpg"),
    ],
)
def test_names_of_different_images(key, image):
    assert NameIndex([key]).find(image) is None


def test_a_tie_is_an_error():
    with pytest.raises(InputError, match="could be 'a/cat' or 'b/cat'"):
        NameIndex(["a/cat", "b/cat"]).find("cat.jpg")


PATHS = st.tuples(st.lists(st.sampled_from("abc"), max_size=3), st.sampled_from(["x.jpg", "x.png", "1.jpg"]))


@settings(derandomize=True, deadline=None)
@given(st.sets(PATHS.map(lambda path: "/".join([*path[0], path[1]])), min_size=1))
def test_every_image_of_a_tree_finds_its_own_key(keys):
    index = NameIndex(keys)
    assert all(index.find(f"/root/{key}") == key for key in keys)
