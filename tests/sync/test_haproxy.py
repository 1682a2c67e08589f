"""Two replicas behind a real HAProxy that runs with conf/haproxy.cfg."""

import threading
from collections import Counter
from contextlib import ExitStack

import pytest

from infosys.client.ldap import ServerUnreachableError
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.processes import ROOT, find_free_port, is_listening, run_in_background, start_node, wait_until
from tests.sync.support import get_free_cpus

pytestmark = pytest.mark.peer("haproxy")

CLIENT_COUNT = 3
EXAMPLE_ADDRESSES = {"one": "192.0.2.11", "two": "192.0.2.12"}


def write_haproxy_config(path, proxy_port, ldap_ports, http_ports):
    text = (ROOT / "conf/haproxy.cfg").read_text()
    for name, address in EXAMPLE_ADDRESSES.items():
        text = text.replace(f"{address}:2170 port 8135", f"127.0.0.1:{ldap_ports[name]} port {http_ports[name]}")
    assert "192.0.2." not in text
    text = text.replace("maxconn 10000", "maxconn 100")  # an ordinary user may not open enough files for 10,000
    text = text.replace("bind :2170", f"bind 127.0.0.1:{proxy_port}")
    return write_file(path, text.replace("inter 2s", "inter 500ms"))


class SearchLoad:
    """Threads that search `url`, and count the outcomes by the `phase` in which each search started."""

    def __init__(self, url):
        self.phase = "before"
        self.response_counts = Counter()  # by phase, replica and number of entries
        self.failure_counts = Counter()  # by phase and message
        self._url = url
        self._stop_event = threading.Event()
        self._threads = [threading.Thread(target=self._search_repeatedly) for _ in range(CLIENT_COUNT)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        for thread in self._threads:
            thread.join()

    def _search_repeatedly(self):
        while not self._stop_event.is_set():
            phase = self.phase
            try:
                (statistics,) = search_entries(self._url, "o=infosys", "(objectClass=UpdateStats)").values()
                self.response_counts[phase, statistics["Hostname"][0], statistics["TotalEntries"][0]] += 1
            except ServerUnreachableError as error:
                self.failure_counts[phase, str(error)] += 1


def test_no_new_connection_fails_when_replica_dies_and_rejoins(grid, tmp_path):
    proxy_port = find_free_port()
    proxy_url = f"ldap://127.0.0.1:{proxy_port}"
    ldap_ports = {name: find_free_port() for name in EXAMPLE_ADDRESSES}
    http_ports = {name: find_free_port() for name in EXAMPLE_ADDRESSES}
    haproxy_config = write_haproxy_config(tmp_path / "haproxy.cfg", proxy_port, ldap_ports, http_ports)
    log_path = tmp_path / "haproxy.log"

    with grid.start_node() as upstream, ExitStack() as stack:

        def start_replica(name):
            config = write_config(tmp_path / f"{name}.yaml", hostname=name, http=f"127.0.0.1:{http_ports[name]}")
            return stack.enter_context(start_node("--replica-of", upstream.url, "-c", config, port=ldap_ports[name]))

        first_replica = start_replica("one")
        start_replica("two")
        log = stack.enter_context(log_path.open("w"))
        stack.enter_context(run_in_background(["haproxy", "-db", "-f", haproxy_config], stdout=log, stderr=log))
        wait_until(lambda: is_listening(proxy_port))
        with SearchLoad(proxy_url) as load:
            wait_until(lambda: min(load.response_counts["before", name, "5"] for name in EXAMPLE_ADDRESSES) > 20)
            first_replica.process.kill()
            first_replica.process.wait()
            load.phase = "killed"
            wait_until(lambda: "replica1 is DOWN" in log_path.read_text())
            wait_until(lambda: load.response_counts["killed", "two", "5"])
            load.phase = "restarted"
            start_replica("one")
            wait_until(lambda: load.response_counts["restarted", "one", "5"] > 20)
            assert get_free_cpus(proxy_url) == {"a": 1, "b": 2, "c": 3}
    # Only connections that were open during the kill may fail, and no response came from an empty replica.
    assert {phase for phase, _ in load.failure_counts} <= {"before"}, load.failure_counts
    assert {entry_count for _, _, entry_count in load.response_counts} == {"5"}
