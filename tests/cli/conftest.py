import os

import pytest

from tests.support.processes import start_demo


@pytest.fixture(autouse=True)
def clear_grid_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GRID_INFO_", "X509_", "GLOBUS_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def demo():
    with start_demo() as node:
        yield node
