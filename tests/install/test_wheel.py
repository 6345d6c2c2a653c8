"""What a wheel holds. scripts/check_install.py installs one in full."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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
    assert held == expected, "a new kind of file needs a pattern under `package_data` in setup.cfg"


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
    from lavis_hybridprompt.shipped import or_shipped

    assert or_shipped("configs/sample.yaml", tmp_path).samefile(CHECKOUT / "configs" / "sample.yaml")
    assert or_shipped("setup.cfg", tmp_path) == tmp_path / "setup.cfg"
    shutil.copytree(CHECKOUT / "configs", tmp_path / "configs")
    assert or_shipped("configs/sample.yaml", tmp_path) == tmp_path / "configs" / "sample.yaml"


DISTRIBUTIONS = {"lavis": "salesforce-lavis", "PIL": "pillow", "yaml": "pyyaml", "starlette": "fastapi"}
EXTRAS = {"plugin": "lavis", "server": "serve"}


@pytest.fixture
def requirements(unpacked):
    """What the wheel asks for, by name, with one extra or none."""
    listed = list(map(Requirement, PathDistribution(next(unpacked.glob("*.dist-info"))).requires))

    def with_extra(extra=""):
        found = {}
        for wanted in listed:
            if not wanted.marker or wanted.marker.evaluate({"extra": extra}):
                found[wanted.name] = wanted.specifier & found.get(wanted.name, "")
        return found

    return with_extra


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes(), feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.split(".")[0]


def test_every_import_is_declared_for_those_who_reach_it(requirements):
    for name in files(CHECKOUT / PACKAGE):
        if name.endswith(".py"):
            declared = requirements(EXTRAS.get(name.partition("/")[0], ""))
            for module in set(imports_of(CHECKOUT / PACKAGE / name)) - sys.stdlib_module_names - {PACKAGE}:
                assert DISTRIBUTIONS.get(module, module.replace("_", "-")) in declared, name


@pytest.mark.parametrize("extra", EXTRAS.values())
def test_every_dependency_is_pinned(requirements, extra):
    pinned = re.findall(r"^[\w-]+(?===)", (CHECKOUT / "constraints.txt").read_text(), re.MULTILINE)
    assert requirements(extra).keys() <= set(pinned)


def test_the_extra_admits_a_checkout_of_lavis_and_its_pins(requirements):
    checkout = {"salesforce-lavis": "1.0.1", "transformers": "4.33.2", "timm": "0.4.12", "fairscale": "0.4.4"}
    assert all(version in requirements("lavis")[name] for name, version in checkout.items())
    assert not checkout.keys() & requirements()
