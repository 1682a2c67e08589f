"""Run a node for twenty minutes through refreshes, expiring registrations and mixed clients.

Every result is checked. Each round also has entries, searches and jobs that differ from all earlier ones, so that the
caches fill. Memory, descriptors and child processes are printed each minute, and at the end how often each cache was
full.
"""

import argparse
import json
import random
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import pytest

from infosys.client.ldap import build_search_request, connect
from infosys.config.settings import LdapUrl, RegistrationSettings
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.url import Url
from infosys.sources.grrp.messages import encode_registration
from tests.bench.cache_report import REPORT_PREFIX
from tests.bench.make_grid import write_grid
from tests.bench.measurement import get_resident_mib
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_record
from tests.support.processes import BIN, run_in_background, start_node, wait_until

SITE_COUNT = 12
CHANGING_SITE_COUNT = 4
HOST_COUNT = 500
UNIQUE_SEARCHES_PER_ROUND = 200
REPEATED_SEARCHES_PER_ROUND = 40
UNIQUE_FILE_COUNT = 400
UNIQUE_ENTRIES_PER_FILE = 5
UNIQUE_SUFFIX = "o=unique"
TEXT_ATTRIBUTES = ["description", "l", "o", "ou", "sn", "uid", "GlueServiceOwner", "GlueSiteSponsor"]
REPORTING_PROGRAM = [sys.executable, "-m", "tests.bench.cache_report"]
GIIS_SUFFIX = "Mds-Vo-name=site,o=grid"
NODE_CONFIG = """
ldif: [grid, unique]
state: state
giis: {policy: (Mds-Service-hn=127.0.0.1)}
gris:
  host_providers: false
  providers:
    - {command: infosys provide mem, cachetime: 5}
    - {command: sleep 30, cachetime: 5, timelimit: 0.2}
"""
SHARE_ATTRIBUTES = [
    f"GLUE2ComputingShare{name}"
    for name in (
        *("RunningJobs", "WaitingJobs", "TotalJobs", "FreeSlots", "MaxRunningJobs", "MaxWallTime", "MaxCPUTime"),
        *("MaxMainMemory", "MappingQueue", "ServingState", "EstimatedAverageWaitingTime"),
    )
]


def register_host(node, registrant, host_number):
    """Register one host of `registrant` for three seconds, under its own suffix."""
    suffix = f"Mds-Host-hn=n{host_number},{LOCAL_SUFFIX}"
    registration = RegistrationSettings(giis=LdapUrl(f"{node.url}/{GIIS_SUFFIX}"), suffix=suffix, ttl=3)
    with connect(Url.parse(node.url)) as connection:
        connection.execute(encode_registration(registration, "127.0.0.1", registrant.port, time.time()))


def fetch_body(node, path, body=None):
    with urllib.request.urlopen(node.http_url + path, body, timeout=120) as response:
        return response.read()


def check_count(expected_counts, name, count):
    """Each count must stay equal to its first value."""
    assert count == expected_counts.setdefault(name, count) > 0, name


def check_results(node, replica, expected_counts, generator):
    for server in node, replica:
        entries = search_entries(server.url, "o=glue", "(GLUE2EntityCreationTime=*)", "GLUE2EntityCreationTime")
        site_times = {
            (dn.partition("GLUE2DomainID=")[2], *attributes["GLUE2EntityCreationTime"])
            for dn, attributes in entries.items()
        }
        assert len(site_times) == SITE_COUNT, "a search returned a partly updated site"
        check_count(expected_counts, "entries", len(entries))
    assert len(search_entries(node.url, LOCAL_SUFFIX, "(objectClass=MdsDevice)")) == 2
    number = generator.randint(1, 10**9)
    job = b'Requirements = other.GlueCEStateFreeJobSlots > -%d || RegExp("%d", other.GlueCEName);' % (number, number)
    assert json.loads(fetch_body(node, f"/api/queues?memory_mb={10**9 + number}"))["queues"] == []
    statement = b"SELECT count(*) FROM ComputingShare"
    check_count(expected_counts, "queues", len(json.loads(fetch_body(node, "/api/queues"))["queues"]))
    check_count(expected_counts, "matches", len(json.loads(fetch_body(node, "/match?vo=ops", job))["ceid"]))
    check_count(expected_counts, "shares", json.loads(fetch_body(node, "/api/sql", statement))["rows"][0][0])
    check_count(expected_counts, "services", fetch_body(node, "/arex/rest/1.0/info").count(b"<ComputingService "))
    assert b"infosys_ready 1" in fetch_body(node, "/metrics")


def send_unique_searches(node, expected_counts, generator):
    """Each search has a new filter and a random attribute list, and finds every computing share."""
    with connect(Url.parse(node.url)) as connection:
        for _ in range(UNIQUE_SEARCHES_PER_ROUND):
            filter_text = f"(|(objectClass=GLUE2ComputingShare)(GLUE2ShareID=*{generator.random()}*))"
            request = build_search_request("o=glue", filter_text, generator.sample(SHARE_ATTRIBUTES, 4))
            request = request._replace(size_limit=generator.randint(10**6, 10**9))
            check_count(expected_counts, "shares", len(list(connection.search_encoded(request))))
            with pytest.raises(LdapError) as raised:
                list(connection.search_encoded(build_search_request(f"cn={generator.random()},o=glue")))
            assert raised.value.code == ResultCode.NO_SUCH_OBJECT


def send_repeated_searches(node, expected_counts, generator):
    """Each search is sent twice with the same message ID, so that the node keeps its reply as one buffer."""
    for _ in range(REPEATED_SEARCHES_PER_ROUND):
        request = build_search_request("o=glue", "(objectClass=GLUE2Entity)", generator.sample(SHARE_ATTRIBUTES, 4))
        for _ in range(2):
            with connect(Url.parse(node.url)) as connection:
                check_count(expected_counts, "entities", len(list(connection.search_encoded(request))))


def write_unique_files(directory, generator):
    """Each entry has a new DN, new values and a random list of attributes. Each file is one update of the tree."""
    for file_number in range(UNIQUE_FILE_COUNT):
        records = []
        for _ in range(UNIQUE_ENTRIES_PER_FILE):
            names = generator.sample(TEXT_ATTRIBUTES, 6)
            values = {name: ["x" * generator.randint(1, 60), generator.random()] for name in names}
            records.append(build_record(f"cn={generator.random()},{UNIQUE_SUFFIX}", "extensibleObject", **values))
        (directory / ".next").write_text("".join(records))
        (directory / ".next").replace(directory / f"{file_number}.ldif")


def run_rounds(node, registrant, replica, directory, minutes):
    process = psutil.Process(node.process.pid)
    generator = random.Random(1)
    expected_counts = {}
    round_count = 0
    start_time = time.monotonic()
    for minute in range(1, minutes + 1):
        while time.monotonic() < start_time + 60 * minute:
            round_count += 1
            write_grid(directory / "grid", CHANGING_SITE_COUNT, tick=round_count)
            write_unique_files(directory / "unique", generator)
            host_number = round_count % HOST_COUNT
            register_host(node, registrant, host_number)
            assert search_entries(node.url, GIIS_SUFFIX, f"(Mds-Host-hn=n{host_number})")
            time.sleep(1)
            check_results(node, replica, expected_counts, generator)
            send_unique_searches(node, expected_counts, generator)
            send_repeated_searches(node, expected_counts, generator)
            assert search_entries(node.url, UNIQUE_SUFFIX, "(description=*0*)", "title")
        print(
            f"minute {minute}: {round_count} rounds, {get_resident_mib(node)} MiB",
            f"(replica {get_resident_mib(replica)}),",
            f"{process.num_fds()} descriptors, {len(process.children(recursive=True))} children",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_grid(directory / "grid", SITE_COUNT)
        (directory / "unique").mkdir()
        (directory / "unique/root.ldif").write_text(build_record(UNIQUE_SUFFIX, "organization"))
        (directory / "node.yaml").write_text(NODE_CONFIG)
        hosts = [build_record(f"Mds-Host-hn=n{number},{LOCAL_SUFFIX}", "MdsHost") for number in range(HOST_COUNT)]
        (directory / "hosts.ldif").write_text("".join(hosts))
        changes_path = directory / "changes"
        with (
            start_node("--ldif", directory / "hosts.ldif") as registrant,
            start_node("-c", directory / "node.yaml", http=True, program=REPORTING_PROGRAM) as node,
        ):
            watch_command = [BIN / "infosys", "watch", "-H", f"{node.url}/o=grid", "objectClass=GlueCE"]
            with (
                start_node("--replica-of", f"{node.url}/o=glue") as replica,
                changes_path.open("w") as changes,
                run_in_background(watch_command, stdout=changes),
            ):
                run_rounds(node, registrant, replica, directory, minutes)
            wait_until(lambda: not search_entries(node.url, GIIS_SUFFIX, "(objectClass=MdsHost)"))
            print(f"no result was wrong; the watch printed {changes_path.stat().st_size} bytes")
            node.process.terminate()
            node.process.wait()
            for line in node.log.splitlines():
                if line.startswith(REPORT_PREFIX):
                    print(line.removeprefix(REPORT_PREFIX))


if __name__ == "__main__":
    main()
