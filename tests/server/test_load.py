"""Batches, the queue, clients that leave, and the cache of images."""

import gc
import io
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from live_server import Watched, post, refusal, served, wait_until
from PIL import Image

from lavis_hybridprompt.server.limits import Limits

QUESTIONS = ["What color is the square?", "Is it red?", "How many are there on the left side of the picture?"]


@contextmanager
def busy(client, watched, image):
    """The model is held on one request. Yields a function that queues another and returns its future."""

    def queue(*args, **fields):
        before = waiting(client)
        future = pool.submit(post, client, *args, **fields)
        wait_until(lambda: waiting(client) > before)
        return future

    with ThreadPoolExecutor(20) as pool, watched.held():
        pool.submit(post, client, image, "first")
        wait_until(lambda: watched.batches)
        yield queue


def waiting(client):
    return client.get("/health").json()["waiting"]


def sent(client, image, question, share=1.0):
    """An open connection on which this share of a request has been sent."""
    request = client.build_request(
        "POST", "/ask", files={"image": image.read_bytes()}, data={"question": question}
    )
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    body = request.read()
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 60)
    connection.sendall(f"POST /ask HTTP/1.1\r\n{head}\r\n".encode() + body[: round(share * len(body))])
    return connection


def assert_same(reply, alone):
    for entry, expected in zip(reply, alone, strict=True):
        assert entry["question"] == expected["question"]
        assert entry["answers"] == [
            {**answer, "score": pytest.approx(answer["score"], rel=1e-4)} for answer in expected["answers"]
        ]


def test_waiting_requests_share_batches_and_get_what_they_would_alone(answerer, images):
    watched = Watched(answerer)
    requests = [
        {"image": images[0], "questions": QUESTIONS[:2], "top_k": 2},
        {"image": images[1], "questions": QUESTIONS[0], "top_k": 4},
        {"image": images[2], "questions": QUESTIONS[2], "top_k": 2, "choices": "red|left|two"},
        {"image": images[0], "questions": "这是什么", "top_k": 2},
        {"image": images[3], "questions": QUESTIONS[1], "top_k": 2, "choices": "yes|no"},
    ]
    with served(watched) as client:
        with busy(client, watched, images[4]) as queue:
            replies = [queue(**request) for request in requests]
        assert list(map(len, watched.batches)) == [1, 5, 1]
        for request, reply in zip(requests, replies, strict=True):
            assert_same(reply.result().json(), post(client, **request).json())


def test_a_batch_is_bounded_and_the_oldest_request_goes_first(watched, images):
    with served(watched) as client, busy(client, watched, images[0]) as queue:
        for image in images[:9]:
            queue(image, choices="red|blue")
        queue(images[0], ["Why?"] * 64, choices="red|blue")
    assert list(map(len, watched.batches)) == [1, 8, 1, 64]


def test_a_bad_request_fails_alone(watched, images):
    with served(watched) as client:
        with busy(client, watched, images[0]) as queue:
            good = [queue(images[1], QUESTIONS[0])]
            unreadable = queue(images[1], [QUESTIONS[0], "这是什么"])
            good.append(queue(images[2], QUESTIONS[1]))
            unwritable = queue(images[2], QUESTIONS[1], choices="red|红")
        assert len(watched.batches[1]) == 5
        assert "cannot read the question" in refusal(unreadable.result())
        assert "The candidate '红'" in refusal(unwritable.result())
        for reply, image, question in zip(good, images[1:], QUESTIONS, strict=False):
            assert_same(reply.result().json(), post(client, image, question).json())


def test_a_full_queue_refuses_at_once_and_all_else_stays_open(watched, images):
    with served(watched, limits=Limits(queue=2)) as client:
        with busy(client, watched, images[0]) as queue:
            admitted, refused = queue(images[1]), post(client, images[2])
            assert "busy" in refusal(refused, 503)
            assert refused.headers["Retry-After"] == "1"
            assert client.get("/health").json()["status"] == "ok"
            assert client.get("/").status_code == 200
        assert admitted.result().status_code == post(client, images[2]).status_code == 200


def test_bad_input_does_not_wait_for_the_model(watched, images):
    with served(watched) as client, busy(client, watched, images[0]):
        assert "not an image" in refusal(post(client, b"text"))


def test_a_client_that_hangs_up_gives_up_its_place_and_its_turn(watched, images):
    with served(watched, limits=Limits(queue=2)) as client:
        with busy(client, watched, images[0]) as queue:
            with sent(client, images[1], "gone"):
                wait_until(lambda: waiting(client) == 1)
            wait_until(lambda: waiting(client) == 0)
            stayed = queue(images[1], "stayed")
        assert stayed.result().status_code == 200
    assert watched.batches == [["first"], ["stayed"]]


@pytest.mark.parametrize("question", ["Why?", "这是什么"])
def test_a_client_may_hang_up_while_it_is_being_answered(watched, images, question):
    with served(watched, limits=Limits(queue=1)) as client:
        with watched.held():
            with sent(client, images[0], question):
                wait_until(lambda: watched.batches)
            wait_until(lambda: post(client, b"").status_code == 422)
        assert post(client, images[0]).status_code == 200


def test_an_upload_that_stalls_or_breaks_off_gives_up_its_place(watched, images):
    with served(watched, limits=Limits(queue=1, upload_seconds=1)) as client:
        with sent(client, images[0], "stalled", 0.5) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 408")
        sent(client, images[0], "broken off", 0.5).close()
        wait_until(lambda: post(client, images[0], "whole").status_code == 200)
    assert watched.batches == [["whole"]]


@contextmanager
def encodings(answerer):
    """Yield a list that gains an entry for each image that an encoder reads."""
    seen = []
    hooks = [e.register_forward_hook(lambda _, __, out: seen.extend(out)) for e in answerer.model.encoders]
    yield seen
    for hook in hooks:
        hook.remove()


def test_each_encoder_reads_an_image_once(answerer, images):
    watched = Watched(answerer)
    with served(watched) as client, encodings(answerer) as seen:
        with busy(client, watched, images[0]) as queue:
            for image in (images[0], images[1], images[1]):
                queue(image)
        assert post(client, images[1], "Why?").status_code == 200
        assert len(seen) == 2 * len(answerer.model.encoders)


def test_the_cache_is_bounded_and_drops_the_image_that_was_used_longest_ago(blip_answerer, images):
    with served(blip_answerer, limits=Limits(cache_mb=0.013)) as client, encodings(blip_answerer) as seen:
        for image in images[:6]:
            post(client, image)
            assert client.get("/health").json()["cached_images"] <= 2
        assert len(seen) == 6
        for image in (images[4], images[0], images[4]):
            post(client, image)
        assert len(seen) == 7


def test_it_answers_without_a_cache(blip_answerer, images):
    with served(blip_answerer, limits=Limits(cache_mb=0)) as client:
        assert post(client, images[0]).json() == post(client, images[0]).json()
        assert client.get("/health").json()["cached_images"] == 0


def test_the_cache_holds_no_pixels(watched, blip_answerer):
    decoded, photo = [], io.BytesIO()
    Image.new("RGB", (900, 600), "red").save(photo, "JPEG")

    def noting(file):
        picture = blip_answerer.open(file)
        decoded.append(weakref.ref(picture.image))
        return picture

    watched.open = noting
    with served(watched) as client:
        assert post(client, photo.getvalue()).status_code == 200
        assert client.get("/health").json()["cached_images"] == 1
        gc.collect()
        assert [image() for image in decoded] == [None]
