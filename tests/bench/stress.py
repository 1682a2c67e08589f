"""Measure what misbehaving clients and access rules cost a node that serves the whole grid. Loopback only.

First, idle connections, clients that ask for everything and never read, and a stream of malformed requests, while an
ordinary client times its searches. Next, one address that asks costly searches on many connections. Then the searches
of versus.py on a node with no rules and on one with five.
The exit status is 1 if a target is missed. Needs Linux, and for the last part a C compiler.
"""

import argparse
import multiprocessing
import random
import re
import resource
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import psutil

from infosys.ldap import framing
from tests.bench import versus
from tests.bench.make_grid import write_grid
from tests.bench.measurement import compute_p99, raise_descriptor_limit
from tests.bench.workloads import GLUE1_BASE, build_workloads
from tests.ldap.fake_transport import encode_search
from tests.ldap.socket_client import SocketClient
from tests.support.files import write_config
from tests.support.ldap import search_entries
from tests.support.processes import start_node

MEMORY_CAP_BYTES = 4 << 30  # of address space, for each node
GROWTH_MIB = 150
P99_MS = 50
MAX_RATE_LOSS = 0.2
MALFORMED_PER_SECOND = 500
# Each rule hides something from the anonymous client. The attributes are in every queue, VO view and endpoint.
RULES = [
    {"attributes": ["GlueCEStateWaitingJobs", "GLUE2EndpointURL"], "by": ["users read"]},
    {"class": "GLUE2StorageShareCapacity", "by": ["vo=ops read"]},
    {"filter": "(GlueCEName=dteam.sdj)", "by": ["self read", "fqan=/dteam/* read"]},
    {"subtree": "o=infosys", "by": ["mapped read"]},
    {"by": ["* read"]},
]
HIDDEN = [
    ("o=grid", "GlueCEStateWaitingJobs=*"),
    ("o=glue", "GLUE2EndpointURL=*"),
    ("o=glue", "objectClass=GLUE2StorageShareCapacity"),
    ("o=grid", "GlueCEName=dteam.sdj"),
    ("o=infosys", "objectClass=*"),
]


@contextmanager
def start_limited_node(directory, name, **settings):
    def limit_address_space():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))

    config = write_config(directory / f"{name}.yaml", ldif=[directory / "grid"], **settings)
    with start_node("-c", config, http=True, timeout=600, preexec_fn=limit_address_space) as node:
        yield node


def send_malformed_requests(port, seconds, sent):
    """Send valid requests with a few bytes changed, each on a connection of its own."""
    generator = random.Random(1)
    valid_request = framing.encode_message(
        1, encode_search("o=grid", "(&(objectClass=GlueSite)(|(cn=a*b)(!(o>=1))))", ["cn"])
    )
    for _ in range(int(seconds * MALFORMED_PER_SECOND)):
        packet = bytearray(valid_request)
        for _ in range(generator.randint(1, 6)):
            packet[generator.randrange(len(packet))] = generator.randrange(256)
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as client:
            client.sendall(packet)
            sent.value += 1
            time.sleep(1 / MALFORMED_PER_SECOND)


def time_searches(port, requests, seconds):
    """As most clients do, connect for each search. The result is in milliseconds."""
    latencies, end = [], time.monotonic() + seconds
    while (start_time := time.monotonic()) < end:
        with SocketClient(port) as connection:
            assert connection.send_request(next(requests))[0]
        latencies.append(1000 * (time.monotonic() - start_time))
        time.sleep(0.002)
    return latencies


def hold_connections(node, options, end):
    """Open the connections, and keep them until `end` is set."""
    dump_requests = framing.encode_message(1, encode_search("o=glue")) + framing.encode_message(
        2, encode_search("o=grid")
    )
    ports = [node.port] * options.idle + [node.http_port if options.http else node.port] * options.stalled
    with ExitStack() as open_sockets:
        for number, port in enumerate(ports):
            client = open_sockets.enter_context(socket.create_connection(("127.0.0.1", port), 30))
            if number >= options.idle:
                client.sendall(
                    b"GET /api/search HTTP/1.1\r\nHost: localhost\r\n\r\n" if options.http else dump_requests
                )
        end.wait(options.seconds + 60)


def cycle_lookups(directory):
    text = "".join(file.read_text() for file in sorted((directory / "grid").glob("*.ldif"))[:20])
    queues = re.findall("(?m)^GlueCEUniqueID: (.*)", text)
    return cycle([encode_search(GLUE1_BASE, f"(GlueCEUniqueID={name})") for name in queues])


def measure_costly_searches(directory, node, options):
    def encode_costly_search(number):
        terms = "".join(f"(GLUE2ShareID=*{random.random()}*)" for _ in range(3))
        return framing.encode_message(number, encode_search("o=glue", f"(|{terms})"))

    requests, address = cycle_lookups(directory), ("127.0.0.1", node.port)
    time_searches(node.port, requests, 0.5)
    with ExitStack() as open_sockets:
        clients = [
            open_sockets.enter_context(socket.create_connection(address, 30, ("127.0.0.2", 0))) for _ in range(500)
        ]
        for client, packet in [(client, b"".join(map(encode_costly_search, range(1, 21)))) for client in clients]:
            client.sendall(packet)
        latencies = time_searches(node.port, requests, 5)
    print(f"10,000 costly searches from one address; another's: median {statistics.median(latencies):.1f} ms,", end=" ")
    print(f"worst {max(latencies):.0f} ms")
    return compute_p99(latencies) < P99_MS


def measure_idle_clients(directory, node, options):
    requests = cycle_lookups(directory)
    baseline_latencies, process = time_searches(node.port, requests, 1), psutil.Process(node.process.pid)
    fork_context = multiprocessing.get_context("fork")  # a server cannot be pickled
    before, sent, end = process.memory_info().rss, fork_context.Value("i"), fork_context.Event()
    load_processes = [
        fork_context.Process(target=hold_connections, args=(node, options, end), daemon=True),
        fork_context.Process(target=send_malformed_requests, args=(node.port, options.seconds, sent), daemon=True),
    ]
    for load_process in load_processes:
        load_process.start()
    latencies, peak = [], before
    for _ in range(options.seconds * 4):
        latencies += time_searches(node.port, requests, 0.25)
        peak = max(peak, process.memory_info().rss)
    descriptor_count = process.num_fds()
    end.set()
    load_processes[1].terminate()
    for load_process in load_processes:
        load_process.join()
    growth, p99 = (peak - before) >> 20, compute_p99(latencies)
    print(
        f"{options.idle} idle, {options.stalled} never reading, {sent.value} malformed;",
        f"{descriptor_count} descriptors open",
    )
    print(f"memory: {before >> 20} MiB, and {growth} MiB more (target: under {GROWTH_MIB})")
    print(
        f"{len(latencies)} ordinary searches: median {statistics.median(latencies):.1f} ms "
        f"({statistics.median(baseline_latencies):.1f} before), "
        f"p99 {p99:.1f} ms (target: under {P99_MS}), worst {max(latencies):.0f} ms"
    )
    return growth < GROWTH_MIB and p99 < P99_MS and descriptor_count >= options.idle + options.stalled


def measure_access_rules(directory, plain_node, options):
    warm, timed = (
        argparse.Namespace(connections=8, seconds=seconds, repeat=False, rising_ids=False) for seconds in (0.3, 0.5)
    )
    ratios = []
    with start_limited_node(directory, "ruled", access=RULES) as restricted_node:
        for base, filter_text in HIDDEN:
            assert search_entries(plain_node.url, base, filter_text, "1.1") and not search_entries(
                restricted_node.url, base, filter_text, "1.1"
            ), filter_text
        print(f"{'workload':26}{'no rules/s':>12}{'five rules/s':>14}{'ratio':>8}{'per CPU':>9}{'entries':>9}{'of':>8}")
        for name, workload in build_workloads(directory / "grid", 1).items():
            visible = [search for search in workload.searches[:50] if "dteam.sdj" not in search.base + search.filter]
            servers = [versus.Server(node.port, node.process.pid) for node in (plain_node, restricted_node)]
            visible_workload = workload._replace(searches=visible)
            rounds = [
                [versus.measure_server(directory, server, visible_workload, run_options) for server in servers]
                for run_options in [warm, *[timed] * options.rounds]
            ][1:]
            plain_rate, restricted_rate = (
                statistics.median(run.searches_per_second for run in runs) for runs in zip(*rounds, strict=True)
            )
            ratios.append(restricted_rate / plain_rate)
            per_cpu = statistics.median(
                without.cpu_seconds_per_search / with_rules.cpu_seconds_per_search for without, with_rules in rounds
            )
            plain_count, restricted_count = (run.entries_per_search for run in rounds[0])
            print(
                f"{name:26}{plain_rate:12.1f}{restricted_rate:14.1f}{ratios[-1]:8.2f}{per_cpu:9.2f}{restricted_count:9.0f}{plain_count:8.0f}",
                flush=True,
            )
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f} (target: at least {1 - MAX_RATE_LOSS}), worst {min(ratios):.2f}")
    return mean >= 1 - MAX_RATE_LOSS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["idle", "costly", "rules"])
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--idle", type=int, default=5000)
    parser.add_argument("--stalled", type=int, default=200)
    parser.add_argument("--http", action="store_true", help="the clients that never read request JSON instead of LDAP")
    parser.add_argument("--seconds", type=int, default=15, help="of the idle clients; below limits.slow_reader_seconds")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    raise_descriptor_limit()
    with tempfile.TemporaryDirectory() as directory_name:
        write_grid((directory := Path(directory_name)) / "grid", options.sites)
        with start_limited_node(directory, "plain") as node:
            measurements = {
                "idle": measure_idle_clients,
                "costly": measure_costly_searches,
                "rules": measure_access_rules,
            }
            targets_met = [
                measure(directory, node, options)
                for name, measure in measurements.items()
                if options.only in (None, name)
            ]
    sys.exit(not all(targets_met))


if __name__ == "__main__":
    main()
