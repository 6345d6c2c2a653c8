from importlib.util import find_spec

import pytest
from small_models import as_if_trained

from lavis_hybridprompt.api.answerer import Answerer

collect_ignore_glob = [] if find_spec("fastapi_offline") else ["test_*.py"]


@pytest.fixture(scope="session")
def answerer(build_ensemble):
    return Answerer(as_if_trained(build_ensemble(experts=["blip", "smolvlm"])))


@pytest.fixture(scope="session")
def blip_answerer(build_ensemble):
    """Unlike SmolVLM, it cannot read Chinese."""
    return Answerer(as_if_trained(build_ensemble(experts=["blip"])))


@pytest.fixture(scope="session")
def images(squares):
    return sorted((squares / "images").iterdir())


@pytest.fixture
def watched(blip_answerer):
    from live_server import Watched

    return Watched(blip_answerer)
