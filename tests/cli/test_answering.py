import csv
import json
import shutil

import openpyxl
import pytest
from browser import open_page

pytest_plugins = ["user_fixtures"]

QUESTIONS = ["What color is the square?", "Which side is the square on?"]


@pytest.fixture
def interleaved(squares, write_rows):
    """Rows whose order is not that of their images, which is the order of answering."""
    rows = [
        {"question_id": name, "image": squares / f"images/val_{n % 3}.png", "question": QUESTIONS[n % 2]}
        for n, name in enumerate(["z", "007", 12, "=1+1", "a", 3])
    ]
    return write_rows("questions.json", rows), rows


def test_ask(hybridprompt, blip_run, picture):
    rows = hybridprompt.json("ask", picture, *QUESTIONS, "--top-k", 3, "--model", blip_run)
    assert [list(row) for row in rows] == [["question", "answers"]] * 2
    assert [row["question"] for row in rows] == QUESTIONS
    answers = rows[0]["answers"]
    assert [list(answer) for answer in answers] == [["answer", "score"]] * 3
    assert 1 >= answers[0]["score"] >= answers[1]["score"] >= answers[2]["score"] > 0
    text = hybridprompt("ask", "--model", blip_run / "best", picture, QUESTIONS[0]).out
    assert text == f"{QUESTIONS[0]}\n  {answers[0]['score']:.3f}  {answers[0]['answer']}\n"


def test_without_a_model_the_zoos_base_answers(hybridprompt, tiny_defaults, picture, tmp_path):
    (tmp_path / "answers.txt").write_text("cat\nfire hydrant\n")
    ask = ["ask", picture, "What is it?", "--answers", tmp_path / "answers.txt", "--top-k", 5]
    (row,) = hybridprompt.json(*ask)
    assert {answer["answer"] for answer in row["answers"]} == {"cat", "fire hydrant"}
    assert hybridprompt.json(*ask, "--model", "base") == [row]


def test_predict_keeps_order_and_ids_and_agrees_with_ask(hybridprompt, blip_run, interleaved, tmp_path):
    (data, rows), output = interleaved, tmp_path / "new/out.json"
    assert hybridprompt("predict", data, "-o", output, "--model", blip_run).out == f"{output}\n"
    asked = [hybridprompt.json("ask", row["image"], row["question"], "--model", blip_run) for row in rows]
    written = [
        row | {"image": (output.parent / row["image"]).resolve()} for row in json.loads(output.read_text())
    ]
    assert written == [
        row | {"answer": found["answers"][0]["answer"]} for row, (found,) in zip(rows, asked, strict=True)
    ]
    assert list(output.parent.iterdir()) == [output]


def test_predict_to_csv_with_scores_and_again(hybridprompt, blip_run, interleaved, tmp_path):
    output = tmp_path / "out.csv"
    for top_k in (1, 2):
        hybridprompt("predict", interleaved[0], "-o", output, "--model", blip_run, "--top-k", top_k)
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [row["question_id"] for row in rows] == ["z", "007", "12", "'=1+1", "a", "3"]
    for row in rows:
        first, _ = json.loads(row["answers"])
        assert first == {"answer": row["answer"], "score": float(row["score"])}


def test_predict_for_evalai(hybridprompt, blip_run, squares, interleaved, tmp_path):
    predict = ["predict", "--model", blip_run, "-o", tmp_path / "out.json"]
    assert "integer question ids" in hybridprompt.refuses(*predict, interleaved[0], "--evalai")
    data = tmp_path / "test.json"
    data.write_text(json.dumps([{"question_id": 7, "image": "images/val_0.png", "question": "Why?"}]))
    assert "without scores" in hybridprompt.refuses(*predict, data, "--evalai", "--top-k", 1)
    hybridprompt(*predict, data, "--images", squares, "--evalai")
    (row,) = json.loads((tmp_path / "out.json").read_text())
    assert row == {"question_id": 7, "answer": row["answer"]}


def test_predict_overwrites_no_input_no_data_and_no_model(hybridprompt, blip_run, interleaved, write_rows):
    data = interleaved[0]
    model = shutil.copytree(blip_run / "best", data.with_name("model"))
    data.with_name("link.json").symlink_to(data)
    labelled = write_rows("raw.json", [{"question_id": 1, "picture": "a.png", "query": "?", "answer": "no"}])
    for output in (data, data.with_name("link.json"), labelled, *model.glob("*.json")):
        before = output.read_bytes()
        assert "hoose another name" in hybridprompt.refuses("predict", data, "-o", output, "--model", model)
        assert output.read_bytes() == before


def test_bad_images_are_listed_with_their_rows(hybridprompt, blip_run, picture, tmp_path):
    (tmp_path / "cut.png").write_bytes(picture.read_bytes()[:-200])
    (tmp_path / "q.csv").write_text(f"image,question\n{picture},A?\ncut.png,B?\nabsent.png,C?\n")
    message = hybridprompt.refuses(
        "predict", tmp_path / "q.csv", "-o", tmp_path / "p.csv", "--model", blip_run
    )
    assert f"q.csv, row 3: {tmp_path}/cut.png: truncated" in message
    assert f"q.csv, row 4: {tmp_path}/absent.png: no such file" in message


def test_a_model_its_predictions_and_its_run_agree(hybridprompt, blip_run, squares, tmp_path):
    val = squares / "val.json"
    report = hybridprompt.json("evaluate", val, "--model", blip_run)
    assert (report["metric"], report["questions"]) == ("exact_match", 12)
    assert report["counts"]["by_type"] == {"other": 8, "yes/no": 4}
    assert report["interval"][0] <= report["accuracy"] <= report["interval"][1]
    assert report["accuracy"] == json.loads((blip_run / "metrics.json").read_text())["accuracy"]
    hybridprompt("predict", val, "--model", blip_run, "-o", tmp_path / "p.csv")
    of_file = hybridprompt.json("evaluate", val, "--predictions", tmp_path / "p.csv")
    assert 0 < report.pop("calibration_error") < 1
    learnt_guesses = {"baselines": None, "warnings": None}  # a run's come from its training rows
    assert of_file | learnt_guesses == report | learnt_guesses
    assert "exact_match, on 12" in hybridprompt("evaluate", val, "--predictions", tmp_path / "p.csv").out


def test_evaluate_reports_beside_the_untrained_model_and_the_training_rows(
    hybridprompt, tiny_defaults, ensemble_run, blip_run, squares, write_rows, tmp_path
):
    rows = json.loads((squares / "val.json").read_text())
    hybridprompt(
        "predict", squares / "val.json", "-o", tmp_path / "base.json", "--precision", "float32", "--top-k", 1
    )
    # No training row has these answers, and the untrained model gives them all.
    echoes = json.loads((tmp_path / "base.json").read_text())
    data = write_rows(
        "rows.json", [row | {"answer": e["answer"]} for row, e in zip(rows, echoes, strict=True)]
    )
    for run in (ensemble_run, blip_run):
        evaluate = ["evaluate", data, "--images", squares, "--model", run, "--metric", "anls"]
        report = hybridprompt.json(*evaluate, "--report", tmp_path / "page.html")
        assert report["metric"] == "anls"
        assert report["baselines"] == {"untrained": 100, "question_only": 0, "majority": 0}
        assert "does not beat the untrained model" in report["warnings"][0]
        assert report["warnings"][0] in (tmp_path / "page.html").read_text()
    assert "Calibration error: 0." in hybridprompt(*evaluate).out


def test_evaluate_another_tools_predictions(hybridprompt, write_rows):
    data = write_rows(
        "d.json", [{"question_id": 1, "image": "a.png", "question": "How many?", "answer": "100"}]
    )
    evaluate = ["evaluate", data, "--predictions", write_rows("p.json", [{"question_id": 1, "text": "103"}])]
    assert "--prediction-column answer=NAME" in hybridprompt.refuses(*evaluate)
    evaluate += ["--prediction-column", "answer=text"]
    assert hybridprompt.json(*evaluate)["accuracy"] == 0
    assert hybridprompt.json(*evaluate, "--metric", "relaxed")["accuracy"] == 100


def test_a_predicted_letter_stands_for_its_choice(hybridprompt, write_rows):
    row = {"question_id": 1, "image": "a.png", "question": "What?", "choices": ["cat", "dog"], "answer": "B"}
    data, predictions = write_rows("d.json", [row]), write_rows("p.json", [{"question_id": 1, "answer": "B"}])
    assert hybridprompt.json("evaluate", data, "--predictions", predictions)["accuracy"] == 100


def test_ask_predict_and_evaluate_abstain_alike(hybridprompt, ensemble_run, squares, picture, tmp_path):
    val, output, model = squares / "val.json", tmp_path / "p.json", ["--model", ensemble_run]
    hybridprompt("predict", val, "-o", output, *model, "--top-k", 1)
    scores = [row["score"] for row in json.loads(output.read_text())]
    threshold = sum(sorted(scores)[5:7]) / 2
    hybridprompt("predict", val, "-o", output, *model, "--min-score", threshold)
    rows = json.loads(output.read_text())
    assert [row["answer"] is None for row in rows] == [score < threshold for score in scores]
    assert [row["score"] for row in rows] == scores
    of_model = hybridprompt.json("evaluate", val, *model, "--min-score", threshold)
    of_file = hybridprompt.json("evaluate", val, "--predictions", output)
    assert of_model["coverage"] == of_file["coverage"] == 50
    assert of_model["accuracy_answered"] == of_file["accuracy_answered"]

    ask = ["ask", picture, QUESTIONS[0], *model, "--min-score", 1]
    assert hybridprompt.json(*ask) == [{"question": QUESTIONS[0], "answers": []}]
    assert hybridprompt(*ask).out == f"{QUESTIONS[0]}\n  no answer reaches a score of 1\n"


def test_a_line_break_cannot_forge_an_answer(hybridprompt, tiny_defaults, picture, write_rows):
    answers = write_rows("answers.json", ["red\n  0.999  blue"])
    lines = hybridprompt("ask", picture, "  0.998  no\n  0.997  yes?", "--answers", answers).out.splitlines()
    assert lines == ["0.998  no\\n  0.997  yes?", "  1.000  red\\n  0.999  blue"]


def test_choices_bound_each_answer(hybridprompt, ensemble_run, picture, tmp_path):
    choices = ["cat|dog", "", "Left|fire hydrant|2"]
    (tmp_path / "q.csv").write_text(
        "image,question,choices\n" + "".join(f"{picture},What?,{c}\n" for c in choices)
    )
    hybridprompt("predict", tmp_path / "q.csv", "-o", tmp_path / "p.json", "--model", ensemble_run)
    for own, row in zip(choices, json.loads((tmp_path / "p.json").read_text()), strict=True):
        given = ["--choices", own] if own else []
        (asked,) = hybridprompt.json("ask", picture, "What?", "--model", ensemble_run, *given)
        assert row["answer"] == asked["answers"][0]["answer"]
        assert not own or row["answer"] in own.split("|")


def test_smolvlm_and_its_tiles(hybridprompt, tiny_defaults, picture):
    ask = ["ask", picture, QUESTIONS[0], "--choices", "red|blue"]
    whole, one, two = (
        hybridprompt.json(*ask, "--model", "smolvlm", *more) for more in ([], ["--tiles", 1], ["--tiles", 2])
    )
    assert hybridprompt.json(*ask) != whole == one != two
    assert "Try --model smolvlm" in hybridprompt.refuses(*ask, "--tiles", 2)
    assert "tiles" in hybridprompt.refuses(*ask, "--model", "smolvlm", "--tiles", 0)


def test_unreadable_questions_are_refused_with_their_rows(hybridprompt, blip_run, picture, tmp_path):
    questions = ["Why?", "这是什么颜色?", "Where?", "red " * 99]
    lines = "".join(f"{picture},{question},no\n" for question in questions)
    (tmp_path / "q.csv").write_text(f"image,question,answer\n{lines}", encoding="utf-8")
    for command in (["predict", "-o", tmp_path / "p.csv"], ["evaluate"]):
        heading, *rows = hybridprompt.refuses(*command, tmp_path / "q.csv", "--model", blip_run).splitlines()
        assert heading == f"{tmp_path}/q.csv: 2 rows cannot be used:"
        assert [row.split()[1] for row in rows] == ["3:", "5:"]
    assert [path.name for path in tmp_path.iterdir()] == ["q.csv"]


def correct(sheet, answers):
    """Types these into the answer column, as a person would."""
    if sheet.suffix == ".xlsx":
        book = openpyxl.load_workbook(sheet)
        (column,) = (cells for cells in book.active.iter_cols() if cells[0].value == "answer")
        for cell, answer in zip(column[1:], answers, strict=True):
            cell.value = answer
        book.save(sheet)
        return
    is_json, text = sheet.suffix == ".json", sheet.read_text()
    rows = json.loads(text) if is_json else csv.DictReader(text.splitlines())
    rows = [row | {"answer": answer} for row, answer in zip(rows, answers, strict=True)]
    with sheet.open("w", newline="") as file:
        json.dump(rows, file) if is_json else csv.writer(file).writerows(
            [rows[0], *(r.values() for r in rows)]
        )


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx", "sheet.json"])
def test_a_folders_corrected_sheet_updates_the_model(hybridprompt, on_blip, squares, tmp_path, name):
    first, second, sheet = tmp_path / "first", tmp_path / "second", tmp_path / "sheets" / name
    hybridprompt("train", squares / "train.json", "-o", first, *on_blip, "model.experts=[probe]")
    photos = shutil.copytree(
        squares / "images", tmp_path / "new/day 1", ignore=shutil.ignore_patterns("train_*")
    )
    predict = ["predict", photos.parent, "-o", sheet, "--model", first]
    assert "--question" in hybridprompt.refuses(*predict)
    predict += ["--question", QUESTIONS[0], "--question", "=What is it?", "--top-k", 2]
    hybridprompt(*predict)
    correct(sheet, ["red", "cat"] * 4)
    corrected = sheet.read_bytes()
    assert "hoose another name" in hybridprompt.refuses(*predict)
    assert sheet.read_bytes() == corrected

    hybridprompt("train", sheet, "-o", second, f"model.checkpoint={first}")
    for question, answer in [("=What is it?", "cat"), (QUESTIONS[1], "left|right")]:
        (row,) = hybridprompt.json("ask", photos / "val_0.png", question, "--model", second)
        assert row["answers"][0]["answer"] in answer.split("|")


def test_a_wrong_model_or_device_is_named(hybridprompt, blip_run, picture):
    ask = ["ask", picture, "Why?", "--model"]
    assert "not a model folder" in hybridprompt.refuses(*ask, picture)
    assert "'gpu' is not available" in hybridprompt.refuses(*ask, blip_run, "--device", "gpu")


def test_the_explain_page_of_a_run(hybridprompt, blip_run, picture, tmp_path):
    question, path = "What color is the <script>alert(1)</script> square?", tmp_path / "page.html"
    hybridprompt("explain", picture, question, "-o", path, "--model", blip_run)
    (row,) = hybridprompt.json("ask", picture, question, "--model", blip_run)
    with open_page(path) as page:
        assert page.get_by_role("heading", level=1).inner_text() == question
        for section in (
            "photo",
            "answers",
            "without",
            "experts",
            "prompt",
            "topics",
            "distribution",
            "attention",
        ):
            assert page.locator(f"#{section}").is_visible(), section
        assert row["answers"][0]["answer"] in page.locator("#answers").inner_text()
        assert "[ANS]" in page.locator("#template mark").all_inner_texts()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_explain_page_of_an_ensemble(hybridprompt, ensemble_run, squares, tmp_path):
    row, path = json.loads((squares / "train.json").read_text())[0], tmp_path / "page.html"
    explain = ["explain", squares / row["image"], row["question"], "-o", path, "--model"]
    hybridprompt(*explain, ensemble_run)
    with open_page(path) as page:
        assert "Probe" in page.locator("#experts").inner_text()
        nearest = page.locator("#neighbours li").first
        assert nearest.locator("p").all_inner_texts() == [row["question"], row["answer"], "likeness 1.00"]
        assert nearest.locator("img").evaluate("image => image.naturalWidth") == 40
        assert page.locator("#prompt, #topics, #attention").count() == 0
    hybridprompt(*explain, shutil.copytree(ensemble_run / "best", tmp_path / "moved"))
    with open_page(path) as page:
        assert page.locator("#neighbours li").first.locator("p").all_inner_texts() == [
            row["answer"],
            "likeness 1.00",
        ]
        assert page.locator("#neighbours img").count() == 0


def test_explain_says_that_the_base_model_is_untrained(hybridprompt, tiny_defaults, picture, tmp_path):
    (tmp_path / "answers.txt").write_text("red\nblue\n")
    hybridprompt("explain", picture, "Why?", "-o", tmp_path / "a.html", "--answers", tmp_path / "answers.txt")
    assert "untrained" in (tmp_path / "a.html").read_text()


def test_explain_refuses_tcf_and_its_own_image(hybridprompt, tcf_run, picture, tmp_path):
    page = tmp_path / "a.html"
    assert "tcf has none" in hybridprompt.refuses("explain", picture, "Why?", "-o", page, "--model", tcf_run)
    shutil.copy(picture, page)
    assert "also an input" in hybridprompt.refuses("explain", page, "Why?", "-o", page)
