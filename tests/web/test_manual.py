"""The manual's example of an error in a provider, step by step, with the files that it shows."""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.files import write_file
from tests.support.processes import ROOT, find_free_port, run_infosys, start_node, wait_until


@pytest.mark.peer("chromium")
def test_new_admin_finds_and_fixes_mistake(page, tmp_path):
    (section,) = [text for text in (ROOT / "docs/operating.md").read_text().split("\n## ") if "2.5 TB" in text]
    code_blocks = dict(re.findall(r"(?s)```(sh|yaml)\n(.*?)```", section))
    port = find_free_port()
    provider = write_file(tmp_path / "scratch", code_blocks["sh"], 0o755)
    config = write_file(tmp_path / "node.yaml", code_blocks["yaml"].replace("2135", str(port)).replace(": 5", ": 1"))
    check_result = run_infosys("check", "-c", config)
    assert check_result.returncode == 1
    assert re.search("line 6: .*'2.5 TB'", check_result.stdout)
    with start_node("-c", config, port=port, http=True) as node:
        search = ("search", "-p", port, "-b", "Mds-Vo-name=site,o=grid", "Mds-Device-name=scratch")
        assert "Mds-Fs-sizeMB: 8000000" in run_infosys(*search).stdout
        page.goto(node.http_url)
        page.locator(".error-card").get_by_role("link", name="scratch").click()
        expected_text = re.compile(r"line 6.*2\.5 TB.*plain digits", re.S)
        expect(page.locator(".diagnostics li").first).to_contain_text(expected_text)
        write_file(provider, code_blocks["sh"].replace("2.5 TB", "2500000"), 0o755)
        wait_until(lambda: "Mds-Fs-freeMB: 2500000" in run_infosys(*search).stdout)
        page.goto(node.http_url)
        expect(page.locator("main")).to_contain_text("none failing")
        expect(page.locator("tbody td").first).to_have_text(str(os.cpu_count()))
        page.goto(f"{node.http_url}/registrations")
        expect(page.locator("tbody tr")).to_contain_text(re.compile(rf":{port}.*site\s+valid", re.S))
