"""A replica converges to its upstream, whatever fails between them."""

import random
import signal
from contextlib import ExitStack

import pytest

from tests.sources.helpers import search_queue_states, search_source_statuses
from tests.support.files import write_config, write_file
from tests.support.ldap import search_entries
from tests.support.ldif import LOCAL_SUFFIX, build_queue, build_record
from tests.support.processes import (
    BIN,
    find_free_port,
    is_listening,
    run_in_background,
    start_node,
    wait_for_value,
    wait_until,
)
from tests.sync.support import Grid, count_following_sources, get_free_cpus, get_http_status, run_relay


class RandomGrid:
    """Queues under sites that appear and disappear. Some sites have no entry of their own."""

    def __init__(self, path, generator):
        self._path = path
        self._generator = generator
        self._free_cpus = {}  # by site number and queue number
        self._serial_number = 0
        self.publish_change()

    def publish_change(self):
        generator = self._generator
        self._serial_number += 1
        removed_site = generator.randrange(8)
        self._free_cpus = {
            key: count for key, count in self._free_cpus.items() if key[0] != removed_site and generator.random() < 0.8
        }
        for _ in range(20):
            self._free_cpus[generator.randrange(5), generator.randrange(12)] = generator.randrange(3)
        records = [build_record("o=grid", "organization"), build_record(LOCAL_SUFFIX, "Mds")]
        records.append(build_queue("serial", LOCAL_SUFFIX, GlueCEStateFreeCPUs=self._serial_number))
        for site in sorted({site for site, _ in self._free_cpus}):
            if generator.random() < 0.7:
                records.append(build_record(f"Mds-Vo-name=site{site},{LOCAL_SUFFIX}", "Mds top"))
        for (site, queue), count in self._free_cpus.items():
            records.append(
                build_queue(f"q{queue}", f"Mds-Vo-name=site{site},{LOCAL_SUFFIX}", GlueCEStateFreeCPUs=count)
            )
        write_file(self._path, "".join(records))

    def is_served_by(self, url):
        return get_free_cpus(url, "GlueCEUniqueID=serial") == {"serial": self._serial_number}


def start_replica(directory, *upstreams, timeout=1):
    settings = {"replica_of": [upstream.url for upstream in upstreams], "pull": {"timeout": timeout}}
    return start_node("-c", write_config(directory / f"{find_free_port()}.yaml", **settings))


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.extra) for seed in range(2, 12))])
def test_chain_of_replicas_converges_after_random_faults(tmp_path, seed):
    generator = random.Random(seed)
    grid = RandomGrid(tmp_path / "grid.ldif", generator)
    ports = [find_free_port() for _ in range(3)]
    source_url, *replica_urls = [f"ldap://127.0.0.1:{port}" for port in ports]
    with run_relay(ports[0]) as first_relay, run_relay(ports[1]) as second_relay, ExitStack() as stack:
        arguments = [
            ("--ldif", tmp_path / "grid.ldif"),
            ("--replica-of", first_relay.url, "--interval", "1", "--state", tmp_path / "state"),
            ("--replica-of", second_relay.url, "--interval", "1"),
        ]
        config = write_config(tmp_path / "node.yaml")

        def start_level(index):
            return stack.enter_context(start_node("-c", config, *arguments[index], port=ports[index]))

        def restart_level(index):
            nodes[index].process.send_signal(generator.choice([signal.SIGKILL, signal.SIGTERM]))
            nodes[index].process.wait()
            grid.publish_change()
            nodes[index] = start_level(index)

        nodes = [start_level(index) for index in range(3)]
        faults = [lambda: None, lambda: restart_level(0), lambda: restart_level(1)]
        for relay in first_relay, second_relay:
            faults += [
                relay.close_connections,
                lambda relay=relay: relay.close_connections(after_bytes=generator.randrange(3000)),
            ]
        for step, inject_fault in enumerate(generator.sample(faults, len(faults))):
            inject_fault()
            grid.publish_change()
            wait_until(lambda: grid.is_served_by(source_url))
            if step % 3 == 0:
                wait_for_value(lambda: list(map(search_entries, replica_urls)), [search_entries(source_url)] * 2)
        wait_for_value(lambda: list(map(count_following_sources, replica_urls)), [1, 1])


def test_partial_batch_is_never_served_and_a_small_change_transfers_little(grid):
    names = [f"q{number}" for number in range(500)]
    observed_totals = set()

    def has_final_total():
        observed_totals.add(sum(get_free_cpus(replica.url).values()))
        return 1500 in observed_totals

    grid.publish_queues(**dict.fromkeys(names, 1))
    with grid.start_node() as source, run_relay(source.port) as relay, start_node("--replica-of", relay.url) as replica:
        initial_bytes = relay.received
        grid.publish_queues(**dict.fromkeys(names, 1) | {"q7": 2})
        wait_until(lambda: get_free_cpus(replica.url)["q7"] == 2)
        assert relay.received - initial_bytes < initial_bytes / 100

        relay.close_connections(after_bytes=initial_bytes // 2)
        grid.publish_queues(**dict.fromkeys(names, 3))
        wait_until(has_final_total)
        assert observed_totals <= {501, 1500}
        assert "connection lost" in replica.log


def test_entries_of_an_unresponsive_upstream_are_held_until_it_resumes(grid, tmp_path):
    with grid.start_node() as source, start_replica(tmp_path, source) as replica:
        source.process.send_signal(signal.SIGSTOP)
        try:
            wait_for_value(lambda: get_free_cpus(replica.url, "GlueCEStateStatus=Unknown"), {"a": 1, "b": 2, "c": 3})
            assert search_source_statuses(replica.url)["replica/upstream"]["State"] == "held"
            grid.publish_queues(a=1, d=4)
        finally:
            source.process.send_signal(signal.SIGCONT)
        wait_for_value(lambda: get_free_cpus(replica.url), {"a": 1, "d": 4})
        assert not get_free_cpus(replica.url, "GlueCEStateStatus=Unknown")


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGSTOP])
def test_replica_fails_over_without_holding_and_returns_to_its_first_upstream(grid, tmp_path, stop_signal):
    other_grid = Grid(tmp_path / "other.ldif")
    other_grid.publish_queues(a=1, z=26)
    with (
        grid.start_node() as first,
        other_grid.start_node() as second,
        start_replica(tmp_path, first, second, timeout=1.5) as replica,
    ):
        assert get_free_cpus(replica.url) == {"a": 1, "b": 2, "c": 3}
        first.process.send_signal(stop_signal)
        try:
            wait_for_value(lambda: get_free_cpus(replica.url), {"a": 1, "z": 26}, timeout=14)
        finally:
            first.process.kill()
        first.process.wait()
        with grid.start_node(port=first.port):
            wait_for_value(lambda: get_free_cpus(replica.url), {"a": 1, "b": 2, "c": 3})
        assert "failed" not in replica.log


def test_replica_leaves_an_upstream_that_has_only_held_data(grid, tmp_path, request):
    stack = ExitStack()
    request.addfinalizer(stack.close)
    other_grid = Grid(tmp_path / "other.ldif")
    other_grid.publish_queues(z=26)
    origin = stack.enter_context(grid.start_node())
    second = stack.enter_context(other_grid.start_node())
    mirror = stack.enter_context(start_replica(tmp_path, origin))
    replica = stack.enter_context(start_replica(tmp_path, mirror, second))
    assert get_free_cpus(replica.url) == {"a": 1, "b": 2, "c": 3}
    origin.process.kill()
    wait_for_value(lambda: search_queue_states(replica.url), {"z": "Production"})
    # With only the stale mirror left, its older data is served too, but deletes nothing.
    second.process.kill()
    wait_for_value(lambda: search_queue_states(replica.url), dict.fromkeys("abcz", "Unknown"))
    assert search_source_statuses(replica.url)["replica/upstream"]["State"] != "ok"


def test_replica_is_live_before_it_is_ready(grid):
    upstream_port, ldap_port, http_port = (find_free_port() for _ in range(3))
    command = [BIN / "infosys", "serve", "--replica-of", f"ldap://127.0.0.1:{upstream_port}", "--interval", "1"]
    with run_in_background([*command, "--listen", f"127.0.0.1:{ldap_port}", "--http", f"127.0.0.1:{http_port}"]):
        wait_until(lambda: get_http_status(http_port, "/health") == 200)
        assert get_http_status(http_port, "/ready") == 503
        assert not is_listening(ldap_port)
        with grid.start_node(port=upstream_port):
            wait_until(lambda: get_http_status(http_port, "/ready") == 200)
            assert get_free_cpus(f"ldap://127.0.0.1:{ldap_port}") == {"a": 1, "b": 2, "c": 3}


def test_replicas_share_a_port(grid, tmp_path):
    port = find_free_port()

    def start_sharing_replica(hostname):
        config = write_config(tmp_path / hostname, share_port=True, hostname=hostname)
        return start_node("--replica-of", source.url, "-c", config, port=port)

    def sample_responding_hosts():
        searches = (search_entries(first.url, "o=infosys", "(objectClass=UpdateStats)") for _ in range(20))
        return {entry["Hostname"][0] for entries in searches for entry in entries.values()}

    with grid.start_node() as source, start_sharing_replica("one") as first:
        with start_sharing_replica("two"):
            wait_for_value(sample_responding_hosts, {"one", "two"})
        assert sample_responding_hosts() == {"one"}
