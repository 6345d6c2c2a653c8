import csv
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lavis_hybridprompt.data.predictions import (
    check_prediction_path,
    check_submission,
    match_predictions,
    read_predictions,
    write_predictions,
)
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

texts = st.text("=+-@'\"\t\r\n ,;[]1aé", max_size=6)
ids = st.integers(-(10**12), 10**12) | st.sampled_from(["007", "=a", "'=a", "-x", "a,b", "1.0"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(ids, texts, min_size=1, max_size=5), st.sampled_from([".json", ".jsonl", ".csv"]))
def test_predictions_read_back_unchanged(tmp_path_factory, predictions, suffix):
    path = tmp_path_factory.getbasetemp() / f"predictions{suffix}"
    rows = ({"question_id": key, "answer": answer, "score": 0.5} for key, answer in predictions.items())
    assert write_predictions(path, rows) == len(predictions)
    assert list(read_predictions(path).items()) == list(predictions.items())


def test_csv_neutralises_formulas_but_not_negative_numbers(tmp_path):
    answers = ["=1+1", "+1", "-1+1", "@x", " =1", "\t1", "-3", "-2.5"]
    write_predictions(tmp_path / "p.csv", ({"question_id": 1, "answer": answer} for answer in answers))
    with (tmp_path / "p.csv").open(newline="") as file:
        cells = [row["answer"] for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'+1", "'-1+1", "'@x", "' =1", "'\t1", "-3", "-2.5"]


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
    [("p.xlsx", "must end in"), ("folder.json", "is a folder"), ("file/p.json", "not a folder")],
)
def test_bad_output_paths(tmp_path, name, message):
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_prediction_path(tmp_path / name)


def test_duplicate_predictions_are_refused(tmp_path):
    (tmp_path / "p.csv").write_text("question_id,answer\n1,a\n1,b\n")
    with pytest.raises(InputError, match="row 3: question_id 1 is also on row 2"):
        read_predictions(tmp_path / "p.csv")


def test_predictions_match_records_by_the_text_of_their_ids():
    records = [Record(key, "/a.jpg", "What?") for key in ("12", 7, "007")]
    assert match_predictions(records, {"007": "c", "7": "b", 12: "a"}, Path("p.csv")) == ["a", "b", "c"]
    with pytest.raises(InputError, match=r"p\.csv: .*missing for 2 of 3.*1 of 2 answers have an unknown id"):
        match_predictions(records, {12: "a", 8: "b"}, Path("p.csv"))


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
