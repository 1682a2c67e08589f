"""The wheel and a git URL, each installed and run in a clean environment outside the checkout."""

import json
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from infosys.cli.group import COMMANDS
from tests.http.support import get_item_texts, send_query, send_request
from tests.support.processes import ROOT, run_command, start_node

pytestmark = [pytest.mark.peer("git"), pytest.mark.timeout(400)]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CLEAN_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_", "GRID_INFO_"))
}
# All environments use one pip, and therefore one cache.
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")


def run_checked(*command, cwd="/"):
    result = run_command(*command, cwd=cwd, env=CLEAN_ENVIRONMENT)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository with the current files of the checkout, also the uncommitted ones."""
    copy_directory = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".git", ".venv", "__pycache__", ".*_cache")
    shutil.copytree(ROOT, copy_directory, symlinks=True, ignore=ignored, dirs_exist_ok=True)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in ["init"], ["add", "."], ["commit", "-m", "Everything"]:
        run_checked(*git, *command, cwd=copy_directory)
    return copy_directory


@pytest.fixture(params=["wheel", "git"])
def bin_directory(request, repository):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # World-readable, so that a node started as root drops its privileges, as in production.
        directory.chmod(0o755)
        requirement = f"git+{repository.as_uri()}"
        if request.param == "wheel":
            run_checked(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, repository)
            (requirement,) = directory.glob("*.whl")
        # Users install on the latest Python, although a checkout uses .python-version.
        python = sys.executable if run_command("env", "python3.15", "-V", cwd="/").returncode else "python3.15"
        run_checked(python, "-m", "venv", "--without-pip", directory / "env")
        run_checked(*PIP, "--python", directory / "env/bin/python", "install", "--no-compile", requirement)
        yield directory / "env/bin"


def test_installed_package_serves_every_front_end(bin_directory, monkeypatch):
    infosys = bin_directory / "infosys"
    assert run_checked(infosys, "--version") == f"infosys {PROJECT['version']}\n"
    help_text = run_checked(infosys, "--help")
    assert all(f"\n  {name} " in help_text for name in COMMANDS)
    assert all(os.access(bin_directory / name, os.X_OK) for name in PROJECT["scripts"])
    (package,) = bin_directory.parent.glob("lib/*/site-packages/infosys")
    assert (package / "conf/infosys.service").is_file()
    monkeypatch.setattr("tests.support.processes.BIN", bin_directory)
    with start_node(http=True, cwd="/", env=CLEAN_ENVIRONMENT, timeout=60) as node:
        search = ("-x", "-h", "127.0.0.1", "-p", node.port, "-b", "Mds-Vo-name=site,o=grid")
        assert "Mds-Cpu-Total-count: " in run_checked(bin_directory / "grid-info-search", *search)
        assert json.loads(run_checked(infosys, "status", "--url", node.url, "--json"))["entries"] > 5
        assert (
            run_checked(infosys, "sql", "--url", node.http_url, "--format", "csv", "SELECT 6 * 7").split()[-1] == "42"
        )
        for path in "/", "/registrations", "/static/style.css", "/metrics", "/api/openapi.json":
            assert send_request(node, path).status == 200, path
        assert b"Nothing matches" in send_request(node, "/matching", vo="ops", job='Executable = "a";').body
        assert b"definitions" in send_request(node, "/arex", wsdl="").body
    assert node.process.returncode == 0


@pytest.mark.parametrize("bin_directory", ["wheel"], indirect=True)
def test_installed_xquery_extra_evaluates_a_query(bin_directory, monkeypatch):
    requirements = PROJECT["optional-dependencies"]["xquery"]
    run_checked(*PIP, "--python", bin_directory / "python", "install", "--no-compile", *requirements)
    monkeypatch.setattr("tests.support.processes.BIN", bin_directory)
    with start_node(http=True, cwd="/", env=CLEAN_ENVIRONMENT, timeout=60) as node:
        assert get_item_texts(send_query(node, "6 * 7", "XQUERY 1.0")) == ["42"]
