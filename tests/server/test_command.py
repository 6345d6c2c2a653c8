import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import pytest
from live_server import post, refusal, wait_until

from lavis_hybridprompt.server.listening import listen

pytest_plugins = ["user_fixtures"]


@contextmanager
def serving(log, *words):
    with log.open("w") as file:
        command = [sys.executable, "-m", "lavis_hybridprompt", "serve", "--port", "0", *map(str, words)]
        # A shell starts background jobs with Ctrl-C ignored, which the server would inherit.
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(command, stdout=file, stderr=file, preexec_fn=heed_ctrl_c)
    try:
        wait_until(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None)
        found = re.search(r"Serving at (http://127\.0\.0\.1:\d+) ", log.read_text())
        assert found, log.read_text()
        with httpx.Client(base_url=found[1], timeout=60, trust_env=False) as client:
            yield client, process
    finally:
        process.kill()
        process.wait()


def test_it_serves_what_ask_prints_on_loopback_until_it_is_stopped(hybridprompt, blip_run, picture, tmp_path):
    questions, model = ["What color is the square?", "Is the square red?"], ["--model", blip_run]
    plain = hybridprompt.json("ask", picture, *questions, "--top-k", 3, *model)
    model += ["--min-score", (plain[0]["answers"][0]["score"] + plain[0]["answers"][1]["score"]) / 2]
    printed = hybridprompt.json("ask", picture, *questions, "--top-k", 3, *model)
    assert len(printed[0]["answers"]) == 1

    options = ["--max-upload-mb", 1, "--allow-host", "vqa.example"]
    with serving(tmp_path / "log", *model, *options) as (client, process):
        assert post(client, picture, questions, top_k=3).json() == printed
        assert client.get("/health", headers={"Host": "vqa.example"}).json()["model"].endswith(blip_run.name)
        refusal(client.get("/health", headers={"Host": "other.example"}), 403)
        refusal(post(client, bytes(10**6)), 413)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_without_the_extra_it_says_what_to_install(hybridprompt, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[serve]'" in hybridprompt.refuses("serve", "--port", 0)


def test_a_taken_port_is_told_before_the_model_is_looked_for(hybridprompt, tmp_path):
    with listen("127.0.0.1", 0) as taken:
        message = hybridprompt.refuses(
            "serve", "--port", taken.getsockname()[1], "--model", tmp_path / "none"
        )
    assert "already in use" in message
    assert "--port" in message


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--port", 70_000], "--port must be between 0 and 65,535"),
        (["--max-queue", 0], "--max-queue must be between 1 and"),
        (["--max-upload-mb", 51], "between 1 and 50,"),
        (["--min-score", 80], "between 0 and 1"),
        (["--regions", "store"], "uploaded images"),
    ],
)
def test_a_bad_option_is_refused(hybridprompt, tmp_path, words, cause):
    assert cause in hybridprompt.refuses("serve", "--port", 0, "--model", tmp_path / "none", *words)


def test_the_benchmark_runs(blip_run, squares):
    pytest.importorskip("psutil")
    script = Path(__file__).parents[2] / "benchmarks/serving.py"
    command = [sys.executable, script, squares / "val.json", "--model", blip_run, "--requests", "48"]
    load = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=300).stdout)["load"]
    assert (load["requests"], load["lost"], load["answers_unlike_asks"]) == (48, 0, 0)
    assert load["largest_score_difference"] < 1e-5
