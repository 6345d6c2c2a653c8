import io
import json
import random
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from lavis_hybridprompt.data import download
from lavis_hybridprompt.data.download import download_vqav2
from lavis_hybridprompt.data.questions import read_records
from lavis_hybridprompt.errors import InputError

QUESTIONS = "v2_OpenEnded_mscoco_val2014_questions.json"
IMAGE = "val2014/COCO_val2014_000000000042.jpg"
PIXELS = random.Random(0).randbytes(300_000)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.seen.append((name, start))
        if name not in server.files:
            return self.send_error(404)
        start = start if server.ranges else 0
        body = server.files[name][start:]
        if not body:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: server.hang_up_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.seen, server.ranges, server.hang_up_after = [], True, None
        questions = {
            "data_subtype": "val2014",
            "questions": [{"question_id": 1, "image_id": 42, "question": "A?"}],
        }
        annotations = {"annotations": [{"question_id": 1, "answers": [{"answer": "yes"}]}]}
        server.files = {
            "v2_Questions_Val_mscoco.zip": zipped({QUESTIONS: json.dumps(questions)}),
            "v2_Annotations_Val_mscoco.zip": zipped(
                {"v2_mscoco_val2014_annotations.json": json.dumps(annotations)}
            ),
            "val2014.zip": zipped({"val2014/": "", IMAGE: PIXELS, "train.py": "not ours"}),
        }
        # Whatever a test does, no request leaves this server.
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "VQA_URL", f"{server.url}/vqa")
        monkeypatch.setattr(download, "COCO_URL", f"{server.url}/coco")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_layout_reads_with_no_options_and_only_what_is_lacking_is_fetched_again(server, tmp_path):
    download_vqav2(tmp_path, ["val"], server.url)
    (record,) = read_records(tmp_path / QUESTIONS)
    assert (record.image, record.answers) == (str(tmp_path / IMAGE), ("yes",))
    assert not (tmp_path / "train.py").exists()
    assert not list(tmp_path.rglob("*.part"))

    server.seen.clear()
    (tmp_path / IMAGE).unlink()
    download_vqav2(tmp_path, ["val"], server.url)
    assert server.seen == [("val2014.zip", 0)]
    assert (tmp_path / IMAGE).read_bytes() == PIXELS


def test_dropped_connections_resume(server, tmp_path):
    server.hang_up_after = 1 << 16
    download_vqav2(tmp_path, ["val"], server.url)
    assert [start >> 16 for name, start in server.seen if name == "val2014.zip"] == [0, 1, 2, 3, 4]
    assert (tmp_path / IMAGE).read_bytes() == PIXELS


@pytest.mark.parametrize(("have", "ranges"), [(1000, True), (1000, False), (None, True)])
def test_an_earlier_run_is_continued(server, tmp_path, have, ranges):
    server.ranges = ranges
    part = server.files["val2014.zip"][:have]
    (tmp_path / ".downloads").mkdir()
    (tmp_path / ".downloads/val2014.zip.part").write_bytes(part)
    download_vqav2(tmp_path, ["val"], server.url)
    assert server.seen[-1] == ("val2014.zip", len(part))
    assert (tmp_path / IMAGE).read_bytes() == PIXELS


def link():
    member = zipfile.ZipInfo(IMAGE)
    member.external_attr = 0o120777 << 16
    return member


BAD_ARCHIVES = {
    "parent": zipped({IMAGE: "a", "../outside.jpg": "a"}),
    "backslash": zipped({IMAGE: "a", "..\\outside.jpg": "a"}),
    "link": zipped({link(): "../outside.jpg"}),
    "bomb": zipped({IMAGE: bytes(5_000_000)}),
    "unrelated": zipped({"readme.txt": "a"}),
    "corrupt": zipped({IMAGE: PIXELS}).replace(PIXELS[100:110], bytes(10)),
    "error page": b"<Error>NoSuchKey</Error>",
}


@pytest.mark.parametrize("kind", BAD_ARCHIVES)
def test_a_bad_archive_is_discarded_and_leaves_nothing(server, tmp_path, kind):
    server.files["val2014.zip"] = BAD_ARCHIVES[kind]
    with pytest.raises(InputError, match="not a usable archive"):
        download_vqav2(tmp_path / "data", ["val"], server.url)
    assert not [*tmp_path.rglob("*.jpg"), *tmp_path.rglob("*.part")]


def test_too_little_space(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=400_000))
    with pytest.raises(InputError, match=r"val2014\.zip needs .* is free"):
        download_vqav2(tmp_path, ["val"], server.url)


def test_a_server_that_sends_nothing_ends_in_advice(server, tmp_path):
    server.hang_up_after = 0
    with pytest.raises(InputError, match="Check the network"):
        download_vqav2(tmp_path, ["val"], server.url)
    assert len(server.seen) == download.MAX_STALLED_ATTEMPTS


def test_a_missing_archive_is_named(server, tmp_path):
    with pytest.raises(InputError, match=r"404.*v2_Questions_Test_mscoco\.zip"):
        download_vqav2(tmp_path, ["test"], server.url)


def test_an_unknown_split_is_refused_before_any_request(server, tmp_path):
    with pytest.raises(InputError, match="did you mean 'train'"):
        download_vqav2(tmp_path, ["val", "trian"], server.url)
    assert not server.seen
