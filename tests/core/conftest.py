from pathlib import Path

import pytest

from offpolicy import worlds


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def world():
    """Five states, three actions, and episodes of unequal length."""
    return worlds.random_mdp(5, 3, horizon=None, ending=0.25, seed=1)


@pytest.fixture(scope="session")
def log(world):
    return world.log(400)


@pytest.fixture
def file(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write
