"""What a wheel holds. scripts/check_install.py installs one in full."""

import ast
import configparser
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PACKAGE = "lavis_hybridprompt"
SHIPPED = {PACKAGE: PACKAGE, "projects": f"{PACKAGE}/projects", "configs": f"{PACKAGE}/configs"}


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in paths}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("unpacked")
    for name in SHIPPED:
        shutil.copytree(CHECKOUT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(target)
    return target


def test_the_wheel_holds_the_package_recipes_and_configs_and_nothing_else(unpacked):
    expected = {f"{place}/{name}" for folder, place in SHIPPED.items() for name in files(CHECKOUT / folder)}
    held = {name for name in files(unpacked) if ".dist-info/" not in name}
    assert held == expected, "a new folder needs a line under `packages` in setup.cfg"


def test_an_installed_user_reads_and_extends_shipped_recipes(unpacked, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: projects/tcf.yaml\nrun: {seed: 5}\n")
    program = (
        "from pathlib import Path; from lavis_hybridprompt.training import recipe; print(recipe.__file__)\n"
        "for name in 'projects/vqav2/blip_vqa.yaml', 'mine.yaml':\n"
        "    print(recipe.or_shipped(name))\n"
        "for name in 'projects/hybridprompt.yaml', 'mine.yaml':\n"
        "    print(recipe.Recipe.read(Path(name)).model.arch)"
    )
    environment = {**os.environ, "PYTHONPATH": str(unpacked)}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    module, shipped, own, *archs = printed.splitlines()
    assert Path(module).is_relative_to(unpacked) and Path(shipped).is_relative_to(unpacked)
    assert own == "mine.yaml" and archs == ["hybrid_prompt", "tcf"]


def test_a_users_file_wins_over_a_shipped_one(tmp_path):
    from lavis_hybridprompt.training.shipped import or_shipped

    assert or_shipped("configs/sample.yaml", tmp_path).samefile(CHECKOUT / "configs" / "sample.yaml")
    assert or_shipped("setup.cfg", tmp_path) == tmp_path / "setup.cfg"
    shutil.copytree(CHECKOUT / "configs", tmp_path / "configs")
    assert or_shipped("configs/sample.yaml", tmp_path) == tmp_path / "configs" / "sample.yaml"


def names(requirements):
    found = re.findall(r"^\w[\w-]*", requirements, re.MULTILINE)
    return {name.lower().replace("_", "-") for name in found}


def test_every_import_is_declared_and_every_dependency_is_pinned():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    declared, imported = names(setup["options"]["install_requires"]), set()
    for path in (CHECKOUT / PACKAGE).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes(), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {PACKAGE}:
        assert names("\n".join(providers[module])) & declared, module
    assert declared <= names((CHECKOUT / "constraints.txt").read_text())
