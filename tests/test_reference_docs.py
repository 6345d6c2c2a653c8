"""The look-up pages name what the code really has."""

import re
from pathlib import Path

import pytest

from lavis_hybridprompt import config
from lavis_hybridprompt.training import data_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIGURATION = (ROOT / "docs/configuration.md").read_text()
SECTIONS = {
    name: kind
    for name, kind in (vars(config) | vars(data_settings)).items()
    if isinstance(kind, type) and issubclass(kind, config.Settings) and kind.model_fields
}


@pytest.mark.parametrize("section", SECTIONS)
def test_every_setting_is_documented(section):
    quoted = re.findall(r"`([\w.]+)`", CONFIGURATION)
    assert set(SECTIONS[section].model_fields) <= {part for key in quoted for part in key.split(".")}


def test_every_documented_setting_exists():
    tables = "".join(re.findall(r"^\| Key \|.*\n(?:\|.*\n)+", CONFIGURATION, re.MULTILINE))
    cells = " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE))
    known = {"checkpoint", *(key for kind in SECTIONS.values() for key in kind.model_fields)}
    assert len(keys := set(re.findall(r"\w+", cells))) > 60 and keys <= known


def test_every_recipe_is_listed():
    patterns = re.findall(r"^\| `(projects/.*?)`", CONFIGURATION, re.MULTILINE)
    assert {path for p in patterns for path in ROOT.glob(p)} == set(ROOT.glob("projects/**/*.yaml"))


def test_the_method_page_names_real_functions():
    places = re.findall(r"`(\w+/\w+\.py)`: ((?:`\w+`(?:, )?)+)", (ROOT / "docs/method.md").read_text())
    assert len(places) > 10
    for file, names in places:
        source = (ROOT / "lavis_hybridprompt" / file).read_text()
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(def|class) {name}\b", source), f"{file} has no {name}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"[^\"]\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
