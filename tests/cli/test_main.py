import json
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from lavis_hybridprompt.cli.main import _COMMANDS

pytest_plugins = ["user_fixtures"]

NAMES = [run.__name__ for run, _ in _COMMANDS]
# Prints each command's exit code, and the slow packages loaded by then.
WATCHER = """
import contextlib, io, json, sys
from lavis_hybridprompt.cli import launcher, main

for words in json.loads(sys.argv[1]):
    code = 0
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            (launcher.main(words[1:]) if words[0] == "train.py" else main.main(words))
    except SystemExit as stop:
        code = stop.code
    print(json.dumps([code, sorted({"numpy", "torch", "transformers", "lavis"} & set(sys.modules))]))
"""


def watch(folder, lines):
    command = [sys.executable, "-c", WATCHER, json.dumps([line.split() for line in lines])]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return dict(zip(lines, map(json.loads, done.stdout.splitlines()), strict=True))


def test_help_loads_nothing_slow(tmp_path):
    outcomes = watch(tmp_path, ["--help", *(f"{name} --help" for name in [*NAMES, "train.py"])])
    assert outcomes == {line: [0, []] for line in outcomes}


def test_bad_files_are_refused_before_torch_loads(tmp_path):
    (tmp_path / "bad.csv").write_text("image,question,answer\na.png,,yes\n")
    (tmp_path / "good.csv").write_text("image,question,answer\na.png,Why?,yes\n")
    lines = [
        "ask absent.png Why?",
        "explain absent.png Why? -o page.html",
        "predict bad.csv -o out.json",
        "predict good.csv -o out.txt",
        "predict good.csv -o out.csv --min-score 2",
        "predict . --question Why? -o out.csv",
        "evaluate good.csv --metric bleu",
        "evaluate good.csv --report page.txt",
        "train good.csv --metric bleu -o run",
        "compare good.csv --val good.csv --models blip -o out",
        "ablate good.csv --val bad.csv -o out",
        "evaluate bad.csv",
        "evaluate good.csv --predictions absent.json",
        "train bad.csv -o run",
        "train good.csv --val bad.csv -o run",
        "compare good.csv --val bad.csv -o out",
        "vote absent.json -o out.json",
    ]
    for line, (code, loaded) in watch(tmp_path, lines).items():
        assert (code, "torch" in loaded) == (1, False), line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "good.csv"]


def test_answering_comparing_and_refusing_a_recipe_need_no_lavis(
    tmp_path, blip_run, on_blip, picture, squares, monkeypatch
):
    data = f"{squares}/train.json --val {squares}/val.json"
    monkeypatch.setenv("VQAV2_DIR", str(tmp_path))
    expected = {
        f"train {squares}/train.json -o run run.max_epochs=1": 1,
        "train.py --cfg-path projects/vqav2/hybridprompt.yaml": 1,
        f"ask {picture} Why? --model {blip_run}": 0,
        f"compare {data} -o out --models blip_vqa_untrained {' '.join(on_blip)}": 0,
    }
    for line, (code, loaded) in watch(tmp_path, list(expected)).items():
        assert (code, "lavis" in loaded) == (expected[line], False), line


def test_the_installed_command_reads_lines_and_survives_a_narrow_encoding(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    lines = "\ufeffIs the dog asleep?\r\n\r\nWhere is the café?\n".encode()
    command = [Path(sys.executable).with_name("hybridprompt"), "prompt", "-"]
    if not any(distributions(name="lavis-hybridprompt")):
        pytest.skip("the package is not installed")
    done = subprocess.run(command, input=lines, capture_output=True, check=True)
    first, second = done.stdout.decode().splitlines()
    assert first == "the dog is asleep : [ANS]"
    assert "caf\\xe9" in second


def test_prompt_as_json(hybridprompt):
    first, second = hybridprompt.json("prompt", "Is the dog asleep?", "What is the girl doing?")
    assert list(first) == ["question", "cloze", "rule"]
    assert (second["question"], second["cloze"]) == ("What is the girl doing?", "the girl is doing [ANS]")


def test_control_codes_do_not_reach_the_terminal(hybridprompt):
    assert "\x1b" not in hybridprompt("prompt", "Is the \x1b[2J dog asleep?").out
    assert "\x1b" not in hybridprompt.refuses("ask", "\x1b[2J.png", "Why?")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["evalute", "x.csv"], "did you mean 'evaluate'?"),
        (["ask", "a.png", "Why?", "--top_k", "2"], "did you mean '--top-k'?"),
        (["predict", "a.csv", "--outptu=b.csv"], "did you mean '--output'?"),
        (["predict", "a.csv", "-o", "b.csv", "--column", "image"], "image=image_name"),
        (["predict", "a.csv", "-o", "b.csv", "--column", "imgae=x"], "did you mean 'image'?"),
        (["ask", "a.png", "Why?", "--top-k", "0"], "between 1 and 100"),
        (["ask", "a.png", "Why?", " "], "Question 2 is empty"),
        (["ask", "a.png", "caf\udce9?"], "question 1"),
        (["ask", "a.png", "Why?", "--min-score", "80"], "between 0 and 1"),
        (["ask", "a.png", "Why?", "--choices", "red"], "write them as a|b"),
        (["predict", ".", "-o", "b.csv", "--question", " "], "Question 1 is empty"),
        (["evaluate", "a.csv", "--prediction-column", "answer=text"], "use --column"),
        (["prompt", ""], "Question 1 is empty"),
        (["explain", "a.png", "Why?", "-o", "a.png"], "must end in .html"),
        (["evaluate", "a.csv", "--predictions", "b.csv", "--model", "run"], "takes no --model"),
        ([], "COMMAND"),
    ],
)
def test_a_slip_on_the_command_line_is_explained(hybridprompt, words, expected):
    assert expected in hybridprompt.refuses(*words)
