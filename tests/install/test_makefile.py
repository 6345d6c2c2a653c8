import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def make(tmp_path):
    """`make` in a copy of the checkout that has no .venv."""
    for name in ("Makefile", "setup.cfg", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    return lambda *words: subprocess.run(["make", *words], cwd=tmp_path, capture_output=True, text=True)


def test_without_a_suitable_python_make_says_what_to_install(make, tmp_path):
    ended = make("run", "PYTHON=false")
    assert ended.returncode != 0
    assert "Python 3.11 or 3.10" in ended.stderr and "apt install" in ended.stderr
    assert not (tmp_path / ".venv").exists()


def test_the_first_usable_python_is_chosen():
    command = ["sh", CHECKOUT / "scripts" / "find_python.sh", "no-such-python", "false", sys.executable]
    assert subprocess.check_output(command, text=True).strip() == sys.executable


def test_run_sets_up_trains_and_then_asks(make):
    plan = make("--dry-run", "run").stdout
    launch = ".venv/bin/python -m torch.distributed.run train.py --cfg-path projects/hybridprompt.yaml\n"
    places = [plan.index(step) for step in ("-m venv .venv", "pip install", launch, "hybridprompt ask")]
    assert places == sorted(places)
