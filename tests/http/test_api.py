"""`/api/search` and OpenAPI, and what all HTTP interfaces have in common: ETags, access rules and site isolation."""

import gzip
import re

import pytest

from tests.bench.make_grid import write_grid
from tests.http.support import (
    FREE_SLOTS_SQL,
    GET_RESOURCE_INFO,
    REMOTE_HEADERS,
    build_cluster,
    build_envelope,
    get_item_texts,
    select_rows,
    send_query,
    send_request,
)
from tests.support.files import write_file
from tests.support.ldif import build_glue2_entity
from tests.support.processes import run_command, start_node, wait_for_value, wait_until


@pytest.mark.peer("ldapsearch")
def test_search_returns_same_entries_as_ldap(grid_node):
    filter_text = "(&(objectClass=GlueCE)(GlueCEStateFreeJobSlots>=1))"
    arguments = ("-xLLL", "-o", "ldif-wrap=no", "-H", grid_node.url, "-b", "o=grid", filter_text, "1.1")
    expected_dns = re.findall("dn: (.*)", run_command("ldapsearch", *arguments).stdout)
    entries = send_request(grid_node, "/api/search", base="o=grid", filter=filter_text).json["entries"]
    assert [entry["dn"] for entry in entries] == expected_dns != []


def test_values_have_types_of_schema(grid_node):
    names = "gluecestatefreejobslots, GlueCEName,GlueCEAccessControlBaseRule"
    result = send_request(grid_node, "/api/search", filter="(objectClass=GlueCE)", attributes=names, limit=1).json
    (entry,) = result["entries"]
    types = {name: type(value) for name, value in entry["attributes"].items()}
    assert types == {"GlueCEName": str, "GlueCEStateFreeJobSlots": int, "GlueCEAccessControlBaseRule": list}
    assert result["total"] > 1


def test_large_result_is_streamed_and_compressed(grid_node):
    plain = send_request(grid_node, "/api/search")
    compressed = send_request(grid_node, "/api/search", headers={"Accept-Encoding": "gzip"})
    assert plain.headers["Transfer-Encoding"] == "chunked"
    assert len(plain.json["entries"]) == plain.json["total"] > 500
    assert gzip.decompress(compressed.body) == plain.body


@pytest.mark.parametrize(
    ("parameters", "expected_status"),
    [
        ({"filter": "(a="}, 400),
        ({"base": "?"}, 400),
        ({"base": "o=none"}, 404),
        ({"scope": "x"}, 400),
        ({"limit": "-1"}, 400),
        ({"filtre": "(a=b)"}, 400),
    ],
)
def test_invalid_search_returns_error_message(grid_node, parameters, expected_status):
    response = send_request(grid_node, "/api/search", **parameters)
    assert response.status == expected_status
    assert response.json["error"]


def test_openapi_describes_served_paths(grid_node):
    response = send_request(grid_node, "/api/openapi.json")
    paths = response.json["paths"]
    components = response.json["components"]
    for section, name in re.findall(r'"#/components/(\w+)/(\w+)"', response.body.decode()):
        assert name in components[section]
    for path, methods in paths.items():
        for method in methods:
            assert send_request(grid_node, path, b"" if method == "post" else None).status in (200, 400)
    queue = send_request(grid_node, "/api/queues").json["queues"][0]
    assert queue.keys() == components["schemas"]["QueueRecord"]["properties"].keys()
    assert {"vo", "gpus", "wait"} <= {parameter["name"] for parameter in paths["/api/queues"]["get"]["parameters"]}


def test_every_interface_reflects_changed_data(tmp_path):
    write_grid(tmp_path, site_count=2)
    queries = {"/api/search": {}, "/api/queues": {}, "/api/sql": {"query": FREE_SLOTS_SQL}, "/arex/rest/1.0/info": {}}
    with start_node("--ldif", tmp_path, http=True) as node:
        etags = {path: send_request(node, path, **query).headers["ETag"] for path, query in queries.items()}

        def get_conditional_statuses():
            return {
                send_request(node, path, headers={"If-None-Match": etags[path]}, **query).status
                for path, query in queries.items()
            }

        def get_agreed_total():
            (total,) = {
                sum(queue["free_slots"] for queue in send_request(node, "/api/queues").json["queues"]),
                select_rows(node, "SELECT sum(FreeSlots) FROM Queue")[0][0],
                select_rows(node, "SELECT sum(FreeSlots) FROM ComputingShare")[0][0],
                int(get_item_texts(send_query(node, "sum(//FreeSlots)"))[0]),
                int(get_item_texts(send_query(node, "sum(//FreeSlots)", "XQUERY 1.0"))[0]),
            }
            return total

        assert get_conditional_statuses() == {304}
        initial_total = get_agreed_total()
        write_grid(tmp_path, site_count=1, tick=1)
        wait_for_value(get_conditional_statuses, {200})
        changed_total = get_agreed_total()
        next(tmp_path.glob("*0001.ldif")).unlink()
        wait_until(lambda: len(select_rows(node, FREE_SLOTS_SQL)) == 1)
        assert len({initial_total, changed_total, get_agreed_total()}) == 3


def test_unbuffered_result_is_complete_and_its_etag_changes_with_data(tmp_path):
    ldif = "".join(build_glue2_entity("Service", f"s{number}") for number in range(9000))
    write_file(tmp_path / "services.ldif", ldif)
    query = {"filter": "(objectClass=GLUE2Service)"}
    with start_node("--ldif", tmp_path, http=True) as node:
        response = send_request(node, "/api/search", **query)
        assert len(response.json["entries"]) == response.json["total"] == 9000
        headers = {"If-None-Match": response.headers["ETag"]}
        assert send_request(node, "/api/search", headers=headers, **query).status == 304
        write_file(tmp_path / "services.ldif", ldif.replace("s8999", "other"))
        wait_until(lambda: b"other" in send_request(node, "/api/search", headers=headers, **query).body)


def test_hidden_data_is_in_no_response(tmp_path):
    service = build_glue2_entity("Service ComputingService", "ce", ServiceComplexity="secret-value")
    shares = [
        build_glue2_entity("Share ComputingShare", name, service.dn, ComputingShareMappingQueue=name)
        for name in ("open", "secret-share")
    ]
    write_file(tmp_path / "site.ldif", service + "".join(shares))
    (tmp_path / "node.yaml").write_text(
        "access:\n"
        "- {filter: (GLUE2ShareID=secret*), by: [local read]}\n"
        "- {attributes: [GLUE2ServiceComplexity], by: [local read]}\n"
        "- {by: ['* read']}\n"
    )
    with start_node("-c", tmp_path / "node.yaml", "--ldif", tmp_path / "site.ldif", http=True) as node:

        def request_all_interfaces(headers):
            return [
                send_request(node, "/arex", build_envelope(GET_RESOURCE_INFO), headers),
                send_query(node, "/*", headers=headers),
                send_query(node, "/*", "XQUERY 1.0", headers),
                send_request(node, "/api/sql", b"SELECT * FROM Service, Share", headers),
                send_request(node, "/api/sql", b"SELECT * FROM Queue", headers),
                send_request(node, "/arex/rest/1.0/info", None, headers | {"Accept": "application/json"}),
                send_request(node, "/api/search", None, headers),
                send_request(node, "/api/queues", None, headers),
            ]

        for _ in range(2):
            for local, remote in zip(request_all_interfaces({}), request_all_interfaces(REMOTE_HEADERS), strict=True):
                assert b"secret" in local.body
                assert b"open" in remote.body
                assert b"secret" not in remote.body
                assert "ETag" not in remote.headers or remote.headers["ETag"] != local.headers["ETag"]


def test_site_that_nests_name_of_another_site_does_not_change_its_rows(tmp_path):
    write_file(tmp_path / "a.ldif", build_cluster("A"))
    write_file(tmp_path / "b.ldif", build_cluster("B"))
    with start_node("--ldif", tmp_path, http=True) as node:

        def read_site_a():
            return [
                send_request(node, "/api/queues", site="A").json["queues"],
                select_rows(node, "SELECT * FROM Queue JOIN Queue_VO USING (Site, ID) WHERE Site = 'A'"),
                select_rows(node, "SELECT * FROM ComputingShare WHERE Site = 'A'"),
                get_item_texts(send_query(node, "/Services/ComputingService[.//FreeSlots = 5][ID = 'A-ce']")),
            ]

        expected = read_site_a()
        assert list(map(len, expected)) == [1, 1, 1, 1]
        forged = build_cluster("A", FreeSlots=9999).replace(",o=glue", ",GLUE2DomainID=B,o=glue")
        write_file(tmp_path / "b.ldif", build_cluster("B") + forged)
        wait_for_value(lambda: select_rows(node, "SELECT Site FROM ComputingShare WHERE FreeSlots = 9999"), [["B/A"]])
        assert read_site_a() == expected
