import pytest

from lavis_hybridprompt.data.predictions import write_predictions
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
