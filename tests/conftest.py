import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("HYBRIDPROMPT_DATA")
    if not folder:
        pytest.skip("set HYBRIDPROMPT_DATA to the folder of real VQA data")
    return Path(folder).resolve()
