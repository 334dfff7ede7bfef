import pytest

from support.repositories import Repo


@pytest.fixture
def origin(tmp_path):
    return Repo.create(tmp_path / "origin")


@pytest.fixture
def laptop(origin, tmp_path):
    """A clone that is on the branch fix."""
    clone = origin.clone(tmp_path / "laptop")
    clone.git("switch", "--create", "fix")
    return clone


@pytest.fixture
def desk(origin, tmp_path):
    return origin.clone(tmp_path / "desk")
