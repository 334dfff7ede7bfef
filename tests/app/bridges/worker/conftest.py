import pytest

from support.workers import Coder


@pytest.fixture
def coder(node, tmp_path):
    made = Coder(node, tmp_path)
    yield made
    assert made.alive == []
