"""A real server on a free loopback port, in a thread of the test's own process."""

import threading
import time
from contextlib import contextmanager

import httpx

from lavis_hybridprompt.server.app import create_app
from lavis_hybridprompt.server.listening import address_of, listen, server_for


@contextmanager
def served(answerer, **options):
    """Yield a client of the server."""
    with listen("127.0.0.1", 0) as listener:
        server = server_for(create_app(answerer, "tiny", **options))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address_of(listener), timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


class Watched:
    """An answerer that notes the questions of each batch, and that a test can hold up."""

    def __init__(self, answerer):
        self.model, self.open, self._rank = answerer.model, answerer.open, answerer.rank
        self.batches = []
        self._free = threading.Event()
        self._free.set()

    def rank(self, pictures, questions, *rest):
        self.batches.append(list(questions))
        assert self._free.wait(60)
        return self._rank(pictures, questions, *rest)

    @contextmanager
    def held(self):
        self._free.clear()
        try:
            yield
        finally:
            self._free.set()


def post(client, image, questions="What color is the square?", headers=None, **fields):
    content = image if isinstance(image, bytes) else image.read_bytes()
    return client.post(
        "/ask", files={"image": ("a.png", content)}, data={"question": questions, **fields}, headers=headers
    )


def refusal(response, status=422):
    """The message, which must be short."""
    assert response.status_code == status, response.text
    assert 0 < len(response.json()["detail"]) < 300
    return response.json()["detail"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
