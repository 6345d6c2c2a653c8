import pytest

from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.data.voting import vote
from lavis_hybridprompt.errors import InputError


def write(path, answers):
    write_predictions(path, ({"question_id": key, "answer": answer} for key, answer in answers.items()))
    return path


def test_the_majority_wins_and_ties_go_to_the_earliest_file(tmp_path):
    paths = [
        write(tmp_path / "a.json", {"2": "no", 1: "red"}),
        write(tmp_path / "b.csv", {1: "blue", 2: "Yes"}),
        write(tmp_path / "c.jsonl", {1: "green", 2: "yes"}),
    ]
    assert vote(paths) == [{"question_id": "2", "answer": "Yes"}, {"question_id": 1, "answer": "red"}]


def test_files_must_answer_the_same_questions(tmp_path):
    with pytest.raises(InputError, match=r"b\.json does not match .*a\.json.*missing for 1 of 2"):
        vote([write(tmp_path / "a.json", {1: "a", 2: "b"}), write(tmp_path / "b.json", {1: "a"})])


def test_an_abstention_has_no_vote(tmp_path):
    ballots = [{1: None, 2: None}, {1: None, 2: None}, {1: "red", 2: None}]
    paths = [write(tmp_path / f"{n}.csv", answers) for n, answers in enumerate(ballots)]
    assert [row["answer"] for row in vote(paths)] == ["red", None]


def test_files_from_differently_sorted_data_are_joined_on_the_image_and_question(tmp_path):
    def predicted(name, answers):
        records = [Record(n, str(tmp_path / image), "What?") for n, image in enumerate(answers, 1)]
        write_predictions(tmp_path / name, map(prediction_row, records, answers.values()))
        return tmp_path / name

    for image in ("a.png", "b.png"):
        (tmp_path / image).write_text(image)
    paths = [
        predicted("runs/1.json", {"a.png": "cow", "b.png": "dog"}),
        predicted("2.csv", {"b.png": "dog", "a.png": "cat"}),
        predicted("3.csv", {"b.png": "fox", "a.png": "cat"}),
    ]
    assert [(row["image"], row["question"], row["answer"]) for row in vote(paths)] == [
        (str(tmp_path / "a.png"), "What?", "cat"),
        (str(tmp_path / "b.png"), "What?", "dog"),
    ]
