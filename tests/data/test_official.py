import json

import pytest

from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError


def write_questions(folder, split):
    questions = [{"image_id": 42, "question": f"Question {n}?", "question_id": n} for n in (1, 2, 3)]
    path = folder / f"v2_OpenEnded_mscoco_{split}_questions.json"
    path.write_text(json.dumps({"info": {}, "questions": questions, "data_subtype": split}))
    return path


def write_annotations(path, ids):
    annotations = [
        {
            "question_id": n,
            "answer_type": "number",
            "answers": [{"answer_id": k, "answer": str(n)} for k in range(1, 11)],
        }
        for n in ids
    ]
    path.write_text(json.dumps({"annotations": annotations}))
    return path


def test_the_official_pair_loads_with_no_options(tmp_path):
    write_annotations(tmp_path / "v2_mscoco_val2014_annotations.json", [3, 1, 2])
    records = read_records(write_questions(tmp_path, "val2014"), need_answers=True)
    assert [record.answers for record in records] == [("1",) * 10, ("2",) * 10, ("3",) * 10]
    assert records[0].answer_type == "number"
    assert records[0].image == str(tmp_path / "val2014/COCO_val2014_000000000042.jpg")


def test_test_dev_uses_the_test_images_and_has_no_answers(tmp_path):
    path = write_questions(tmp_path, "test-dev2015")
    assert read_records(path)[0].image == str(tmp_path / "test2015/COCO_test2015_000000000042.jpg")
    with pytest.raises(InputError, match="--annotations"):
        read_records(path, need_answers=True)


def test_annotations_join_any_rows_by_id(tmp_path):
    path = tmp_path / "q.csv"
    path.write_text("question_id,image,question\n2,a.jpg,How many?\n")
    assert read_records(path, annotations=write_annotations(tmp_path / "a.json", [1, 2]))[0].answers[0] == "2"


@pytest.mark.parametrize(
    ("ids", "message"), [([1, 3], "row 2: question_id '2' is not in"), ([1, 1], "twice")]
)
def test_each_question_needs_exactly_one_annotation(tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        read_records(
            write_questions(tmp_path, "val2014"), annotations=write_annotations(tmp_path / "a.json", ids)
        )


def test_assigned_ids_are_never_joined(tmp_path):
    path = tmp_path / "q.csv"
    path.write_text("image,question\na.jpg,How many?\n")
    with pytest.raises(InputError, match="no 'question_id' column"):
        read_records(path, annotations=write_annotations(tmp_path / "a.json", [1]))
