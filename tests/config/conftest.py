import pytest

from tests.support.files import write_file


@pytest.fixture
def create_file(tmp_path):
    """Writes a file at a path relative to `tmp_path`, and returns its absolute path."""
    return lambda name, text="", mode=0o644: write_file(tmp_path / name, text, mode)


@pytest.fixture(autouse=True)
def unset_slapd_conf(monkeypatch):
    monkeypatch.delenv("SLAPD_CONF", raising=False)
