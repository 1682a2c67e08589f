"""`infosys queues` and `infosys.client`, against a node's HTTP port, its LDAP port and files."""

import csv
import io
import json
import re
import subprocess
import sys
from contextlib import closing

import pytest

from infosys import client
from tests.support.files import write_file
from tests.support.ldif import build_prefixed_record, build_queue
from tests.support.processes import BIN, ROOT, find_free_port, run_command, run_in_background, run_infosys, start_node

SITE = "Mds-Vo-name=S,o=grid"


def build_ce(name, *, cores=8, free_slots=1, state="Production", rule="VO:atlas"):
    host = f"{name}.example.org"
    cluster = build_prefixed_record("Glue", SITE, "Cluster", ClusterUniqueID=host)
    nodes = build_prefixed_record(
        "Glue", cluster.dn, "SubCluster", SubClusterUniqueID=host, HostArchitectureSMPSize=cores
    )
    queue = build_queue(
        f"{host}:2119/jobmanager-pbs-{name}",
        SITE,
        GlueCEName=name,
        GlueCEStateStatus=state,
        GlueCEStateFreeJobSlots=free_slots,
        GlueCEStateEstimatedResponseTime=0,
        GlueCEPolicyMaxWallClockTime=71 * 60,
        GlueCEAccessControlBaseRule=rule,
        GlueForeignKey=f"GlueClusterUniqueID={host}",
    )
    return cluster + nodes + queue


def write_grid(path, free_slots=1):
    small = build_ce("small", free_slots=free_slots)
    others = build_ce("large", cores=64) + build_ce("shut", state="Closed") + build_ce("cms", rule="VO:cms")
    return write_file(path, small + others)


@pytest.fixture(scope="module")
def locations(tmp_path_factory):
    path = write_grid(tmp_path_factory.mktemp("grid") / "grid.ldif")
    with start_node("--ldif", path, http=True) as node:
        yield {"http": node.http_url, "ldap": node.url, "file": path}


@pytest.fixture(params=["http", "ldap", "file"])
def interface(request):
    return request.param


def get_source_options(location):
    return ["--url" if isinstance(location, str) else "--ldif", location]


def run_queues(location, *options):
    return run_infosys("queues", *get_source_options(location), *options, check=True)


def test_filters_select_the_same_queues_from_each_source(locations, interface):
    def list_names(**filters):
        return sorted(queue.name for queue in client.list_queues(locations[interface], **filters))

    assert list_names() == ["cms", "large", "shut", "small"]
    assert list_names(vo="atlas") == ["large", "shut", "small"]
    assert list_names(fqan="/atlas/Role=pilot", cores=16) == ["large"]
    assert list_names(wall_seconds=72 * 3600) == list_names(gpus=1) == []


def test_json_is_the_same_from_each_source(locations):
    outputs = [json.loads(run_queues(location, "--vo", "atlas", "--json").stdout) for location in locations.values()]
    assert outputs[0] == outputs[1] == outputs[2]
    assert len(outputs[0]["queues"]) == 3


def test_table_shows_limits_and_the_reason_for_unavailability(locations):
    heading, *rows = run_queues(locations["http"], "--vo", "atlas").stdout.splitlines()
    assert heading.split()[:4] == ["SITE", "HOST", "QUEUE", "FREE"]
    rows_by_name = {row.split()[2]: row for row in rows}
    assert re.search(r"71:00:00 +64 cores +available$", rows_by_name["large"])
    assert re.search(r"(?i)unavailable: .*closed", rows_by_name["shut"])


def test_csv_has_available_queues_and_no_formula(tmp_path):
    grid = build_ce("a").replace("GlueCEName: a", "GlueCEName: =1+1") + build_ce("shut", state="Closed")
    output = run_queues(write_file(tmp_path / "grid.ldif", grid), "--available", "--format", "csv").stdout
    (row,) = csv.DictReader(io.StringIO(output))
    assert (row["name"], row["max_wall_seconds"], row["vos"]) == ("'=1+1", "255600", "atlas")


def test_watch_prints_the_list_again_after_a_change(tmp_path, interface):
    path = write_grid(tmp_path / "grid.ldif")
    with start_node("--ldif", path, http=True) as node:
        location = {"http": node.http_url, "ldap": node.url, "file": path}[interface]
        interval = 1 if interface == "ldap" else 3600
        options = ["--vo", "atlas", "--json", "--watch", "--interval", interval]
        command = [BIN / "infosys", "queues", *get_source_options(location), *options]
        with run_in_background(command, stdout=subprocess.PIPE) as process, process.stdout:

            def read_free_slots():
                return {queue["name"]: queue["free_slots"] for queue in json.loads(process.stdout.readline())["queues"]}

            assert read_free_slots()["small"] == 1
            write_grid(path, free_slots=7)
            assert read_free_slots()["small"] == 7


def test_watch_survives_a_missing_file(tmp_path, monkeypatch, caplog):
    path = write_grid(tmp_path / "grid.ldif")
    with closing(client.watch_queues(path, vo="atlas")) as queue_lists:
        next(queue_lists)
        path.unlink()
        monkeypatch.setattr("time.sleep", lambda seconds: write_grid(path, free_slots=7))
        assert max(queue.free_slots for queue in next(queue_lists)) == 7
    assert "trying again" in caplog.text


def test_match_job_gives_the_same_matches_from_each_source(locations, interface):
    report = client.match_job(locations[interface], "SMPGranularity = 16;", vo="atlas")
    assert report.ceid == ["large.example.org:2119/jobmanager-pbs-large"]


def test_search_and_watch_entries(tmp_path):
    path = write_grid(tmp_path / "grid.ldif")
    with start_node("--ldif", path) as node:
        arguments = f"{node.url}/o=grid", "(GlueCEName=small)", ["GlueCEStateFreeJobSlots"]
        (entry,) = client.search_entries(*arguments)
        with closing(client.watch_entries(*arguments)) as batches:
            (addition,) = next(batches)
            write_grid(path, free_slots=7)
            (modification,) = next(batches)
    assert (addition.change_type, addition.dn, addition.attributes) == ("add", *entry)
    assert (modification.change_type, modification.attributes) == ("modify", {"GlueCEStateFreeJobSlots": ["7"]})


def test_errors_have_the_documented_types(locations):
    with pytest.raises(client.UserError, match="cores"):
        client.list_queues(locations["http"], cores=0)
    with pytest.raises(client.UserError, match="the filters are vo, "):
        client.list_queues(locations["http"], core=3)
    with pytest.raises(client.ServerUnreachableError, match="not HTTP; for an LDAP port, use ldap://"):
        client.list_queues(locations["ldap"].replace("ldap:", "http:"))
    with pytest.raises(client.UserError, match="is not a URL"):
        client.list_queues("bdii.example.org")
    with pytest.raises(client.ServerUnreachableError, match="refused"):
        next(client.watch_queues(f"http://127.0.0.1:{find_free_port()}"))
    with pytest.raises(client.LdapError) as raised:
        client.search_entries(f"{locations['ldap']}/o=absent")
    assert raised.value.code == 32
    assert all(getattr(client, name) for name in client.__all__)


def test_only_gpu_queues_of_the_demo_have_gpus(demo):
    assert {queue.name for queue in client.list_queues(demo.http_url, gpus=1)} == {"gpu"}


def test_examples_of_the_manual_work_on_the_demo(demo):
    text = (ROOT / "docs/client.md").read_text()
    text = text.replace("http://127.0.0.1:8135", demo.http_url).replace("ldap://127.0.0.1:2135", demo.url)
    for line in re.search(r"(?s)```sh\n(.*?)```", text)[1].splitlines():
        url_options = [] if "--url" in line else ["--url", demo.http_url]
        assert "DEMO-ALDER" in run_infosys(*line.split()[1:], *url_options, check=True).stdout
    program = re.search(r"(?s)```python\n(.*?)```", text)[1]
    output = run_command(sys.executable, "-c", program, check=True).stdout
    assert re.search(r"(?s)ce\.cedar\.example.*best: \S+.*'DEMO-WILLOW'.*free slots: [1-9]", output)
