from functools import partial

import pytest
from runs import succeed, train_command


@pytest.fixture(scope="session")
def command(squares, tiny_blip):
    """`command(folder, *options)`: one plain epoch of five steps."""
    return partial(train_command, squares, tiny_blip)


@pytest.fixture(scope="session")
def long_command(command):
    """A plain epoch and an adversarial one, with dropout: steps 1 to 5 and 6 to 10."""
    options = ("model.dropout=0.1", "run.adversarial.epochs=1", "run.adversarial.steps=2")
    return lambda folder, *more: command(folder, *options, "run.keep_snapshots=1", *more)


@pytest.fixture(scope="session")
def unbroken(long_command, tmp_path_factory):
    """The finished run of `long_command`. Tests only read it."""
    folder = tmp_path_factory.mktemp("unbroken")
    succeed(long_command(folder))
    return folder
