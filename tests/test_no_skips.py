"""The option `--no-skips`, with which CI proves that every peer is installed."""

import sys

import pytest

from tests.support.files import write_file
from tests.support.processes import ROOT, run_command

TEST_WITH_MISSING_PEER = """
import pytest

@pytest.mark.peer("no-such-peer")
def test_peer():
    pass
"""


@pytest.mark.parametrize(("options", "expected_exit_status"), [([], 0), (["--no-skips"], 1)])
def test_missing_peer_fails_only_with_no_skips(tmp_path, options, expected_exit_status):
    test_file = write_file(tmp_path / "test_peer.py", TEST_WITH_MISSING_PEER)
    result = run_command(sys.executable, "-m", "pytest", "-p", "tests.conftest", *options, test_file, cwd=ROOT)
    assert result.returncode == expected_exit_status, result.stdout
    assert "1 skipped" in result.stdout or "needs no-such-peer" in result.stdout
