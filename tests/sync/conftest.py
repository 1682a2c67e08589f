import pytest

from tests.sync.support import Grid


@pytest.fixture
def grid(tmp_path):
    return Grid(tmp_path / "grid.ldif")
