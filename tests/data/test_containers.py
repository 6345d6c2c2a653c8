"""Workbooks, Parquet, folders and rows in memory."""

import base64
import gc
import io
import json
import pickle
import tempfile
import tracemalloc
import zipfile
from datetime import date, datetime, time

import duckdb
import numpy as np
import openpyxl
import pytest
from PIL import Image

from lavis_hybridprompt.api.files import Data
from lavis_hybridprompt.data import embedded
from lavis_hybridprompt.data.answers import checked_answers
from lavis_hybridprompt.data.images import check_images, file_digest, load_image
from lavis_hybridprompt.data.questions import folder_records, read_records
from lavis_hybridprompt.errors import InputError

HEADER = ["image", "question", "answer"]
ROW = {"image": "a.png", "question": "What?", "answer": "red"}
RED = Image.new("RGB", (6, 5), "red")


def png(image=RED):
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


def noise(side, seed=0):
    return png(Image.fromarray(np.random.default_rng(seed).integers(0, 255, (side, side, 3), np.uint8)))


def workbook(path, style=None, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
        if style:
            sheet["C2"].number_format = style
    book.save(path)
    return path


def parquet(path, query, *parameters, options=""):
    with duckdb.connect() as database:
        database.execute(f"CREATE TABLE t AS {query}", parameters)
        database.execute(f"COPY t TO '{path}' (FORMAT parquet {options})")
    return path


def test_a_workbook_is_read_from_its_table_wherever_that_is(tmp_path):
    header = [None, "Question ID", *HEADER, "notes"]
    rows = [["Survey"], [], header, [None, 12, "a.png", "What?", "['x', 'y']", "#N/A"], [], header]
    rows.append([None, "007", "b.png", "One_x000D_\ntwo?"])
    path = workbook(tmp_path / "q.xlsx", about=[["Made", "today"]], hidden=rows, questions=rows)
    assert [(r.row, r.question_id, r.question, r.answers) for r in read_records(path)] == [
        (4, 12, "What?", ("x", "y")),
        (7, "007", "One\ntwo?", ()),
    ]


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (0, "General", "0"),
        (0.125, "0.0%", "12.5%"),
        (2.5, "0.00", "2.50"),
        (7, "000", "007"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (-40, "#,##0_);[Red]\\(#,##0\\)", "(40)"),
        (-5, "0;[Red]0", "-5"),
        (-5, '0.#" cm"', "-5 cm"),
        (9, "#,##0\\ [$€-407]", "9 €"),
        (True, "General", "TRUE"),
        (time(7, 5), "h:mm", "7:05"),
        (time(19, 5), "h:mm AM/PM", "7:05 PM"),
        (date(2018, 12, 5), "dd/mm/yyyy", "05/12/2018"),
        (date(2018, 12, 5), "mm-dd-yy", "2018-12-05"),
        (datetime(2018, 12, 5), None, "2018-12-05"),
    ],
)
def test_a_cell_is_what_the_sheet_shows(tmp_path, value, style, shown):
    path = workbook(tmp_path / "q.xlsx", style, rows=[HEADER, ["a.png", "What?", value]])
    assert read_records(path)[0].answers == (shown,)


@pytest.mark.parametrize(
    ("value", "style", "cause"),
    [
        (date(2024, 1, 2), "d-mmm", "became the date 2024-01-02"),
        (0.5, "# ?/?", "is the number 0.5 in the style"),
        ("#NAME?", None, "is the spreadsheet error #NAME"),
        pytest.param("a" * 2001, None, "has 2,001 characters", id="long"),
    ],
)
def test_a_cell_that_the_spreadsheet_spoilt_is_refused(tmp_path, value, style, cause):
    with pytest.raises(InputError, match=f"row 2: the answer {cause}"):
        read_records(workbook(tmp_path / "q.xlsx", style, rows=[HEADER, ["a.png", "What?", value]]))


def test_two_tables_and_a_bomb_are_refused(tmp_path):
    rows = [HEADER, list(ROW.values())]
    with pytest.raises(InputError, match="'train' and 'test' each hold rows"):
        read_records(workbook(tmp_path / "two.xlsx", train=rows, test=rows))
    with zipfile.ZipFile(workbook(tmp_path / "q.xlsx", rows=rows), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 30_000_000)
    with pytest.raises(InputError, match="100 times its size"):
        read_records(tmp_path / "q.xlsx")


def test_parquet_holds_images_or_paths_and_names_its_classes(tmp_path):
    features = {"answer": {"_type": "ClassLabel", "names": ["no", "yes"]}}
    path = parquet(
        tmp_path / "it[0]*.parquet",
        "SELECT {'bytes': content, 'path': 'a.png'} AS image, 'Red?' AS question, answer, now() AS made "
        "FROM (VALUES (?::BLOB, 1), (NULL, -1)) v(content, answer)",
        png(),
        options=f", KV_METADATA {{huggingface: '{json.dumps({'info': {'features': features}})}'}}",
    )
    inside, beside = read_records(path)
    assert (load_image(inside.image).tobytes(), inside.answers) == (RED.tobytes(), ("yes",))
    assert (beside.image, beside.answers) == (str(tmp_path / "a.png"), ())


def test_the_shards_of_one_split_are_one_table(tmp_path):
    query = "SELECT 'a.png' AS image, ? AS question, [0.1::FLOAT] AS answers"
    for shard in "10":
        parquet(tmp_path / f"train-0000{shard}-of-00002.parquet", query, shard)
    assert [(r.row, r.question, r.answers) for r in read_records(tmp_path)] == [
        (1, "0", ("0.1",)),
        (2, "1", ("0.1",)),
    ]
    parquet(tmp_path / "test-00000-of-00001.parquet", query, "2")
    with pytest.raises(InputError, match="holds test and train"):
        read_records(tmp_path)


def test_limits_hold_within_parquet(tmp_path, monkeypatch):
    query = "SELECT ?::BLOB AS image, 'What?' AS question, repeat('a', ?) AS notes"
    with pytest.raises(InputError, match="row 1: longer than the limit"):
        read_records(parquet(tmp_path / "q.parquet", query, png(), 2_000_000))
    monkeypatch.setattr(embedded, "MAX_EMBEDDED_BYTES", 10)
    with pytest.raises(InputError, match="row 1: the image is larger than the limit"):
        read_records(parquet(tmp_path / "q.parquet", query, png(), 1))
    (tmp_path / "q.parquet").write_bytes((tmp_path / "q.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged, or not a Parquet file"):
        read_records(tmp_path / "q.parquet")


@pytest.mark.parametrize("name", ["q.csv", "q.tsv", "q.json", "q.jsonl"])
def test_a_base64_image_may_be_longer_than_a_row(tmp_path, name):
    content = noise(1100)
    row = {**ROW, "image": base64.b64encode(content).decode()}
    mark = "\t" if name == "q.tsv" else ","
    sheet = "".join(mark.join(cells) + "\n" for cells in (row, row.values(), row.values()))
    texts = {"q.json": json.dumps([row, row]), "q.jsonl": f"{json.dumps(row)}\n" * 2}
    (tmp_path / name).write_text(texts.get(name, sheet))
    assert [embedded.embedded_bytes(r.image) == content for r in read_records(tmp_path / name)] == [
        True,
        True,
    ]


def test_embedded_images_stay_out_of_memory_and_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tracemalloc.start()
    records = read_records({**ROW, "image": noise(200, seed)} for seed in range(60))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20 * len(noise(200))
    assert len(set(check_images(records).values())) == 60
    assert not list(tmp_path.iterdir())

    name, digest, stored = records[0].image_name, file_digest(records[0].image), pickle.dumps(records[0])
    del records
    gc.collect()
    with pytest.raises(InputError, match="it has no file"):
        load_image(name)
    assert file_digest(pickle.loads(stored).image) == digest


def test_a_damaged_embedded_image_is_reported_with_its_row():
    with pytest.raises(InputError, match=r"the data, row 2: embedded:\w+: not an image") as error:
        check_images(read_records([{**ROW, "image": png()}, {**ROW, "image": b"text"}]))
    assert "--images" not in str(error.value)


PIXELS = np.asarray(RED)
IMAGES = {
    "pillow": lambda: RED,
    "bytes": png,
    "bytearray": lambda: bytearray(png()),
    "file": lambda: io.BytesIO(png()),
    "array": lambda: PIXELS,
    "floats": lambda: PIXELS / 255,
    "integers": lambda: PIXELS.astype(np.int64),
    "channels first": lambda: PIXELS.transpose(2, 0, 1),
    "alpha": lambda: np.asarray(RED.convert("RGBA")),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_an_image_in_memory_serves_alone_and_in_rows(kind):
    image = IMAGES[kind]()
    records = read_records([{**ROW, "image": image}] * 2)
    for source in (image, image, records[0].image, records[1].image):
        assert np.array_equal(load_image(source), PIXELS)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((2, 5, 5, 3)), "an array of shape"),
        (np.full((5, 5), "a"), "not of numbers"),
        (np.broadcast_to(np.uint8(0), (10_000, 10_000)), "80 megapixels"),
        (io.StringIO("a"), "binary mode"),
        (b"", "empty"),
        (None, "NoneType"),
    ],
)
def test_what_is_no_image_is_refused(image, cause):
    with pytest.raises(InputError, match=cause):
        load_image(image)


def test_a_data_frame_keeps_its_ids_numbers_and_gaps(tmp_path):
    pandas = pytest.importorskip("pandas")
    columns = {"question_id": [7, None], "image": [tmp_path / "a.png", "b.png"], "question": ["A?", "B?"]}
    frame = pandas.DataFrame({**columns, "answer": np.array([0.1, 2], np.float32), "topic": ["x", pandas.NA]})
    records = Data(frame.set_index("question_id"), images=tmp_path).records()
    assert [(r.question_id, r.image, r.answers, r.topic) for r in records] == [
        (7, str(tmp_path / "a.png"), ("0.1",), "x"),
        (2, str(tmp_path / "b.png"), ("2",), None),
    ]


def test_a_dataset_gives_its_images_and_class_names():
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"image": [RED], "question": ["Red?"], "answer": [1]})
    rows = rows.cast_column("answer", datasets.ClassLabel(names=["no", "yes"]))
    [record] = read_records(rows.with_format("numpy"))
    assert (load_image(record.image).tobytes(), record.answers) == (RED.tobytes(), ("yes",))
    with pytest.raises(InputError, match="the splits train; give one"):
        read_records(datasets.DatasetDict(train=rows))


def test_data_is_read_once_and_still_checked_for_answers(tmp_path):
    (tmp_path / "q.json").write_text(json.dumps([ROW]))
    data = Data.of(str(tmp_path / "q.json"))
    first = data.records()
    data.file.unlink()
    assert data.records(need_answers=True) == first

    rows = Data.of(iter([ROW, {**ROW, "answer": None}]))
    assert (rows.file, len(rows.records())) == (None, 2)
    with pytest.raises(InputError, match="the data, row 2: the answer is empty"):
        rows.records(need_answers=True)


def test_an_image_folder_is_read_through_its_metadata(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/metadata.jsonl").write_text('{"file_name": "x/a.png", "question": "What?"}\n')
    assert read_records(tmp_path / "train")[0].image == str(tmp_path / "train/x/a.png")
    with pytest.raises(InputError, match=r"such as .*train$"):
        read_records(tmp_path)


def test_every_visible_image_in_a_folder_gets_each_question(tmp_path):
    for name in ("b.PNG", "a/c.jpg", ".hidden.png", ".cache/d.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [(r.question_id, r.image_name, r.question) for r in folder_records(tmp_path, ["A?", "B?"])] == [
        (1, "a/c.jpg", "A?"),
        (2, "a/c.jpg", "B?"),
        (3, "b.PNG", "A?"),
        (4, "b.PNG", "B?"),
    ]


def test_candidates_from_python_are_checked_like_a_file():
    assert checked_answers((" red ", np.int64(2), 2.5, True), "answers") == ["red", "2", "2.5", "true"]
    faults = {"repeats": ["red", "Red"], "is null": [None], "no answers": [], "give a list": "red"}
    for cause, answers in faults.items():
        with pytest.raises(InputError, match=f"^answers.*{cause}"):
            checked_answers(answers, "answers")
