"""Downloads by the installed hub client, from a stand-in hub on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

COMMIT = "c0" * 20
# The client reads its address and cache folder on import, so it gets a process of its own.
CLIENT = """
import json, sys
from lavis_hybridprompt.errors import InputError
from lavis_hybridprompt.nn.checkpoint import Checkpoint, same_weights

def find(source):
    found = Checkpoint.find(source)
    return [found.source, str(found.file.parent)]

for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        result = {"find": find, "same_weights": same_weights}[name](*arguments)
    except InputError as error:
        result = str(error)
    print(json.dumps(result), flush=True)
"""


def blob_name(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Every repository named test/* holds the server's `files`."""

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requests.append(path)
        name = path.rpartition("/")[2]
        if "/test/" not in path or not (path.startswith("/api/") or name in files) or self.server.refuses:
            return self.send_error(403)
        if "/tree/" in path:
            rows = [
                {"type": "file", "path": n, "size": len(c), "oid": blob_name(n, c)} for n, c in files.items()
            ]
            body = json.dumps(rows).encode()
        elif path.startswith("/api/"):
            card = {"id": "test/x", "private": False, "downloads": 0, "likes": 0, "tags": [], "sha": COMMIT}
            body = json.dumps({**card, "siblings": [{"rfilename": name} for name in files]}).encode()
        else:
            body = files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{blob_name(name, body)}"')
        self.end_headers()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub(tiny_bert):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {path.name: path.read_bytes() for path in tiny_bert.iterdir()}
        server.files["flax_model.msgpack"] = b"not needed"
        server.requests, server.refuses = [], False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def call(hub, tmp_path_factory):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
    environment["HF_HOME"] = str(tmp_path_factory.mktemp("hub"))
    environment["NO_PROXY"], environment["HF_HUB_DISABLE_TELEMETRY"] = "127.0.0.1", "1"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", CLIENT], env=environment, text=True, **pipes) as client:

        def call(*words):
            print(json.dumps(words), file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        yield call


def test_only_the_needed_files_are_fetched_and_only_once(hub, call):
    source, folder = call("find", "test/once")
    assert source == f"test/once@{COMMIT}"
    assert {path.name for path in Path(folder).iterdir()} == {"config.json", "model.safetensors", "vocab.txt"}
    hub.requests.clear()
    assert call("find", "test/once") == call("find", source) == [source, folder]
    assert not hub.requests


def test_a_stored_revision_is_fetched_on_a_new_machine(call):
    assert call("find", f"test/pinned@{COMMIT}")[0] == f"test/pinned@{COMMIT}"


def test_a_local_copy_is_the_same_as_the_hubs(call, tiny_bert, tiny_blip):
    source, _ = call("find", "test/copied")
    assert call("same_weights", source, call("find", str(tiny_bert))[0]) is True
    assert call("same_weights", source, call("find", str(tiny_blip))[0]) is False


def test_a_changed_file_in_the_cache_is_fetched_again_or_else_refused(hub, call, monkeypatch):
    source, folder = call("find", "test/damaged")
    vocabulary = Path(folder, "vocab.txt")
    vocabulary.write_bytes(hub.files["vocab.txt"].replace(b"red", b"rod"))
    with monkeypatch.context() as patch:
        patch.setattr(hub, "refuses", True)
        assert "vocab.txt is damaged" in call("find", source)
    assert call("find", source) == [source, folder]
    assert vocabulary.read_bytes() == hub.files["vocab.txt"]


@pytest.mark.parametrize("name", ["nobody/nothing", "bad--name/x"])
def test_an_unknown_name_gives_a_message(call, name):
    assert "could not be fetched from the Hugging Face hub" in call("find", name)
