"""`/api/queues`: its filters and its long poll."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import pytest

from infosys.directory.view import finish
from infosys.glue.queue_record import QueueQuery
from infosys.server.http.queues import build_queue_listing
from tests.http.support import FREE_SLOTS_SQL, build_cluster, load_view, select_rows, send_request
from tests.support.files import write_config, write_file, write_script
from tests.support.ldif import build_glue2_entity, build_queue
from tests.support.processes import start_node


@pytest.fixture(scope="module")
def clusters_node(tmp_path_factory):
    ldif = (
        build_cluster("Small", ["atlas", "cms"], MaxWallTime=3600)
        + build_cluster("Large", ["atlas"], cores=64, memory_mb=512_000)
        + build_cluster("Gpu", ["/cms/Role=production"], gpus=4)
    )
    with start_node("--ldif", write_file(tmp_path_factory.mktemp("clusters") / "a.ldif", ldif), http=True) as node:
        yield node


def poll_queues(node, etag, **query):
    return send_request(node, "/api/queues", headers={"If-None-Match": etag}, **query)


@pytest.mark.parametrize(
    ("query", "expected_sites"),
    [
        ({}, ["Gpu", "Large", "Small"]),
        ({"vo": "", "cores": ""}, ["Gpu", "Large", "Small"]),
        ({"site": "large"}, ["Large"]),
        ({"vo": "CMS"}, ["Small"]),
        ({"fqan": "/cms/Role=production"}, ["Gpu", "Small"]),
        ({"cores": 9}, ["Large"]),
        ({"memory_mb": 200_000}, ["Large"]),
        ({"gpus": 4}, ["Gpu"]),
        ({"gpus": 5}, []),
        ({"vo": "atlas", "wall_seconds": 3601}, ["Large"]),
    ],
)
def test_filters_select_queues(clusters_node, query, expected_sites):
    queues = send_request(clusters_node, "/api/queues", **query).json["queues"]
    assert [queue["site"] for queue in queues] == expected_sites


@pytest.mark.parametrize(
    "query", [{"cores": "0"}, {"gpus": "x"}, {"memory": "1"}, {"wait": "301"}, {"wait": "nan"}, {"fqan": "cms role"}]
)
def test_invalid_parameter_is_named_in_error(clusters_node, query):
    response = send_request(clusters_node, "/api/queues", **query)
    (name,) = query
    assert response.status == 400
    assert name in response.json["error"].lower()


def test_queue_list_agrees_with_sql_and_ldap(grid_node):
    free_slots = {}
    for queue in send_request(grid_node, "/api/queues", vo="OPS").json["queues"]:
        free_slots[queue["site"]] = free_slots.get(queue["site"], 0) + queue["free_slots"]
    assert free_slots == dict(select_rows(grid_node, FREE_SLOTS_SQL)) != {}
    assert free_slots == dict(
        select_rows(grid_node, "SELECT Site, sum(FreeSlots) FROM Queue_VO WHERE VO = 'ops' GROUP BY 1")
    )
    queues = send_request(grid_node, "/api/queues").json["queues"]
    assert len(queues) == send_request(grid_node, "/api/search", filter="(objectClass=GlueCE)").json["total"]
    assert send_request(grid_node, "/api/queues", site="nowhere").json == {"queues": []}


def test_data_age_grows_without_changing_etag(grid_node):
    first = send_request(grid_node, "/api/queues")
    queue = first.json["queues"][0]
    published_at = datetime.fromisoformat(queue["published_at"]).timestamp()
    assert queue["data_age_seconds"] == pytest.approx(time.time() - published_at, abs=30)
    assert poll_queues(grid_node, first.headers["ETag"], wait=1).status == 304
    assert send_request(grid_node, "/api/queues").json["queues"][0]["data_age_seconds"] > queue["data_age_seconds"]


def test_own_queues_are_selected_by_declared_site(tmp_path):
    service = build_glue2_entity("Service ComputingService", "ce", ServiceAdminDomainForeignKey="Home")
    share = build_glue2_entity("Share ComputingShare", "s", service.dn, ComputingShareMappingQueue="long")
    with start_node("--ldif", write_file(tmp_path / "ce.ldif", service + share), http=True) as node:
        assert [queue["site"] for queue in send_request(node, "/api/queues", site="home").json["queues"]] == ["Home"]
        assert send_request(node, "/api/queues", site="away").json["queues"] == []


def test_long_poll_ends_only_when_selected_queues_change(tmp_path):
    write_file(tmp_path / "a.ldif", build_cluster("A", ["atlas"]))
    write_file(tmp_path / "b.ldif", build_cluster("B", ["cms"]))
    with ThreadPoolExecutor() as pool, start_node("--ldif", tmp_path, http=True) as node:
        etags = {vo: send_request(node, "/api/queues", vo=vo).headers["ETag"] for vo in ("atlas", "cms")}
        polls = {vo: pool.submit(poll_queues, node, etag, vo=vo, wait=100) for vo, etag in etags.items()}
        write_file(tmp_path / "b.ldif", build_cluster("B", ["cms"], FreeSlots=6))
        assert polls["cms"].result().json["queues"][0]["free_slots"] == 6
        assert wait([polls["atlas"]], timeout=0.3).not_done
        write_file(tmp_path / "a.ldif", build_cluster("A", ["atlas"], FreeSlots=7))
        assert polls["atlas"].result().json["queues"][0]["free_slots"] == 7
        # With an outdated ETag there is nothing to wait for.
        assert poll_queues(node, etags["cms"], vo="cms", wait=300).status == 200


def test_long_poll_keeps_on_demand_provider_running(tmp_path):
    output_file = write_file(tmp_path / "output", build_queue("ce:1/q", "Mds-Vo-name=local,o=grid"))
    provider = {"command": str(write_script(tmp_path / "provider", f"cat {output_file}")), "cachetime": 1}
    config = write_config(tmp_path / "node.yaml", gris={"host_providers": False, "providers": [provider]})
    with start_node("-c", config, http=True) as node:
        etag = send_request(node, "/api/queues").headers["ETag"]
        write_file(output_file, build_queue("ce:1/q", "Mds-Vo-name=local,o=grid", GlueCEStateStatus="Closed"))
        start_time = time.monotonic()
        assert poll_queues(node, etag, wait=100).json["queues"][0]["state"] == "closed"
        assert time.monotonic() - start_time < 90


def test_listing_changes_when_downtime_starts_and_ends():
    start = datetime(2030, 1, 1, tzinfo=UTC)
    end = start + timedelta(hours=1)
    view = load_view(build_cluster("A", endpoint={"DowntimeStart": start.isoformat(), "DowntimeEnd": end.isoformat()}))
    before, during, after = (
        finish(build_queue_listing(view, QueueQuery(), now))
        for now in (start.timestamp() - 1, start.timestamp(), end.timestamp())
    )
    assert [listing.records[0].available for listing in (before, during, after)] == [True, False, True]
    assert (before.next_downtime_boundary, during.next_downtime_boundary) == (start.timestamp(), end.timestamp())
    assert len({before.etag, during.etag, after.etag}) == 3
