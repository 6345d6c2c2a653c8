import os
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
    # A `make` that runs these tests would pass its own settings on.
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    return lambda *words: subprocess.run(
        ["make", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_without_a_suitable_python_make_says_what_to_install(make, tmp_path):
    ended = make("run", "PYTHON=false")
    assert ended.returncode != 0
    assert "Python from 3.10 to 3.14" in ended.stderr and "apt install" in ended.stderr
    assert not (tmp_path / ".venv").exists()


def test_the_first_usable_python_is_chosen():
    command = ["sh", CHECKOUT / "scripts" / "find_python.sh", "no-such-python", "false", sys.executable]
    assert subprocess.check_output(command, text=True).strip() == sys.executable


def test_run_sets_up_trains_and_then_asks(make):
    plan = make("--dry-run", "run").stdout
    launch = ".venv/bin/python -m torch.distributed.run train.py --cfg-path projects/hybridprompt.yaml\n"
    places = [plan.index(step) for step in ("-m venv .venv", "pip install", launch, "hybridprompt ask")]
    assert places == sorted(places)


def write_python(path, version, machine="x86_64"):
    """Runs `-c PROGRAM` as if it were that Python on that machine."""
    disguise = f"import platform, sys; sys.version_info = {version}; platform.machine = lambda: '{machine}'"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -c "import ensurepip; {disguise}; $2"\n')
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("minors", "chosen"), [((9, 13, 10), 10), ((9, 14), 14), ((12, 11, 13), 11), ((9, 15), None)]
)
def test_a_python_for_lavis_is_preferred_but_any_supported_one_will_do(tmp_path, minors, chosen):
    pythons = {minor: tmp_path / "versions" / f"3.{minor}.2" / "bin" / "python" for minor in minors}
    for minor, path in pythons.items():
        write_python(path, (3, minor, 2))
    command = [shutil.which("sh"), CHECKOUT / "scripts" / "find_python.sh"]
    environment = {"PATH": str(tmp_path), "PYENV_ROOT": str(tmp_path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.stdout.strip() == str(pythons.get(chosen, ""))
    assert ended.returncode == (chosen is None)


@pytest.mark.parametrize(
    ("version", "machine", "words", "extras"),
    [
        ((3, 11, 7), "x86_64", [], "lavis,serve,dev"),
        ((3, 11, 7), "x86_64", ["LAVIS=no"], "serve,dev"),
        ((3, 11, 7), "arm64", [], "serve,dev"),
        ((3, 12, 0), "x86_64", [], "serve,dev"),
    ],
)
def test_lavis_is_taken_where_it_installs(make, tmp_path, version, machine, words, extras):
    write_python(tmp_path / ".venv" / "bin" / "python", version, machine)
    assert f'".[{extras}]"' in make("--dry-run", "install", *words).stdout
