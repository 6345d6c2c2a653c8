import csv
import json
import shutil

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
    assert json.loads(output.read_text()) == [
        {"question_id": row["question_id"], "answer": found["answers"][0]["answer"]}
        for row, (found,) in zip(rows, asked, strict=True)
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
        assert "Choose another name" in hybridprompt.refuses("predict", data, "-o", output, "--model", model)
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
    assert hybridprompt.json("evaluate", val, "--predictions", tmp_path / "p.csv") == report
    assert "exact_match, on 12" in hybridprompt("evaluate", val, "--predictions", tmp_path / "p.csv").out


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
        for section in ("photo", "answers", "prompt", "topics", "distribution", "attention"):
            assert page.locator(f"#{section}").is_visible(), section
        assert row["answers"][0]["answer"] in page.locator("#answers").inner_text()
        assert "[ANS]" in page.locator("#template mark").all_inner_texts()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_explain_says_that_the_base_model_is_untrained(hybridprompt, tiny_defaults, picture, tmp_path):
    (tmp_path / "answers.txt").write_text("red\nblue\n")
    hybridprompt("explain", picture, "Why?", "-o", tmp_path / "a.html", "--answers", tmp_path / "answers.txt")
    assert "untrained" in (tmp_path / "a.html").read_text()


def test_explain_refuses_tcf_and_its_own_image(hybridprompt, tcf_run, picture, tmp_path):
    page = tmp_path / "a.html"
    assert "tcf has none" in hybridprompt.refuses("explain", picture, "Why?", "-o", page, "--model", tcf_run)
    shutil.copy(picture, page)
    assert "also an input" in hybridprompt.refuses("explain", page, "Why?", "-o", page)
