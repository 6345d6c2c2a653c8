import pytest
from lavis_reference import write_albef
from small_models import STORED_REGIONS, hybrid_prompt, tcf


@pytest.fixture(scope="session")
def tiny_albef(tmp_path_factory):
    return write_albef(tmp_path_factory.mktemp("albef"))


@pytest.fixture
def build(request):
    """Makes TCF, or HybridPrompt on the named backbone, on tiny weights."""

    def build(kind, **settings):
        if kind == "tcf":
            return tcf(request.getfixturevalue("tiny_bert"), **settings)
        if kind == "regions":
            return hybrid_prompt(request.getfixturevalue("tiny_bert"), **STORED_REGIONS, **settings)
        return hybrid_prompt(request.getfixturevalue(f"tiny_{kind}"), backbone=kind, **settings)

    return build
