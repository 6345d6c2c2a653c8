"""The look-up pages name what the code really has."""

import re
from pathlib import Path

import pytest

from lavis_hybridprompt.config import AdversarialSettings, HybridPromptSettings, TCFSettings
from lavis_hybridprompt.plugin.baselines import BlipSettings, RegisteredSettings
from lavis_hybridprompt.training.recipe_settings import DataSettings, RegionFiles, RunSettings, SplitFiles

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODELS = [HybridPromptSettings, TCFSettings, BlipSettings, RegisteredSettings]


@pytest.mark.parametrize(
    "settings", [*MODELS, AdversarialSettings, DataSettings, RegionFiles, RunSettings, SplitFiles]
)
def test_every_setting_is_documented(settings):
    quoted = re.findall(r"`([\w.]+)`", (ROOT / "docs/configuration.md").read_text())
    assert set(settings.model_fields) <= {part for key in quoted for part in key.split(".")}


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
