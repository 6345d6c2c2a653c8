import csv
import json
import shutil
import sys

import pytest

from lavis_hybridprompt.api import extras
from lavis_hybridprompt.api.evaluation import evaluate_answers, evaluate_predictions
from lavis_hybridprompt.api.files import Data
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.data.records import Record
from lavis_hybridprompt.errors import InputError

ROWS = [
    {"image": "x/a.png", "question": "Is it round?", "answer": "yes"},
    {"image": "x/a.png", "question": "What colour is it?", "answer": "red"},
    {"image": "y/a.png", "question": "Is it round?", "answer": "no"},
    {"image": "y/a.png", "question": "What colour is it?", "answer": "blue"},
]
NUMBERED = [{"question_id": number, **row} for number, row in enumerate(ROWS, 1)]
ANSWERS = ["yes", "red", "no", "green"]
GUESSED = [row | {"answer": answer} for row, answer in zip(NUMBERED, ANSWERS, strict=True)]


@pytest.fixture
def save(tmp_path):
    def save(name, rows):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            if path.suffix == ".json":
                json.dump(rows, file)
            else:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        return path

    return save


def only(rows, *names):
    return [{name: row[name] for name in names} for row in rows]


def predicted(data, output, answers=ANSWERS):
    write_predictions(output, map(prediction_row, Data.of(data).records(), answers))
    return output


@pytest.mark.parametrize("name", ["p.csv", "out/p.json", "out/p.xlsx"])
@pytest.mark.parametrize("rows", [ROWS, NUMBERED])
def test_sorting_the_data_leaves_its_score(save, tmp_path, rows, name):
    predictions = predicted(save("data.csv", rows), tmp_path / name)
    assert evaluate_predictions(save("sorted.csv", rows[::-1]), predictions)["accuracy"] == 75


def test_the_files_may_move_and_the_images_be_elsewhere(save, tmp_path):
    bare = [row | {"image": row["image"].removesuffix(".png")} for row in ROWS]
    predictions = predicted(Data(save("data.csv", ROWS), images=tmp_path / "photos"), tmp_path / "out/p.csv")
    for data in (save("other/data.csv", ROWS[::-1]), save("bare.csv", bare[::-1])):
        assert evaluate_predictions(data, shutil.copy(predictions, tmp_path / "p.csv"))["accuracy"] == 75


@pytest.mark.parametrize("rows", [ROWS, NUMBERED])
def test_other_images_of_the_same_name_are_a_mismatch(save, tmp_path, rows):
    for split in ("train", "val"):
        save(f"{split}/x/a.png", [{split: 1}])
    predictions = predicted(save("train/data.csv", rows[:2]), tmp_path / "p.csv")
    with pytest.raises(InputError, match=r"train/x/a\.png"):
        evaluate_predictions(save("val/data.csv", rows[:2]), predictions)


@pytest.mark.parametrize(
    ("data", "predictions", "message"),
    [
        (ROWS, GUESSED[:3], r"missing for 1 of 4 questions, such as its row 5 \('y/a.png', 'What colour"),
        (ROWS[1:], GUESSED, r"1 of 4 answers belong to no question, such as row 2"),
        (ROWS, [*GUESSED, GUESSED[0]], r"1 of 5 answers belong to no question, such as row 6"),
        (ROWS, [row | {"image": "a.png"} for row in GUESSED], "missing for 4 of 4"),
        (ROWS, only(GUESSED, "question", "answer"), "needs a question_id, or an image and a question"),
        (ROWS[::-1], only(GUESSED, "question_id", "question", "answer"), "row 2: question_id 1 has 'Is it"),
        (NUMBERED[:1], [GUESSED[2] | {"question_id": 1}], "has 'y/a.png' here, but 'x/a.png' in .*row 2"),
        (NUMBERED[:1], [GUESSED[1] | {"question_id": 1}], "has 'What colour is it.' here"),
        (NUMBERED, [*GUESSED, GUESSED[0]], "row 6: question_id 1 is also on row 2"),
        (NUMBERED[1:], GUESSED[:2], "missing for 2 of 3.*1 of 2 answers have an unknown id"),
        (
            [ROWS[0], ROWS[0] | {"answer": "no"}],
            [GUESSED[0], GUESSED[0] | {"answer": "?"}],
            "Give both files",
        ),
    ],
)
def test_a_mismatch_is_an_error(save, data, predictions, message):
    with pytest.raises(InputError, match=message):
        evaluate_predictions(save("data.csv", data), save("p.csv", predictions))


def test_a_repeated_question_is_scored_each_time(save, tmp_path):
    data = save("data.csv", [ROWS[0], ROWS[1], ROWS[0] | {"answer": "no"}, ROWS[0]])
    predictions = predicted(data, tmp_path / "p.csv", ["yes", "red", "yes", "yes"])
    assert evaluate_predictions(data, predictions)["accuracy"] == 75


def test_ids_are_compared_as_text(save):
    data = save("data.json", [ROWS[n] | {"question_id": key} for n, key in enumerate(["12", 7, "007"])])
    rows = [{"question_id": key, "answer": a} for key, a in [("007", "no"), ("7", "red"), (12, "yes")]]
    assert evaluate_predictions(data, save("p.csv", rows))["accuracy"] == 100


def test_ids_alone_score_and_say_when_they_are_only_row_numbers(save, monkeypatch):
    warnings = []
    monkeypatch.setattr(
        "lavis_hybridprompt.data.prediction_joins.logger.warning", lambda *a: warnings.append(a)
    )
    predictions = save("p.json", only(GUESSED[::-1], "question_id", "answer"))
    assert evaluate_predictions(save("ids.csv", NUMBERED[::-1]), predictions)["accuracy"] == 75
    assert not warnings
    assert evaluate_predictions(save("data.csv", ROWS), predictions)["accuracy"] == 75
    assert "joined by row number" in warnings[0][0]


@pytest.mark.parametrize("name", ["results.csv", "results.json"])
def test_a_prediction_column_is_scored_rather_than_the_truth_beside_it(save, name):
    for answers, accuracy in [(["yes", None, "yes", "green"], 25), ([None] * 4, 0)]:
        path = save(name, [row | {"Prediction": answer} for row, answer in zip(ROWS, answers, strict=True)])
        assert evaluate_predictions(path, path)["accuracy"] == accuracy
        assert evaluate_predictions(save("data.csv", ROWS[::-1]), path)["accuracy"] == accuracy


def test_a_file_is_never_scored_against_itself(save):
    path = save("data.csv", [row | {"mine": "red"} for row in ROWS])
    for data, predictions, columns in [
        (path, path, None),
        (path, shutil.copy(path, path.with_name("copy.csv")), None),
        (path, path, {"answer": "Answer"}),
        (Data(path, columns={"answer": "mine"}), path, {"answer": "mine"}),
        (ROWS, ROWS, None),
    ]:
        with pytest.raises(InputError, match="the right answers themselves"):
            evaluate_predictions(data, predictions, columns=columns)
    assert evaluate_predictions(path, path, columns={"answer": "mine"})["accuracy"] == 25


def test_a_column_that_may_be_the_output_must_be_named(save):
    data, results = save("data.csv", ROWS), save("results.json", [row | {"response": "no"} for row in ROWS])
    with pytest.raises(
        InputError, match=r"may be in 'answer' or in 'response'.*--prediction-column answer=NAME"
    ):
        evaluate_predictions(data, results)
    assert evaluate_predictions(data, results, columns={"answer": "response"})["accuracy"] == 25


def test_a_row_that_lacks_its_prediction_is_not_scored_on_the_truth(save):
    results = save("results.json", [ROWS[0] | {"prediction": "no"}, *ROWS[1:]])
    with pytest.raises(InputError, match="row 2: the predictions may be in 'prediction' or in 'answer'"):
        evaluate_predictions(results, results)


def test_bad_rows_are_reported_together_and_a_missing_file_by_name(save, tmp_path):
    with pytest.raises(InputError, match="the predictions: 4 rows cannot be used"):
        evaluate_predictions(ROWS, [row | {"answer": ["a", "b"]} for row in ROWS])
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        evaluate_predictions(save("data.csv", ROWS), tmp_path / "gone.csv")


def test_another_tools_columns_can_be_named(save):
    rows = [
        {"qid": row["question_id"], "prompt": f"{row['question']}\nBe brief.", "text": row["answer"].title()}
        for row in GUESSED
    ]
    data, predictions = save("data.csv", NUMBERED), save("p.json", rows)
    with pytest.raises(InputError, match=r"no 'answer' column.*--prediction-column answer=NAME"):
        evaluate_predictions(data, predictions)
    with pytest.raises(InputError, match="did you mean 'answer'"):
        evaluate_predictions(data, predictions, columns={"answr": "text"})
    columns = {"question_id": "qid", "question": "prompt", "answer": "text"}
    assert evaluate_predictions(data, predictions, columns=columns)["accuracy"] == 75


def test_rows_in_memory(save):
    assert evaluate_predictions(ROWS, iter(GUESSED[::-1]))["accuracy"] == 75
    assert evaluate_predictions(save("data.csv", ROWS), GUESSED[::-1])["accuracy"] == 75


def test_min_score_abstains_below_it(save):
    data = save("data.csv", ROWS)
    scored = save("p.csv", [row | {"score": s} for row, s in zip(GUESSED, [0.9, 0.5, 0.4, 0.1], strict=True)])
    report = evaluate_predictions(data, scored, min_score=0.5)
    assert (report["accuracy"], report["coverage"], report["accuracy_answered"]) == (50, 50, 100)
    assert evaluate_predictions(data, scored, min_score=0)["coverage"] == 100
    with pytest.raises(InputError, match="row 2: min-score needs a score"):
        evaluate_predictions(data, save("bare.csv", GUESSED), min_score=0.5)
    with pytest.raises(InputError, match="between 0 and 1, not 50"):
        evaluate_predictions(data, scored, min_score=50)


def test_the_metric_and_the_page(save, tmp_path):
    data, predictions = (
        save("data.csv", ROWS),
        save("p.csv", [r | {"answer": r["answer"] + "s"} for r in ROWS]),
    )
    report = evaluate_predictions(data, predictions, metric="anls", report=tmp_path / "page.html")
    assert report["accuracy"] == pytest.approx(25 * (3 / 4 + 3 / 4 + 2 / 3 + 4 / 5))
    assert report == evaluate_predictions(data, predictions, metric="anls")
    assert "p.csv on data.csv" in (tmp_path / "page.html").read_text()
    with pytest.raises(InputError, match=r"must end in \.html"):
        evaluate_predictions(data, predictions, report=data)


def test_the_calibration_error_is_that_of_the_answered_questions():
    scored = [row | {"score": s} for row, s in zip(GUESSED, [0.95, 0.55, 0.45, 0.15], strict=True)]
    errors = [evaluate_predictions(ROWS, scored, min_score=s)["calibration_error"] for s in (None, 0.5)]
    assert errors == pytest.approx([(0.05 + 0.45 + 0.55 + 0.15) / 4, (0.05 + 0.45) / 2])
    assert "calibration_error" not in evaluate_predictions(ROWS, [*scored[:3], GUESSED[3]])


@pytest.fixture
def ten_answers():
    extras.load_plugin.cache_clear()
    yield [Record(1, "/a.jpg", "Is it?", ("yes",) * 10)]
    extras.load_plugin.cache_clear()


@pytest.mark.parametrize(("installed", "note"), [(None, "[lavis]"), (True, "cannot be imported")])
def test_a_note_says_why_lavis_accuracy_is_missing(ten_answers, monkeypatch, installed, note):
    monkeypatch.setattr(extras, "find_spec", lambda _: installed)
    monkeypatch.setitem(sys.modules, "lavis_hybridprompt.plugin", None)
    report = evaluate_answers(ten_answers, ["Yes!"])
    assert (report["accuracy"], report["lavis_accuracy"]) == (0, None)
    assert note in report["lavis_note"]


def test_lavis_accuracy_is_given_where_lavis_is_installed(ten_answers):
    pytest.importorskip("lavis")
    assert evaluate_answers(ten_answers, ["Yes!"])["lavis_accuracy"] == 100
