import base64
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lavis_hybridprompt.data.regions import offsets, open_regions
from lavis_hybridprompt.errors import InputError

FEATURES = np.random.default_rng(0).random((2, 2048), np.float32)
PIXELS = [[20, 10, 100, 80], [0, 0, 200, 100]]  # In an image 200 wide and 100 high.
CORNERS = np.array([[0.1, 0.1, 0.5, 0.8], [0, 0, 1, 1]], np.float32)
JOINED = np.hstack([FEATURES, CORNERS, np.full((2, 2), 9)])


def encode(values, dtype="<f4"):
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def vinvl(features=FEATURES):
    found = zip(PIXELS, ["cat", "sofa"], features, strict=True)
    return [json.dumps({"objects": [{"rect": r, "class": c, "feature": encode(f)} for r, c, f in found]})]


def bottom_up(features=FEATURES):
    return [200, 100, 2, encode(PIXELS), encode(features)]


LXMERT = [100, 200, *[encode([1, 0], "<i8"), encode([1, 1])] * 2, 2, encode(PIXELS), encode(FEATURES)]


def write(path, rows, end="\n"):
    path.write_bytes("".join("\t".join(map(str, row)) + end for row in rows).encode())
    return path


@pytest.fixture
def tsv(tmp_path):
    return tmp_path / "features.tsv"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n"])
@pytest.mark.parametrize(
    ("cells", "detector", "tags"),
    [
        (LXMERT, "bottom-up", ()),
        (bottom_up(), "bottom-up", ()),
        (vinvl(), "vinvl", ("cat", "sofa")),
        ([2, encode(JOINED)], "oscar", ()),
        ([json.dumps({"num_boxes": 2, "features": encode(JOINED)})], "oscar", ()),
    ],
    ids=["lxmert", "bottom-up", "vinvl", "oscar-columns", "oscar-json"],
)
def test_every_layout_gives_the_same_regions(tsv, tmp_path, cells, detector, tags, end):
    sizes = write(tmp_path / "sizes", [["b", 200, 100]])
    source = open_regions(write(tsv, [["é", *cells], ["b", *cells]], end), sizes=sizes)
    assert (source.detector, source.keys()) == (detector, ["é", "b"])
    regions = source.get(source.find("/images/b.jpg"))
    np.testing.assert_array_equal(regions.features, FEATURES)
    np.testing.assert_array_equal(regions.boxes, CORNERS)
    assert regions.tags == tags
    assert open_regions(tsv, detector="mine").detector == "mine"


@pytest.mark.parametrize(
    "table",
    [
        '42\t[{"height": 100, "width": 200}]\n',
        "42,200,100",
        "\ufeffid,Height,Width\r\n42,100,200\r\n",
        "id\twidth\theight\nCOCO_val2014_000000000042.jpg\t200\t100\n",
        None,
    ],
)
def test_sources_of_sizes(tsv, tmp_path, table):
    sizes = tmp_path / "sizes"
    if table:
        sizes.write_bytes(table.encode())
    else:
        (sizes / "val").mkdir(parents=True)
        Image.new("L", (200, 100)).save(sizes / "val" / "COCO_val2014_000000000042.jpg")
    source = open_regions(write(tsv, [[42, *vinvl()], [43, *vinvl()]]), sizes=sizes)
    np.testing.assert_array_equal(source.get("42").boxes, CORNERS)
    with pytest.raises(InputError, match=r"row 2: .* has no size for the image '43'"):
        source.get("43")


@pytest.mark.parametrize("row", ["b,wide,100", "b", "b,1,2,3", "a,1,1"])
def test_a_bad_size_names_its_row(tsv, tmp_path, row):
    with pytest.raises(InputError, match="sizes, row 2"):
        open_regions(write(tsv, [["a", *vinvl()]]), sizes=write(tmp_path / "sizes", [["a,200,100"], [row]]))


def test_tag_names(tsv, tmp_path):
    names = write(tmp_path / "names", [["stop sign"], ["cat"]], "\r\n")
    assert open_regions(write(tsv, [["a", *LXMERT]]), tag_names=names).get("a").tags == ("cat", "stop sign")
    with pytest.raises(InputError, match="class 1 is not among the 1 tag names"):
        open_regions(tsv, tag_names=write(names, [["cat"]])).get("a")
    with pytest.raises(InputError, match="no class numbers"):
        open_regions(write(tsv, [["a", *bottom_up()]]), tag_names=names).get("a")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([2, encode(FEATURES)], "no boxes.*6 box numbers"),
        ([200, 100, 2, "", encode(FEATURES)], "no boxes.*6 box numbers"),
        (['{"objects": [{"feature": "AAAAAA=="}]}'], "no boxes.*6 box numbers"),
        ([2, encode(JOINED[:, 1:])], "2053 numbers"),
        ([5, encode(JOINED)], "do not make 5 regions"),
        ([2, encode(JOINED)[:-1]], "not valid base64"),
        ([0, 100, *bottom_up()[2:]], "size is 0 x 100"),
        ([100, 200, *bottom_up()[2:]], "check the image's width and height"),
        (vinvl(), "give sizes"),
        (['{"objects": []}'], "no objects"),
        (['{"objects": [{"rect": [0, 0, 1, 1]}]}'], "'feature' is missing"),
        (['{"objects": [{"re'], "Unterminated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "row",
)
def test_bad_rows_name_file_row_and_cause(tsv, cells, cause):
    with pytest.raises(InputError, match=f"features.tsv, row 1: .*{cause}"):
        open_regions(write(tsv, [["a", *cells]])).get("a")


def test_rows_must_agree(tsv):
    source = open_regions(write(tsv, [["a", *bottom_up()], ["b", *bottom_up(FEATURES[:, :8])], ["c", 1]]))
    source.get("a")
    with pytest.raises(InputError, match="row 2: features are 8 wide"):
        source.get("b")
    with pytest.raises(InputError, match="row 3: 2 columns"):
        source.get("c")
    with pytest.raises(InputError, match="row 2: the key 'a' is also in row 1"):
        open_regions(write(tsv, [["a", *bottom_up()]] * 2))


@pytest.mark.parametrize("content", [b"", b"id\twidth\theight\n", b"PK\x03\x04\t\xff\t\x00", b"<Error/>"])
def test_other_files_are_refused(tsv, content):
    with pytest.raises(InputError, match="No such file"):
        open_regions(tsv)
    tsv.write_bytes(content)
    with pytest.raises(InputError, match="not region features; expected"):
        open_regions(tsv)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([vinvl(FEATURES[:, :2]), bottom_up(FEATURES[:, :2])]), st.data())
def test_damage_gives_regions_or_an_input_error(tmp_path_factory, cells, data):
    folder = tmp_path_factory.mktemp("damaged")
    path = write(folder / "features.tsv", [["a", *cells]])
    content = path.read_bytes()
    at = data.draw(st.integers(2, len(content)))
    path.write_bytes(
        content[:at] + data.draw(st.binary(max_size=2)) + content[at + data.draw(st.integers(0, 9)) :]
    )
    try:
        regions = open_regions(path, sizes=write(folder / "sizes", [["a,200,100"]])).get("a")
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert regions.boxes.shape == (len(regions.features), 4)


def numbered(tsv, keys):
    write(tsv, [[key, *bottom_up(FEATURES + key)] for key in keys])
    return tsv.stat().st_size // len(keys)


def test_a_lineidx_or_the_cache_spares_the_scan(tsv, tmp_path, monkeypatch):
    scanned = tmp_path / "scanned.tsv"
    length = numbered(tsv, [0, 1, 2])
    numbered(scanned, [0, 1, 2])
    write(tsv.with_suffix(".lineidx"), [[0], [length], [2 * length]])
    open_regions(scanned)
    monkeypatch.delattr(offsets, "_scanned_starts")
    for path in (tsv, scanned):
        np.testing.assert_array_equal(open_regions(path).get("2").features, FEATURES + 2)


@pytest.mark.parametrize("rows", [[], [0], [0, 1], [1, 2], [0, 1.5, 2], [0, 2, 1], [0, 1, 2, 3]])
def test_a_wrong_lineidx_is_ignored(tsv, rows):
    length = numbered(tsv, [0, 1, 2])
    write(tsv.with_suffix(".lineidx"), [[int(row * length)] for row in rows])
    assert open_regions(tsv).keys() == ["0", "1", "2"]


def test_a_changed_file_is_indexed_again(tsv):
    numbered(tsv, [0, 1])
    stale = open_regions(tsv)
    numbered(tsv, [2, 1, 0])
    assert open_regions(tsv).keys() == ["2", "1", "0"]
    with pytest.raises(InputError, match="has changed"):
        stale.get("0")


def test_an_unwritable_cache_is_no_error(tsv, cache):
    cache.write_text("a file, where a folder should be")
    numbered(tsv, [0])
    assert open_regions(tsv).keys() == ["0"]


def test_memory_stays_far_below_the_file(tsv):
    numbered(tsv, range(800))
    tracemalloc.start()
    source = open_regions(tsv)
    count = sum(len(source.get(str(key)).boxes) for key in range(800))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1600
    assert peak < tsv.stat().st_size / 8
