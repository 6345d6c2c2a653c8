import csv
import io
import json
import shutil

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lavis_hybridprompt.data.embedded import Spool
from lavis_hybridprompt.data.images import load_image
from lavis_hybridprompt.data.prediction_joins import match_predictions
from lavis_hybridprompt.data.prediction_rows import read_predictions
from lavis_hybridprompt.data.predictions import (
    check_prediction_path,
    check_submission,
    holds_predictions,
    prediction_row,
    write_predictions,
)
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

SUFFIXES = [".json", ".jsonl", ".csv", ".xlsx"]
texts = st.none() | st.text("=+-@'\"\t\r\n ,;[]1aé", min_size=1, max_size=6).filter(str.strip)
ids = st.integers(-(10**17), 10**17) | st.sampled_from(["007", "=a", "'=a", "-x", "a,b", "1.0"])


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.dictionaries(ids, texts, min_size=1, max_size=8))
def test_predictions_read_back_unchanged(tmp_path_factory, suffix, predictions):
    path = tmp_path_factory.getbasetemp() / f"predictions{suffix}"
    rows = ({"question_id": key, "answer": answer, "score": 0.5} for key, answer in predictions.items())
    assert write_predictions(path, rows) == len(predictions)
    read = [(str(row.question_id), row.answer, row.score) for row in read_predictions(path).rows]
    assert read == [(str(key), answer, 0.5) for key, answer in predictions.items()]


def test_csv_neutralises_formulas_but_not_negative_numbers(tmp_path):
    answers = ["=1+1", "+1", "-1+1", "@x", " =1", "\t1", "-3", "-2.5"]
    write_predictions(tmp_path / "p.csv", ({"question_id": 1, "answer": answer} for answer in answers))
    with (tmp_path / "p.csv").open(newline="") as file:
        cells = [row["answer"] for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'+1", "'-1+1", "'@x", "' =1", "'\t1", "-3", "-2.5"]


def test_a_workbook_holds_text_as_text(tmp_path):
    answers = ["=1+1", "#N/A", "007", "1/2", "TRUE"]
    write_predictions(tmp_path / "p.xlsx", ({"answer": answer, "score": 0.5} for answer in answers))
    rows = list(openpyxl.load_workbook(tmp_path / "p.xlsx").active.iter_rows(min_row=2))
    assert [(a.value, a.data_type, a.number_format, s.value) for a, s in rows] == [
        (answer, "s", "@", 0.5) for answer in answers
    ]


def test_rows_name_the_image_and_question_except_for_evalai():
    record = Record(7, "/data/a.jpg", "What?")
    assert prediction_row(record, "cat", evalai=True) == {"question_id": 7, "answer": "cat"}
    assert prediction_row(record, None, score=0.1) == {
        "question_id": 7, "image": "/data/a.jpg", "question": "What?", "answer": None, "score": 0.1
    }  # fmt: skip


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("place", ["p", "photos/p", "out/deep/p"])
def test_predictions_are_a_training_file_even_after_a_move(tmp_path, place, suffix):
    old, new = tmp_path / "old", tmp_path / "new"
    asked = [
        ("-1.png", "=Why?", "-ve", ()),
        ("b.png", "Which?", "1/2", ("1/2", "007")),
        ("c.png", "Q", "a\x0bb_x0041_", ()),
    ]
    records = [Record(n, str(old / "photos" / i), q, choices=c) for n, (i, q, _, c) in enumerate(asked, 1)]
    rows = (prediction_row(record, row[2], score=0.5) for record, row in zip(records, asked, strict=True))
    write_predictions(old / f"{place}{suffix}", rows)
    old.rename(new)
    read = read_records(new / f"{place}{suffix}", need_answers=True)
    assert [(r.image, r.question, *r.answers, r.choices) for r in read] == [
        (str(new / "photos" / image), *rest) for image, *rest in asked
    ]


def test_a_sheet_gets_files_for_embedded_images(tmp_path):
    Image.new("RGB", (4, 4), "red").save(content := io.BytesIO(), "PNG")
    records = [Record(1, Spool().add(content.getvalue()), "What?", has_id=False)]
    for name in ("p.csv", "p.json"):
        write_predictions(tmp_path / name, [prediction_row(records[0], "red")])
        assert match_predictions(records, read_predictions(tmp_path / name))[0].answer == "red"
    (record,) = read_records(tmp_path / "p.csv")
    assert record.image.startswith(str(tmp_path / "p_images"))
    assert load_image(record.image).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_our_own_untouched_output_may_be_replaced(tmp_path, suffix):
    path, corrected = tmp_path / f"p{suffix}", tmp_path / f"corrected{suffix}"
    for target, answer in [(path, "cat"), (path, "cow"), (corrected, "dog")]:
        write_predictions(target, [prediction_row(Record(1, "/a.jpg", "What?"), answer)])
        assert holds_predictions(target)
    assert not holds_predictions(shutil.copy(path, tmp_path / f"reviewed{suffix}"))
    shutil.copy(corrected, path)
    assert not holds_predictions(path)


def test_an_unwritable_cache_does_not_stop_predictions(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert write_predictions(tmp_path / "p.json", [{"question_id": 1, "answer": "a"}]) == 1
    assert not holds_predictions(tmp_path / "p.json")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield {"question_id": 2, "answer": "new"}
        raise KeyboardInterrupt

    path = tmp_path / "p.json"
    write_predictions(path, [{"question_id": 1, "answer": "old"}])
    with pytest.raises(KeyboardInterrupt):
        write_predictions(path, rows())
    assert json.loads(path.read_text()) == [{"question_id": 1, "answer": "old"}]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "message"),
    [("p.xls", "must end in"), ("folder.json", "is a folder"), ("file/p.json", "not a folder")],
)
def test_bad_output_paths(tmp_path, name, message):
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_prediction_path(tmp_path / name)


@pytest.mark.parametrize(
    ("split", "submitted", "message"),
    [
        ("test2015", [1, 2, 3], "missing for 2 of 5"),
        ("test2015", [1, 2, 3, 4, 5, 6], "unknown id"),
        ("test2015", [1, 2, 3, 4, 5, 5], "id 5 has 2"),
        ("test2015", [1, 2, 3, 4, "5"], "integer"),
        ("test-dev2015", [1, 2, 3, 4, 5], "all test questions"),
    ],
)
def test_only_a_complete_submission_passes(tmp_path, split, submitted, message):
    def questions(split):
        rows = [{"question_id": n} for n in range(1, 6)]
        (tmp_path / "q.json").write_text(json.dumps({"data_subtype": split, "questions": rows}))
        return tmp_path / "q.json"

    check_submission([5, 4, 3, 2, 1], questions("test2015"))
    with pytest.raises(InputError, match=message):
        check_submission(submitted, questions(split))
