import pytest
from lavis_reference import write_albef
from small_models import STORED_REGIONS, ensemble, hybrid_prompt, network, tcf
from tiny_smolvlm import write_tiny_smolvlm


@pytest.fixture(scope="session")
def tiny_albef(tmp_path_factory):
    return write_albef(tmp_path_factory.mktemp("albef"))


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    return write_tiny_smolvlm(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture
def build(request):
    """Makes a network on tiny weights: tcf, blip_vqa, smolvlm, or HybridPrompt on the named backbone."""
    weights = request.getfixturevalue

    def build(kind, **settings):
        if kind == "tcf":
            return tcf(weights("tiny_bert"), **settings)
        if kind in ("blip_vqa", "smolvlm"):
            return network(kind, weights("tiny_blip" if kind == "blip_vqa" else "tiny_smolvlm"), **settings)
        if kind == "regions":
            return hybrid_prompt(weights("tiny_bert"), **STORED_REGIONS, **settings)
        return hybrid_prompt(weights(f"tiny_{kind}"), backbone=kind, **settings)

    return build


@pytest.fixture(scope="session")
def build_ensemble(tiny_blip, tiny_smolvlm):
    """Makes the default model on tiny weights."""
    return lambda **settings: ensemble(tiny_blip, smolvlm_weights=str(tiny_smolvlm), **settings)
