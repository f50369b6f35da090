import pytest

from tests.lab import Lab
from tests.queue.forge import Forge


@pytest.fixture
def board(tmp_path):
    """A workspace with a sealed pool, for tests that start no sandbox."""
    made = Lab(tmp_path / "workspace")
    made.seal()
    yield made
    made.clean_up()


@pytest.fixture
def forge(board):
    return Forge(board)
