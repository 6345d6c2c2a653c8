import io
import struct
import zlib

import pytest
from live_server import post, refusal, served
from PIL import Image

from lavis_hybridprompt.api.replies import ask_reply

QUESTIONS = ["What color is the square?", " Is the square red?\n"]


@pytest.fixture(scope="module")
def client(blip_answerer):
    with served(blip_answerer) as client:
        yield client


def png_header(width, height):
    """A tiny file that claims to be a huge image."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0")]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_the_reply_is_asks(client, blip_answerer, images):
    reply = post(client, images[0], QUESTIONS, top_k=3).json()
    assert reply == ask_reply(QUESTIONS, blip_answerer.ask(images[0], QUESTIONS, 3))
    assert [len(entry["answers"]) for entry in reply] == [3, 3]
    assert len(post(client, images[0]).json()[0]["answers"]) == 1


def test_a_photo_is_turned_upright(client, images):
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = 6
    Image.open(images[0]).rotate(90).save(turned, "PNG", exif=exif)
    assert post(client, turned.getvalue()).json() == post(client, images[0]).json()


@pytest.mark.parametrize("choices", [["red", "Blue", ""], "red | Blue", '["red", "Blue"]'])
def test_choices_are_the_only_answers(client, images, choices):
    answers = post(client, images[0], choices=choices, top_k=5).json()[0]["answers"]
    assert {entry["answer"] for entry in answers} == {"red", "Blue"}
    assert sum(entry["score"] for entry in answers) == pytest.approx(1)


def test_blank_boxes_of_a_form_are_left_out(client, images):
    assert post(client, images[0], choices="", top_k="").json() == post(client, images[0]).json()


def test_below_the_minimum_score_it_abstains(client, blip_answerer, images):
    fields = {"questions": QUESTIONS, "choices": "red|blue|green"}
    plain = post(client, images[0], **fields).json()
    low, high = sorted(entry["answers"][0]["score"] for entry in plain)
    assert low < high
    with served(blip_answerer, min_score=high) as strict:
        assert strict.get("/health").json()["min_score"] == high
        assert post(strict, images[0], **fields).json() == [
            entry if entry["answers"][0]["score"] == high else {**entry, "answers": []} for entry in plain
        ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"questions": []}, "question: Field required"),
        ({"questions": ["Why?", " "]}, "Question 2 is empty"),
        ({"questions": "a" * 20_001}, "the limit is 20,000"),
        ({"questions": "a\0b"}, "NUL"),
        ({"questions": ["Why?"] * 65}, "'question' has 65 values; the limit is 64"),
        ({"questions": "这是什么"}, "cannot read the question '这是什么'"),
        ({"top_k": "many"}, "top_k: Input should be a valid integer"),
        ({"top_k": 0}, "between 1 and 100"),
        ({"top_k": [1, 2]}, "'top_k' has 2 values"),
        ({"topk": 2}, "did you mean 'top_k'?"),
        ({"choices": "red"}, "write them as a|b"),
        ({"choices": ["red", "Red"]}, "repeats"),
        ({"choices": "|".join(map(str, range(101)))}, "the limit is 100"),
        ({"choices": ["red", "红"]}, "The candidate '红'"),
    ],
)
def test_a_bad_field_is_refused_with_its_cause(client, images, fields, cause):
    assert cause in refusal(post(client, images[0], **fields))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_image_is_refused_with_its_cause(client, images):
    assert "empty" in refusal(post(client, b""))
    assert "not an image in a supported format" in refusal(post(client, b"%!PS-Adobe-3.0 EPSF-3.0"))
    assert "truncated" in refusal(post(client, images[0].read_bytes()[:900]))
    for side in (9_000, 12_000, 60_000):
        assert "80 megapixels" in refusal(post(client, png_header(side, side)))


def test_only_one_uploaded_file_is_an_image(client, images):
    for place in (str(images[0]), str(client.base_url.join("/health"))):
        fields = {"image": place, "question": "Why?"}
        multipart = {name: (None, value) for name, value in fields.items()}
        for body in ({"data": fields}, {"json": fields}, {"files": multipart}):
            assert "Paths and URLs are not read" in refusal(client.post("/ask", **body))
        assert "not an image" in refusal(post(client, place.encode()))
    two = [("image", path.read_bytes()) for path in images[:2]]
    assert "'image' has 2 values" in refusal(client.post("/ask", files=two, data={"question": "Why?"}))
    assert "question" in refusal(client.post("/ask", files=[two[0], ("question", b"Why?")]))


def test_a_damaged_form_is_refused(client):
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        refusal(client.post("/ask", content=b"no form", headers={"Content-Type": kind}), 400)


def test_a_fault_of_ours_is_a_500_that_the_server_outlives(watched, images, monkeypatch):
    with served(watched) as client:
        with monkeypatch.context() as patch:
            patch.setattr(watched, "rank", lambda *_: 1 / 0)
            assert "log has the cause" in refusal(post(client, images[0]), 500)
        assert post(client, images[0]).status_code == 200


def test_the_schema_describes_the_fields_and_the_reply(client, images):
    schema = client.get("/openapi.json").json()
    assert set(schema["paths"]) == {"/ask", "/health"}
    shapes = {name: set(shape["properties"]) for name, shape in schema["components"]["schemas"].items()}
    entry = post(client, images[0]).json()[0]
    assert (shapes["Reply"], shapes["Answer"]) == (set(entry), set(entry["answers"][0]))
    assert shapes["Body_ask"] == {"image", "question", "top_k", "choices"}
