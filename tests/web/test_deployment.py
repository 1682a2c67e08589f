"""The pages over HTTPS with a client certificate, and behind a real HAProxy."""

import re

import pytest
from playwright.sync_api import expect

from tests.access.support import run_tls_node
from tests.http.support import build_cluster
from tests.security.pki import CertificateAuthority
from tests.support.files import write_file
from tests.support.processes import ROOT, find_free_port, is_listening, run_in_background, wait_until
from tests.web.support import click_and_wait, open_page

pytestmark = pytest.mark.peer("chromium")


def test_client_certificate_decides_what_pages_show(browser, tmp_path):
    ca = CertificateAuthority(tmp_path / "ca")
    alice = ca.issue_user("Alice Test")
    readers = [f"subject={alice.subject} read"]
    access = [{"subtree": "GLUE2DomainID=Private,o=glue", "by": readers}, {"by": ["* read"]}]
    data = {name: build_cluster(name).encode() for name in ("Public", "Private")}
    with run_tls_node(tmp_path / "node", ca, ca.issue_host(), data, access=access, operators=readers) as node:
        origin = f"https://127.0.0.1:{node.https_port}"
        certificate = {"origin": origin, "certPath": alice.certificate, "keyPath": alice.key}
        for certificates, queue_count, source_count in ([certificate], 2, 2), ([], 1, 0):
            with open_page(browser, ignore_https_errors=True, client_certificates=certificates) as page:
                page.goto(f"{origin}/queues")
                expect(page.locator("tbody tr")).to_have_count(queue_count)
                click_and_wait(page, "Sources", "link")
                expect(page.locator("tbody tr")).to_have_count(source_count)


@pytest.mark.peer("haproxy")
def test_pages_work_below_prefix_behind_haproxy(page, demo_node, tmp_path):
    port = find_free_port()
    (example,) = re.findall(r"(?s)```haproxy\n(.*?)```", (ROOT / "docs/monitoring.md").read_text())
    example = example.replace("127.0.0.1:8135", f"127.0.0.1:{demo_node.http_port}")
    example = example.replace("bind :80", f"bind 127.0.0.1:{port}")
    config = write_file(tmp_path / "haproxy.cfg", "global\n    maxconn 100\n" + example)
    with run_in_background(["haproxy", "-db", "-f", config]):
        wait_until(lambda: is_listening(port))
        page.goto(f"http://127.0.0.1:{port}/infosys")
        expect(page.locator(".tiles")).to_have_css("display", "grid")
        click_and_wait(page, "site/DEMO-HAZEL", "link")
        expect(page.locator("main")).to_contain_text("only the operators")
        click_and_wait(page, "Match", "link")
        click_and_wait(page, "Match")
        expect(page.locator("#pick")).to_be_visible()
        assert page.url.startswith(f"http://127.0.0.1:{port}/infosys/matching?")
