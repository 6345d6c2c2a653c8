import base64
import csv
import io
import json

import pytest
from PIL import Image

from lavis_hybridprompt.data.choices import spelt_out
from lavis_hybridprompt.data.images import load_image
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError

COLOUR, COUNT = "What colour is it?", "How many are there?"
PAIRS = [{"question": COLOUR, "answer": "red"}, {"question": COUNT, "answer": "2"}]
PLAIN = [{"image": "a.png", **pair} for pair in PAIRS]


@pytest.fixture
def read(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")

    def read(content, **options):
        (tmp_path / "q.json").write_text(json.dumps(content))
        return read_records(tmp_path / "q.json", **options)

    return read


def turns(*texts, role="from", content="value", names=("human", "gpt")):
    return [{role: names[place % 2], content: text} for place, text in enumerate(texts)]


def messages(*contents):
    return turns(*contents, role="role", content="content", names=("user", "assistant"))


def result(name, target, kind, value):
    return {"from_name": name, "to_name": target, "type": kind, "value": value}


def text_part(text):
    return {"type": "text", "text": text}


def as_base64(colour, kind="PNG"):
    buffer = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(buffer, kind)
    return base64.b64encode(buffer.getvalue()).decode()


LAYOUTS = {
    "llava": [
        {
            "id": "x",
            "image": "a.png",
            "conversations": turns(f"<image>\n{COLOUR}", "red", COUNT, "2"),
        }
    ],
    "llava-printed": [
        {"image": "a.png", "conversations": str(turns(f"{COLOUR} <image>", "red", COUNT, "2"))}
    ],
    "qwen": [{"conversations": turns(f"Picture 1: <img>a.png</img>\n{COLOUR}", "red", COUNT, "2")}],
    "sharegpt": [{"images": ["a.png"], "messages": messages(f"<image>{COLOUR}", "red", COUNT, "2")}],
    "chat": [
        {
            "messages": [
                {"role": "system", "content": "You are helpful."},
                *messages(
                    [{"type": "image_url", "image_url": {"url": "a.png"}}, text_part(COLOUR)],
                    [text_part("red")],
                    COUNT,
                    "2",
                ),
            ]
        }
    ],
    "label-studio": [
        {
            "id": 9,
            "data": {"image": "/data/upload/3/9f2c-a.png", "q1": COLOUR, "q2": COUNT},
            "annotations": [
                {"was_cancelled": True, "result": [result("answer1", "q1", "textarea", {"text": ["no"]})]},
                {
                    "result": [
                        result("answer2", "q2", "choices", {"choices": ["2"]}),
                        result("aspect", "q1", "labels", {"text": "colour", "labels": ["attribute"]}),
                        result("answer1", "q1", "textarea", {"text": ["red"]}),
                    ]
                },
            ],
        }
    ],
    "label-studio-min": [
        {
            "image": "/data/local-files/?d=set%201/a.png",
            **{"q1": COLOUR, "answer1": "red", "q2": COUNT, "answer2": "2", "q3": "", "annotator": 1},
        }
    ],
    "gqa": {
        f"0{n}": {"imageId": "a", "fullAnswer": "So.", "types": {}, **row} for n, row in enumerate(PAIRS)
    },
    "visual-genome": [
        {"id": 1, "qas": [{"image_id": "a", "qa_id": n, **row} for n, row in enumerate(PAIRS)]}
    ],
    "cauldron": [
        {
            "images": ["a.png"],
            "texts": [{"user": COLOUR, "assistant": "red"}, {"user": COUNT, "assistant": "2"}],
        }
    ],
    "parallel-lists": [{"image": "a.png", "questions": [COLOUR, COUNT], "answers": ["red", 2]}],
    "coco": {
        "images": [{"id": 5, "file_name": "a.png"}],
        "annotations": [{"image_id": 5, **row} for row in PAIRS],
    },
    "pandas-columns": {name: {str(n): row[name] for n, row in enumerate(PLAIN)} for name in PLAIN[0]},
    "pandas-split": {"columns": list(PLAIN[0]), "index": [0, 1], "data": [list(r.values()) for r in PLAIN]},
    "lists": {name: [row[name] for row in PLAIN] for name in PLAIN[0]},
    "lavis-ok-vqa": [{**row, "answer": [row["answer"]], "dataset": "vqa"} for row in PLAIN],
    "lavis-gqa": [{**row, "fullAnswer": "So.", "dataset": "gqa"} for row in PLAIN],
    "lavis-aok-vqa": [
        {"image": "a.png", "question": r["question"], "direct_answers": [r["answer"]]} for r in PLAIN
    ],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_questions(read, tmp_path, name):
    image = str(tmp_path / "a.png")
    assert [(r.image, r.question, r.answers) for r in read(LAYOUTS[name], need_answers=True)] == [
        (image, COLOUR, ("red",)),
        (image, COUNT, ("2",)),
    ]


def test_ids_come_from_keys_and_are_numbered_within_a_conversation(read):
    assert [(r.question_id, r.has_id) for r in read(LAYOUTS["gqa"])] == [("00", True), ("01", True)]
    assert [(r.question_id, r.has_id) for r in read(LAYOUTS["llava"])] == [(1, False), (2, False)]
    assert [r.question_id for r in read([{**LAYOUTS["llava"][0], "question_id": 7}])] == ["7-1", "7-2"]


def test_a_keyed_row_that_lacks_columns_is_not_dropped(read):
    with pytest.raises(InputError, match="row 1: no 'question' column"):
        read({"info": {"year": 2020}, "a": {"image": "a.png"}, "b": PLAIN[0]})


def test_a_row_with_a_question_is_never_taken_for_another_layout(read):
    row = {"image": "a.png", "text": COLOUR, "q1": "x", "messages": "none"}
    assert [r.question for r in read([row], columns={"question": "text"})] == [COLOUR]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"images": ["a.png", "b.png"], "messages": messages(COLOUR, "red")}, "2 images"),
        ({"image": "a.png", "messages": messages(COLOUR, "red")[1:]}, "follows no question"),
        ({"image": "a.png", "messages": []}, "holds no question"),
        ({"image": "a.png", "messages": ["hello"]}, "must be a list of objects"),
        ({"image": "a.png", "messages": [{"role": "tool", "content": "x"}]}, "the role 'tool'"),
    ],
)
def test_a_conversation_that_is_no_question_about_one_image_is_refused(read, row, cause):
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        read([row])


def test_each_label_studio_annotator_gives_an_answer(read):
    annotations = [{"result": [result("reply", "image", "textarea", {"text": [word]})]} for word in "ab"]
    task = {"data": {"photo": "a.png", "prompt": COLOUR}, "annotations": annotations}
    [record] = read([task], columns={"image": "photo", "question": "prompt"})
    assert (record.question, record.answers) == (COLOUR, ("a", "b"))


def test_aokvqa_is_multiple_choice_unless_its_direct_answers_are_named(read, tmp_path):
    (tmp_path / "000000000042.jpg").touch()
    row = {"image_id": 42, "question": COLOUR, "choices": ["tan", "Tan", "red"], "correct_choice_idx": 2}
    row["direct_answers"] = ["red", "ruby"]
    [closed], [direct] = read([row]), read([row], columns={"answer": "direct_answers"})
    assert (closed.choices, closed.answers) == (("tan", "red"), ("red",))
    assert (direct.choices, direct.answers) == ((), ("red", "ruby"))
    assert closed.image == str(tmp_path / "000000000042.jpg")


def choosing(choices, *answers):
    return [{"image": "a.png", "question": COUNT, "choices": choices, "answer": answer} for answer in answers]


@pytest.mark.parametrize(
    "choices", [["3", "1", "9"], "['3' '1' '9']", "3|1|9", "3, 1, 9", {"A": 3, "B": 1, "C": 9}]
)
@pytest.mark.parametrize("answers", [(3, 1), ("A", "(b)"), (0, 1)])
def test_an_answer_is_a_choice_its_letter_or_its_place(read, choices, answers):
    records = read(choosing(choices, *answers))
    assert [(r.choices, r.answers) for r in records] == [(("3", "1", "9"), (answer,)) for answer in "31"]


def test_choices_that_do_not_fit_their_answers_are_refused(read):
    with pytest.raises(InputError, match="row 2: the answer 'c' is not among its choices"):
        read(choosing(["x", "y"], "x", "c"))
    with pytest.raises(InputError, match="--column choice_index=answer"):
        read(choosing(["x", "y"], 1))
    assert read(choosing(["x", "y"], 1), columns={"choice_index": "answer"})[0].answers == ("y",)


def test_predicted_letters_become_choices_unless_they_are_choices(read):
    records = read(choosing(["x", "y"], "x", "y", "y"))
    assert spelt_out(records, ["B", "x", None]) == ["y", "x", None]
    assert spelt_out(read(choosing(["B", "A"], "A")), ["A"]) == ["A"]


def test_vlmevalkit_has_lettered_choices_and_stores_each_image_once(tmp_path):
    rows = [
        ["index", "question", "A", "B", "C", "answer", "image"],
        [0, COLOUR, "B", "A", "", "A", as_base64("red")],
        [1000, COLOUR, "x", "y", "z", "C", "0"],
    ]
    with (tmp_path / "q.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(rows)
    records = read_records(tmp_path / "q.tsv")
    assert [(r.question_id, r.choices, r.answers) for r in records] == [
        (0, ("B", "A"), ("B",)),
        (1000, ("x", "y", "z"), ("z",)),
    ]
    assert load_image(records[1].image).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP"])
def test_base64_may_be_bare_wrapped_or_a_data_url(read, kind):
    text = as_base64("white", kind)
    wrapped = base64.encodebytes(base64.b64decode(text)).decode()
    cells = [text, wrapped, f"data:image/x;base64,{text}", str([text]), str(text.encode())]
    [image] = {record.image for record in read([{"image": cell, "question": COLOUR} for cell in cells])}
    assert load_image(image).getpixel((0, 0)) == (255, 255, 255)
