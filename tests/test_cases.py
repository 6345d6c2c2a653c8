"""Small files shaped like public VQA data sets, each with the score that its predictions deserve."""

import base64
import json

import pytest
from PIL import Image

from lavis_hybridprompt.api.evaluation import evaluate_predictions
from lavis_hybridprompt.api.files import Data
from lavis_hybridprompt.cli.main import main
from lavis_hybridprompt.data.images import check_images
from lavis_hybridprompt.data.predictions import prediction_row, write_predictions
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.prompts.instructions import readable_part

WHAT = "What is shown?"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("hall.png", "yard.JPG", "77ab-shed.png"):
        Image.new("RGB", (8, 8), "teal").save(name)
    return tmp_path


@pytest.fixture
def write(folder):
    def write(name, content):
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return name

    return write


def accuracy(data, answers, metric=None):
    """Of answers by id, or of a list that is numbered from 1."""
    data = Data.of(data)
    check_images(data.records())
    by_id = answers if isinstance(answers, dict) else dict(enumerate(answers, 1))
    rows = [{"question_id": number, "answer": answer} for number, answer in by_id.items()]
    return round(evaluate_predictions(data, rows, metric=metric)["accuracy"], 2)


def test_a_list_in_a_json_string_is_the_accepted_answers(write):
    rows = [{"questionId": "5", "image": "hall.png", "question": WHAT, "answers": "['A. Roe', 'Ann Roe']"}]
    assert accuracy(write("q.json", rows), {5: "Ann Roe"}) == 100


def test_a_bracketed_pair_is_one_answer_in_csv_and_json(write):
    write("q.csv", f'image,question,answer\nhall.png,{WHAT},"[1990, 1996]"\n')
    write("q.json", [{"image": "hall.png", "question": WHAT, "answer": "[1990, 1996]"}])
    for name in ("q.csv", "q.json"):
        assert (accuracy(name, ["[1990, 1996]"]), accuracy(name, ["1996"])) == (100, 0)


def test_a_file_without_a_header_is_told_to_get_one_and_loses_no_row(write):
    lines = "hall|place|which room is this|kitchen\nyard|place|what is outside|grass\n"
    for columns in ({}, {"image": "hall", "question": "which room is this"}):
        with pytest.raises(InputError, match="add a header") as error:
            Data(write("q.txt", lines), columns=columns).records()
        assert "--column" not in str(error.value)
    assert accuracy(write("q.txt", "image|topic|question|answer\n" + lines), ["kitchen", "sky"]) == 50


def test_an_instruction_after_the_question_never_reaches_the_model(write):
    row = {"image": "hall.png", "text": f"{WHAT}\nRespond with one word or a short phrase."}
    (record,) = Data(write("q.jsonl", row), columns={"question": "text"}).records()
    assert readable_part(record.question, lambda _: True) == WHAT


def test_an_image_is_found_without_its_extension_unless_two_match(write, folder):
    write("q.csv", f"question,answer,image_id\n{WHAT},door,hall\n{WHAT},tree,yard\n")
    assert [r.image for r in Data("q.csv").records()] == [str(folder / "hall.png"), str(folder / "yard.JPG")]
    write("hall.jpg", "")
    with pytest.raises(InputError, match=r"row 2: the image 'hall' may be hall\.jpg or hall\.png"):
        Data("q.csv").records()


def test_the_keys_of_an_object_are_the_ids(write):
    rows = {
        "0": {"Image_ID": "yard.JPG", "Question": "Is it wet?", "Ground_Truth": "Yes"},
        "1": {"Image_ID": "yard.JPG", "Question": "How many trees?", "Ground_Truth": 6},
    }
    assert (
        accuracy(Data(write("q.json", rows), columns={"answer": "Ground_Truth"}), {1: "6", 0: "yes"}) == 100
    )


def test_each_turn_of_a_conversation_is_scored(write):
    texts = [f"<image>\n{WHAT}", "door", "Is it open?", "no"]
    turns = [{"from": ("human", "gpt")[place % 2], "value": text} for place, text in enumerate(texts)]
    assert (
        accuracy(write("q.json", [{"id": "x", "image": "hall.png", "conversations": turns}]), texts[1::2])
        == 100
    )


def test_a_label_studio_export_finds_its_uploads(write):
    result = {"from_name": "answer1", "to_name": "q1", "type": "textarea", "value": {"text": ["shed"]}}
    task = {
        "data": {"image": "/data/upload/4/77ab-shed.png", "q1": WHAT},
        "annotations": [{"result": [result]}],
    }
    assert accuracy(write("q.json", [task]), ["shed"]) == 100


def test_an_answer_earns_its_weight(write):
    rows = [
        {"img_id": "hall", "sent": WHAT, "label": label} for label in ({"door": 1, "gate": 0.333}, {"mat": 1})
    ]
    data = Data(write("q.json", rows), columns={"image": "img_id", "question": "sent", "answer": "label"})
    assert accuracy(data, ["gate", "mat"]) == 66.65


def test_images_are_read_from_base64_cells(write, folder):
    image = base64.b64encode((folder / "yard.JPG").read_bytes()).decode()
    write("q.tsv", f"index\timage\tquestion\tanswer\n0\t{image}\t{WHAT}\t['teal', 'cyan']\n")
    assert accuracy("q.tsv", {0: "cyan"}) == 100


def test_a_coco_style_file_need_not_be_about_coco(write):
    rows = [{"question_id": "q", "image_id": "yard", "question": WHAT, "answers": [{"answer": "tree"}]}]
    assert accuracy(write("q.json", {"data_subtype": "test", "annotations": rows}), {"q": "tree"}) == 100


def test_ragged_rows_and_bare_quotes_are_one_row_each(write):
    assert accuracy(write("q.csv", f"image,question,answer,remarks\nhall.png,{WHAT},door\n"), ["door"]) == 100
    [record] = Data(write("q.tsv", 'image\tquestion\nhall.png\t"EXIT" is on what?\n')).records()
    assert record.question == '"EXIT" is on what?'


def test_the_hints_for_encodings_and_repeated_ids_work_on_the_command_line(write, folder, capsys):
    sheet = f"question_id,image,question,answer\nh,hall.png,{WHAT},café\nh,hall.png,Is it open?,no\n"
    (folder / "q.csv").write_text(sheet, "cp1252")
    write("p.json", [{"question_id": 1, "answer": "café"}, {"question_id": 2, "answer": "yes"}])
    command = ["evaluate", "q.csv", "--predictions", "p.json", "--json"]
    for hint in ("--encoding cp1252", "--column question_id="):
        with pytest.raises(SystemExit):
            main(command)
        assert hint in capsys.readouterr().err
        command += hint.split()
    main(command)
    assert json.loads(capsys.readouterr().out)["accuracy"] == 50


@pytest.mark.parametrize("name", ["out/p.csv", "out/p.xlsx", "out/p.json", "out/p.jsonl"])
def test_what_predict_writes_is_a_training_file(folder, name):
    records = Data([{"image": "hall.png", "question": "=A1?"}, {"image": "yard", "question": WHAT}]).records()
    guesses = [{"answer": "other", "score": 0.1}]
    answers = ["+5", "007"]
    write_predictions(
        folder / name,
        [
            prediction_row(r, answer, score=0.9, answers=guesses)
            for r, answer in zip(records, answers, strict=True)
        ],
    )
    assert [(r.image, r.question, r.answers) for r in Data(name).records(need_answers=True)] == [
        (str(folder / "hall.png"), "=A1?", ("+5",)),
        (str(folder / "yard.JPG"), WHAT, ("007",)),
    ]
