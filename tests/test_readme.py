"""The README's first screen works, and the manual's links have targets."""

import os
import re
import shlex

import psutil
import pytest

from tests.support.processes import BIN, ROOT, run_command, start_node

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_search_example_prints_this_host_through_the_giis():
    program, *arguments = shlex.split(re.search(r"(?m)^bin/(grid-info-search .*)", PAGES[0].read_text())[1])
    with start_node() as server:
        result = run_command(BIN / program, *arguments, env=os.environ | {"GRID_INFO_PORT": str(server.port)})
    assert re.search(r"(?m)^dn: Mds-Host-hn=[^,]+,Mds-Vo-name=site,o=grid$", result.stdout.replace("\n ", ""))
    assert f"Mds-Memory-Ram-Total-sizeMB: {psutil.virtual_memory().total >> 20}\n" in result.stdout


def get_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_example_provider_is_served_with_its_schema(tmp_path):
    blocks = re.findall(r"(?s)```\w*\n(.*?)```", (ROOT / "docs/providers.md").read_text())
    for name, text in zip(("logins", "node.yaml", "logins.schema"), blocks, strict=False):
        (tmp_path / name).write_text(text)
    (tmp_path / "logins").chmod(0o755)
    with start_node("-c", tmp_path / "node.yaml", "--schema", tmp_path / "logins.schema") as server:
        result = run_command(BIN / "grid-info-search", "-x", "-p", server.port, "(Example-Login-count>=0)")
    assert "dn: Mds-Software-deployment=logins,Mds-Vo-name=local,o=grid" in result.stdout
