import os
import shutil
from pathlib import Path

import pytest

from tests.support.processes import ROOT

os.environ["PATH"] += ":/usr/sbin:/sbin"
NO_SAMPLES = "needs the sample data (INFOSYS_SAMPLES)"


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail a test whose peer is missing, instead of skipping it"
    )


def pytest_runtest_setup(item):
    for marker in item.iter_markers("peer"):
        for name in marker.args:
            if not (Path(name).exists() if name.startswith("/") else shutil.which(name)):
                pytest.skip(f"needs {name}")


def fail_if_skipped(report, config):
    # Every peer can be installed. The sample data cannot, and a clone without it must still pass.
    if report.skipped and config.getoption("--no-skips") and NO_SAMPLES not in report.longrepr[2]:
        report.outcome = "failed"
        report.longrepr = f"would have been skipped: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session")
def samples():
    """Real files from other people's systems, which their licences keep out of this repository."""
    directory = Path(os.environ.get("INFOSYS_SAMPLES", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(NO_SAMPLES)
    return directory
