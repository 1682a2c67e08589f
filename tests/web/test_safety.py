"""Published text stays text, and a caller sees only what it may know."""

import shlex
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from infosys.ldap.dn import escape_value
from infosys.ldap.ldif import format_record
from tests.http.support import REMOTE_HEADERS, send_request
from tests.support.files import write_script
from tests.support.processes import run_command, start_node

MARKUP = """"'><img src=x onerror=alert(1)>{{7*7}}"""
MARKUP_CE_DN = f"GlueCEUniqueID={escape_value(MARKUP.encode()).decode()},Mds-Vo-name=\\3Cimg\\3E,o=grid"


def format_queue_with_cluster(dn, queue_id, *extra_attributes):
    site_dn = dn.partition(",")[2]
    cluster_dn = f"GlueClusterUniqueID=c,{site_dn}"
    subcluster_attributes = [("objectClass", "GlueSubCluster"), ("GlueChunkKey", "GlueClusterUniqueID=c")]
    queue_attributes = {
        "objectClass": "GlueCE",
        "GlueCEUniqueID": queue_id,
        "GlueCEName": queue_id,
        "GlueCEStateStatus": "Production",
        "GlueCEStateEstimatedResponseTime": 1,
        "GlueCEAccessControlBaseRule": "VO:ops",
        "GlueForeignKey": "GlueClusterUniqueID=c",
    }
    return (
        format_record(cluster_dn, [("objectClass", "GlueCluster")])
        + format_record(f"GlueSubClusterUniqueID=s,{cluster_dn}", subcluster_attributes)
        + format_record(dn, [*queue_attributes.items(), *extra_attributes])
    )


@pytest.fixture(scope="module")
def markup_node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("markup")
    ldif = format_queue_with_cluster(
        MARKUP_CE_DN,
        MARKUP,
        ("GlueForeignKey", f"GlueCEUniqueID={MARKUP}"),
        ("GlueCEInfoLRMSType", MARKUP),
        ("GlueCEStateRunningJobs", MARKUP),
    )
    (directory / "<img>.ldif").write_bytes(ldif)
    write_script(directory / "noisy", f"echo {shlex.quote(MARKUP)} >&2; exit 1")
    (directory / "node.yaml").write_text("ldif: .\ngris: {host_providers: false, providers: [{command: ./noisy}]}")
    with start_node("-c", directory / "node.yaml", http=True) as node:
        yield node


@pytest.mark.peer("chromium", "ldapsearch")
def test_markup_in_names_dns_values_and_queries_stays_text(page, markup_node):
    (queue,) = send_request(markup_node, "/api/queues").json["queues"]
    cases = [
        ("/", {}, "<img>"),
        ("/<img>", {}, "<img>"),
        ("/sources", {}, "<img>.ldif"),
        ("/source", {"name": "ldif/<img>.ldif"}, "<img src=x"),
        ("/source", {"name": "noisy"}, MARKUP),
        ("/source", {"name": MARKUP}, "<img src=x"),
        ("/queues", {}, MARKUP),
        ("/queues", {"site": MARKUP}, MARKUP),
        ("/queues", {"vo": MARKUP}, "<img src=x"),
        ("/queue", {"id": queue["id"]}, MARKUP),
        ("/matching", {"vo": "ops", "job": 'Executable = "a"; // </textarea><img>'}, MARKUP),
        ("/matching", {"vo": "ops", "job": f"a{MARKUP}"}, "<img src=x"),
        ("/tree", {"filter": "objectClass=GlueCE"}, MARKUP),
        ("/tree", {"base": MARKUP_CE_DN}, MARKUP),
    ]
    for path, query, expected_text in cases:
        response = page.goto(f"{markup_node.http_url}{path}?{urlencode(query)}")
        assert "default-src 'none'" in response.headers["content-security-policy"]
        expect(page.locator("main")).to_contain_text(expected_text)
        assert page.locator("main img, [onerror]").count() == 0
    with page.expect_navigation():
        page.locator(".entry a").last.click()
    expect(page.locator(".entry")).to_contain_text(MARKUP)
    # Names are shown without the escapes of their DNs.
    assert page.locator(".breadcrumbs a").all_inner_texts() == ["Root", "grid", "<img>", MARKUP]
    expect(page.locator("h2").first).to_have_text(f"GlueCEUniqueID={MARKUP}")
    assert run_command("sh", "-c", page.locator("#command").inner_text()).stdout.count("dn: ") == 1


@pytest.mark.parametrize(
    ("path", "query", "expected_status", "expected_text"),
    [
        ("/tree", {"filter": "(a=b"}, 400, "filter"),
        ("/tree", {"base": "nonsense"}, 400, "invalid dn"),
        ("/tree", {"base": "o=nowhere"}, 404, "no such object"),
        ("/tree", {"scope": "all"}, 400, "invalid scope"),
        ("/queues", {"page": "-1"}, 400, "must be a number"),
        ("/", {"sites": "x"}, 400, "must be a number"),
        ("/queues", {"page": "9999"}, 200, "1 queue"),
        ("/queues", {"sort": "colour"}, 400, "no column"),
        ("/queues", {"cores": "many"}, 400, "cores"),
        ("/queues", {"self": "b", "request": "c"}, 200, "1 queue"),
        ("/queue", {"id": "x"}, 404, "no queue"),
        ("/source", {}, 404, "no source"),
        ("/matching", {"job": "a = 1;", "vo": "x" * 5000}, 400, "vo"),
        ("/static/../rendering.py", {}, 404, "nothing is served"),
    ],
)
def test_invalid_url_gets_page_with_reason(markup_node, path, query, expected_status, expected_text):
    response = send_request(markup_node, path, **query)
    assert response.status == expected_status
    assert response.headers["Content-Type"].startswith("text/html")
    assert expected_text in response.body.decode()


@pytest.mark.parametrize(
    ("source_name", "private_texts"), [("noisy", [b"/noisy", b"onerror"]), ("ldif/<img>.ldif", [b"markup", b"onerror"])]
)
def test_only_operators_see_paths_stderr_and_diagnostics(markup_node, source_name, private_texts):
    operator_page = send_request(markup_node, "/source", name=source_name).body
    remote_page = send_request(markup_node, "/source", headers=REMOTE_HEADERS, name=source_name).body
    for text in private_texts:
        assert text in operator_page
        assert text not in remote_page
    assert b"operators" in remote_page


def test_hidden_data_is_in_no_page_or_metric(tmp_path):
    for site, job_count in ("open", 1), ("secret", 7654):
        dn = f"GlueCEUniqueID=ce.{site},Mds-Vo-name={site},o=grid"
        ldif = format_queue_with_cluster(dn, f"ce.{site}", ("GlueCEStateRunningJobs", job_count))
        (tmp_path / f"{site}.ldif").write_bytes(ldif)
    rules = "[{subtree: 'Mds-Vo-name=secret,o=grid', by: [local read]}, {by: ['* read']}]"
    (tmp_path / "node.yaml").write_text(f"ldif: .\naccess: {rules}")
    requests = [
        ("/", {}),
        ("/sources", {}),
        ("/queues", {}),
        ("/queues", {"vo": "other"}),
        ("/tree", {"base": "o=grid"}),
        ("/matching", {"vo": "ops", "job": 'Executable = "a";'}),
        ("/metrics", {}),
    ]
    with start_node("-c", tmp_path / "node.yaml", http=True) as node:
        for path, query in requests:
            assert b"secret" in send_request(node, path, **query).body, path
            remote = send_request(node, path, headers=REMOTE_HEADERS, **query)
            assert remote.status == 200
            assert b"secret" not in remote.body
            assert b"7,65" not in remote.body
            assert b"open" in remote.body.partition(b"<footer")[0] or path == "/sources"
        assert send_request(node, "/source", headers=REMOTE_HEADERS, name="ldif/secret.ldif").status == 404
        (queue,) = send_request(node, "/api/queues", site="secret").json["queues"]
        assert send_request(node, "/queue", id=queue["id"]).status == 200
        assert send_request(node, "/queue", headers=REMOTE_HEADERS, id=queue["id"]).status == 404
