"""Measure how long a lookup waits while one site publishes extreme data and one client sends costly requests.

A top node serves the grid from files. The extreme site has an entry with 50,000 values and one with 100,000 children.
It arrives first as a file and then from a second node; last, the URL list gains 10,000 lines of refusing servers.
Each wait is the CPU time that the node's reactor thread uses between a lookup and its reply.
The exit status is 1 if a target is missed. Needs Linux, and uses only loopback.
"""

import argparse
import multiprocessing
import random
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from infosys.ldap import controls
from infosys.ldap.messages import Scope
from tests.bench.make_grid import write_grid
from tests.bench.measurement import get_cpu_seconds, get_resident_mib, wait_until_idle
from tests.ldap.fake_transport import encode_compare, encode_search, make_sort_control
from tests.ldap.socket_client import SocketClient
from tests.support.files import write_config, write_file
from tests.support.ldif import build_queue, build_record
from tests.support.processes import start_node, wait_until

MAX_WAIT_MS = 100
MAX_MEMORY_GROWTH = 0.2
VALUE_COUNT = 50_000
CHILD_COUNT = 100_000
LIST_LINE_COUNT = 10_000
GRID_DN = "Mds-Vo-name=local,o=grid"
SITE_DN = f"Mds-Vo-name=EXTREME,{GRID_DN}"
QUEUE_ID = "ce.extreme.example.org:2119/jobmanager-pbs-long"
QUEUE_DN = f"GlueCEUniqueID={QUEUE_ID},{SITE_DN}"
RULE = "GlueCEAccessControlBaseRule"
XPATH_REQUEST = """<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body>
<QueryResourceInfo xmlns="http://www.eu-emi.eu/es/2010/12/resourceinfo/types"><QueryDialect>XPATH 1.0</QueryDialect>
<QueryExpression>count(//*[contains(., 'x')])</QueryExpression></QueryResourceInfo></Body></Envelope>"""


def build_extreme_site(site_dn, revision, value_count=VALUE_COUNT, child_count=CHILD_COUNT):
    rules = [f"VO:vo{revision}x{number}" for number in range(value_count)]
    queue = build_queue(QUEUE_ID, site_dn, **{RULE: rules})
    children = (
        build_record(
            f"GlueServiceUniqueID=service{number},{site_dn}",
            "GlueTop GlueService",
            GlueServiceName=revision,
            GlueCEStateTotalJobs=number,
        )
        for number in range(child_count)
    )
    return "".join([build_record(site_dn, "Mds"), queue, *children])


def generate_filters(rng):
    """Return costly filters by description."""

    def join_terms(operator, template, count):
        return f"({operator}{''.join(template.format(rng.randrange(10**6)) for _ in range(count))})"

    return {
        "negated terms on all attributes": join_terms("&", "(!(:dn:caseIgnoreMatch:=x{}))", 12),
        "substrings of many values": join_terms("|", f"({RULE}=*x{{}}*)", 100),
        "substrings of many entries": join_terms("&", "(!(GlueServiceUniqueID=*e*{}))", 10),
        "equality terms": join_terms("|", "(GlueServiceUniqueID=s{})", 5000),
        "ranges": join_terms("&", "(!(GlueCEStateTotalJobs<={}))", 10),
        "computed attributes": "(&(entryUUID=00000000-0000-0000-0000-000000000000)(hasSubordinates=FALSE))",
    }


def send_ldap_request(node, operation, *request_controls):
    with SocketClient(node.port) as client:
        client.send_request(operation, *request_controls)


def send_http_request(node, path, body=None, **query):
    with urlopen(f"{node.http_url}{path}?{urlencode(query)}", body, timeout=120) as response:
        response.read()


def list_costly_requests(rng):
    """Return for each request a description, a function, and its arguments after the node."""
    requests = []
    for description, filter_text in generate_filters(rng).items():
        requests.append((f"LDAP, {description}", send_ldap_request, encode_search("o=grid", filter_text, ["1.1"])))
        base_search = encode_search(QUEUE_DN, filter_text, ["1.1"], Scope.BASE)
        requests.append((f"LDAP base scope, {description}", send_ldap_request, base_search))
    sort_control = make_sort_control("GlueServiceUniqueID:caseIgnoreOrderingMatch", f"{RULE}:caseIgnoreOrderingMatch")
    sync_control = controls.build_sync_request_control(controls.REFRESH_ONLY)
    json_filter = generate_filters(rng)["substrings of many values"]
    job = b'VirtualOrganisation = "ops"; Executable = "a"; Requirements = RegExp("x.*y", other.GlueCEUniqueID);'
    return [
        *requests,
        ("LDAP compare", send_ldap_request, encode_compare(QUEUE_DN, RULE, "VO:none")),
        ("LDAP sort", send_ldap_request, encode_search(attributes=["1.1"], size_limit=10), sort_control),
        ("LDAP operational attributes", send_ldap_request, encode_search(attributes=["+"], size_limit=10_000)),
        ("LDAP sync", send_ldap_request, encode_search(attributes=[RULE]), sync_control),
        ("JSON search", lambda node: send_http_request(node, "/api/search", filter=json_filter)),
        ("JSON entry", lambda node: send_http_request(node, "/api/search", base=QUEUE_DN)),
        ("queue list", send_http_request, "/api/queues"),
        ("match", send_http_request, "/match", job),
        ("SQL", send_http_request, "/api/sql", b"select count(*) from sqlite_master"),
        ("ARC REST", send_http_request, "/arex/rest/1.0/info"),
        ("XPath", send_http_request, "/arex", XPATH_REQUEST.encode()),
        ("overview page", send_http_request, "/"),
        ("tree page of the site", lambda node: send_http_request(node, "/tree", base=SITE_DN)),
        ("tree page of the entry", lambda node: send_http_request(node, "/tree", base=QUEUE_DN)),
        ("metrics", send_http_request, "/metrics"),
    ]


def run_lookups(pid, port, max_wait_ms):
    """Look up one entry every 5 ms, and keep the longest wait in the shared value `max_wait_ms`."""
    schedstat = Path(f"/proc/{pid}/task/{pid}/schedstat")
    lookup = encode_search("o=grid", scope=Scope.BASE)
    with SocketClient(port) as client:
        while True:
            start_ns = int(schedstat.read_text().split()[0])
            client.send_request(lookup)
            wait_ms = (int(schedstat.read_text().split()[0]) - start_ns) / 1e6
            with max_wait_ms.get_lock():
                max_wait_ms.value = max(max_wait_ms.value, wait_ms)
            time.sleep(0.005)


class WaitMonitor:
    """Runs lookups on `node` in another process, and reports the longest wait of each phase."""

    def __init__(self, node):
        self.missed_targets = []
        self._node = node
        self._max_wait_ms = multiprocessing.Value("d")
        self._process = multiprocessing.Process(
            target=run_lookups, args=(node.process.pid, node.port, self._max_wait_ms)
        )

    def __enter__(self):
        self._process.start()
        return self

    def __exit__(self, *exception):
        is_alive = self._process.is_alive()
        self._process.terminate()
        self._process.join()
        assert is_alive, "the lookups failed"

    @contextmanager
    def measure_phase(self, description):
        self._max_wait_ms.value = 0
        start_cpu_seconds = get_cpu_seconds(self._node)
        yield
        time.sleep(0.05)  # for the lookup in progress
        wait_ms = self._max_wait_ms.value
        cpu_seconds = get_cpu_seconds(self._node) - start_cpu_seconds
        print(f"  {description:55} longest wait {wait_ms:4.0f} ms; {cpu_seconds:5.2f} CPU s", flush=True)
        if wait_ms > MAX_WAIT_MS:
            self.missed_targets.append(description)

    def check_memory(self, baseline_mib):
        resident_mib = get_resident_mib(self._node)
        print(
            f"  memory: {resident_mib} MiB, {resident_mib / baseline_mib - 1:+.0%} from {baseline_mib} MiB", flush=True
        )
        if resident_mib > baseline_mib * (1 + MAX_MEMORY_GROWTH):
            self.missed_targets.append("memory")


def wait_for_revision(node, revision):
    """Wait until `node` serves `revision` of the extreme site, or for None, no longer serves the site."""

    def is_served():
        with SocketClient(node.port) as client:
            entries, _ = client.send_request(encode_search(f"GlueServiceUniqueID=service0,{SITE_DN}", scope=Scope.BASE))
        return [entry.attributes["GlueServiceName"] for entry in entries] == ([[revision]] if revision else [])

    wait_until(is_served, timeout=120)
    wait_until_idle(node)


def measure_file_source(node, monitor, ldif_file, rng):
    write_file(ldif_file, build_extreme_site(SITE_DN, "small", value_count=10, child_count=10))
    wait_for_revision(node, "small")
    with monitor.measure_phase("all costly requests, while the site is small"):
        for _, send_request, *arguments in list_costly_requests(rng):
            send_request(node, *arguments)
    baseline_mib = get_resident_mib(node)
    for description, revision in ("publish the file", "first"), ("change every entry", "second"):
        with monitor.measure_phase(description):
            write_file(ldif_file, build_extreme_site(SITE_DN, revision))
            wait_for_revision(node, revision)
    for description, send_request, *arguments in list_costly_requests(rng):
        with monitor.measure_phase(description):
            send_request(node, *arguments)
    with monitor.measure_phase("remove the file"):
        ldif_file.unlink()
        wait_for_revision(node, None)
    monitor.check_memory(baseline_mib)
    return baseline_mib


def measure_pulled_source(node, monitor, directory, baseline_mib):
    site_dn = "Mds-Vo-name=EXTREME,o=grid"
    with start_node(
        "--ldif", write_file(directory / "site.ldif", build_extreme_site(site_dn, "pulled")), timeout=120
    ) as site:
        with monitor.measure_phase("pull the site"):
            write_file(directory / "urls", f"EXTREME {site.url}/{site_dn}\n")
            wait_for_revision(node, "pulled")
        with monitor.measure_phase("remove the site from the list"):
            write_file(directory / "urls", "# no sites\n")
            wait_for_revision(node, None)
    monitor.check_memory(baseline_mib)


def measure_long_list(node, monitor, url_file, baseline_mib):
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        _, port = refusing_socket.getsockname()
        lines = (
            f"S{number} ldap://127.0.0.1:{port}/Mds-Vo-name=S{number},o=grid\n" for number in range(LIST_LINE_COUNT)
        )
        with monitor.measure_phase(f"add {LIST_LINE_COUNT} lines to the list"):
            write_file(url_file, "".join(lines))
            wait_until(lambda: f"S{LIST_LINE_COUNT - 1}" in node.log, timeout=120)
        for path in "/sources", "/metrics":
            with monitor.measure_phase(f"{path} with these sources"):
                send_http_request(node, path)
        with monitor.measure_phase("o=infosys with these sources"):
            send_ldap_request(node, encode_search("o=infosys", attributes=["1.1"]))
        with monitor.measure_phase("remove the lines"):
            write_file(url_file, "# no sites\n")
            time.sleep(2)
            wait_until_idle(node)
    monitor.check_memory(baseline_mib)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_grid(directory / "grid", options.sites)
        url_file = write_file(directory / "urls", "# no sites\n")
        config_file = write_config(directory / "top.yaml", ldif="grid", top={"urls": "urls"})
        with start_node("-c", config_file, http=True, timeout=300) as node, WaitMonitor(node) as monitor:
            rng = random.Random(options.seed)
            baseline_mib = measure_file_source(node, monitor, directory / "grid" / "extreme.ldif", rng)
            measure_pulled_source(node, monitor, directory, baseline_mib)
            measure_long_list(node, monitor, url_file, baseline_mib)
    if monitor.missed_targets:
        sys.exit(f"missed: {'; '.join(monitor.missed_targets)}")


if __name__ == "__main__":
    main()
