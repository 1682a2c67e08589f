"""Send the same searches to infosys and to BDII's slapd, in turn, and print the ratios.

    python -m tests.bench.versus                                generate the grid, and start infosys on it
    python -m tests.bench.versus GRID --port 2170 --pid PID     measure a node that already serves GRID

The results are compared before anything is timed. Each timed search has a unique filter, so a cache by request gains
nothing. "ceiling" is the rate of infosys as a share of that of ceiling.c, which only sends as many prepared bytes.
Needs ldap3, psutil, a C compiler and the packages that bdii.py needs.
"""

import argparse
import itertools
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.bench.bdii import start_slapd
from tests.bench.load import compile_program, replay_searches
from tests.bench.make_grid import write_grid
from tests.bench.workloads import build_workloads
from tests.support.processes import find_free_port, is_listening, run_in_background, start_node, wait_until

COMPARED_SEARCHES_PER_WORKLOAD = 3
CHANGED_SITES_PER_SECOND = 3
CHURN_LEAD_SECONDS = 1  # a node notices a changed file within this time


class Server(NamedTuple):
    port: int
    pid: int

    def get_processes(self):
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]

    def get_cpu_seconds(self):
        all_times = [process.cpu_times() for process in self.get_processes()]
        return sum(times.user + times.system + times.children_user + times.children_system for times in all_times)

    def get_pss_mib(self):
        return sum(process.memory_full_info().pss for process in self.get_processes()) >> 20


class Measurement(NamedTuple):
    searches_per_second: float
    cpu_seconds_per_search: float
    p99_seconds: float
    entries_per_search: float
    bytes_per_entry: float

    @classmethod
    def from_medians(cls, measurements):
        return cls(*map(statistics.median, zip(*measurements, strict=True)))


class SiteChurn:
    """Replaces the files of sites in `grid_directory`, in a seeded order, with those of the next tick and back."""

    def __init__(self, directory, grid_directory, options):
        self._grid_directory = grid_directory
        self._directories = [directory / "next-tick", directory / "first-tick"]
        write_grid(self._directories[0], options.sites, tick=1)
        shutil.copytree(grid_directory, self._directories[1])
        names = sorted(path.name for path in grid_directory.glob("*SITE*.ldif"))
        random.Random(options.seed).shuffle(names)
        self._replacements = itertools.cycle([source / name for source in self._directories for name in names])

    @contextmanager
    def run(self):
        stop_event = threading.Event()
        thread = threading.Thread(target=self._replace_sites, args=[stop_event])
        thread.start()
        try:
            time.sleep(CHURN_LEAD_SECONDS)
            yield
        finally:
            stop_event.set()
            thread.join()

    def _replace_sites(self, stop_event):
        temporary_file = self._grid_directory / ".replacement"
        while not stop_event.wait(1 / CHANGED_SITES_PER_SECOND):
            replacement = next(self._replacements)
            shutil.copyfile(replacement, temporary_file)
            os.replace(temporary_file, self._grid_directory / replacement.name)


def measure_server(directory, server, workload, options):
    reconnect = workload.reconnect and not options.rising_ids
    initial_cpu_seconds = server.get_cpu_seconds()
    figures = replay_searches(
        directory, server.port, workload.searches, options.connections, options.seconds, reconnect, options.repeat
    )
    cpu_seconds = max(server.get_cpu_seconds() - initial_cpu_seconds, 0.01)  # the resolution of the kernel's counter
    return Measurement(
        searches_per_second=figures["searches"] / figures["seconds"],
        cpu_seconds_per_search=cpu_seconds / figures["searches"],
        p99_seconds=figures["p99"],
        entries_per_search=figures["entries"] / figures["searches"],
        bytes_per_entry=figures["bytes"] / max(figures["entries"], 1),
    )


@contextmanager
def start_ceiling(directory, measurement):
    """Yield a ceiling.c server whose replies have the same size as in `measurement`."""
    port = find_free_port()
    reply_size = [round(measurement.entries_per_search), round(measurement.bytes_per_entry)]
    with run_in_background([compile_program(directory, "ceiling"), port, *reply_size]) as process:
        wait_until(lambda: is_listening(port))
        yield Server(port, process.pid)


def measure_workload(directory, node, slapd, workload, churn, options):
    """Return the median measurements of `node`, of `slapd` and of the ceiling."""
    rounds = []
    for _ in range(options.rounds):
        slapd_measurement = measure_server(directory, slapd, workload, options)
        with churn.run() if churn else nullcontext():
            node_measurement = measure_server(directory, node, workload, options)
        with start_ceiling(directory, node_measurement) as ceiling:
            rounds.append((node_measurement, slapd_measurement, measure_server(directory, ceiling, workload, options)))
    return [Measurement.from_medians(measurements) for measurements in zip(*rounds, strict=True)]


def check_results_are_equal(workloads, node, slapd):
    for name, workload in workloads.items():
        for search in workload.searches[:COMPARED_SEARCHES_PER_WORKLOAD]:
            if search.fetch_records(node.port) != search.fetch_records(slapd.port):
                sys.exit(f"{name}: the results differ for {search}")


def compare_servers(directory, node, slapd, options):
    workloads = build_workloads(options.grid, options.seed)
    workloads = {name: workload for name, workload in workloads.items() if options.only in name}
    check_results_are_equal(workloads, node, slapd)
    churn = SiteChurn(directory, options.grid, options) if options.churn else None
    print(
        f"{'workload':26}{'entries':>8}{'slapd/s':>10}{'infosys/s':>10}{'ratio':>8}{'per CPU':>8}{'ceiling':>8}"
        f"{'CPU µs':>8}  p99 ms: slapd, infosys"
    )
    ratios = {}
    ceiling_shares = []
    for name, workload in workloads.items():
        actual, peer, ceiling = measure_workload(directory, node, slapd, workload, churn, options)
        ratios[name] = actual.searches_per_second / peer.searches_per_second
        ceiling_shares.append(actual.searches_per_second / ceiling.searches_per_second)
        print(
            f"{name:26}{actual.entries_per_search:8.0f}{peer.searches_per_second:10.1f}"
            f"{actual.searches_per_second:10.1f}{ratios[name]:8.2f}"
            f"{peer.cpu_seconds_per_search / actual.cpu_seconds_per_search:8.2f}{ceiling_shares[-1]:8.0%}"
            f"{actual.cpu_seconds_per_search * 1e6:8.0f}  {peer.p99_seconds * 1e3:.1f}, {actual.p99_seconds * 1e3:.1f}",
            flush=True,
        )
    print(f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x, worst {min(ratios.values()):.2f}x")
    indexed_ratios = [ratio for name, ratio in ratios.items() if workloads[name].is_indexed_by_slapd]
    if indexed_ratios:
        print(f"without the workloads that slapd does not index: {statistics.geometric_mean(indexed_ratios):.2f}x")
    print(f"{statistics.geometric_mean(ceiling_shares):.0%} of the ceiling")
    print(f"memory (PSS): slapd {slapd.get_pss_mib()} MiB, infosys {node.get_pss_mib()} MiB")


def parse_options(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grid", type=Path, nargs="?")
    parser.add_argument("--port", type=int)
    parser.add_argument("--pid", type=int, help="the main process of the node")
    parser.add_argument("--sites", type=int, default=350, help="the size of the generated grid")
    parser.add_argument("--connections", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="run the workloads whose name contains this text")
    parser.add_argument("--repeat", action="store_true", help="repeat identical searches, as polling brokers do")
    parser.add_argument("--churn", action="store_true", help="change three sites each second, for infosys only")
    parser.add_argument("--rising-ids", action="store_true", help="keep connections open, so that message IDs rise")
    options = parser.parse_args(arguments)
    if (options.port or options.pid) and not (options.grid and options.port and options.pid):
        parser.error("a running node needs all of grid, --port and --pid")
    if options.churn and options.grid:
        parser.error("--churn overwrites files, so it runs only on a grid that it generates")
    return options


def main(arguments=None):
    options = parse_options(arguments)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not options.grid:
            options.grid = directory / "ldif"
            write_grid(options.grid, options.sites)
        if options.port:
            node = Server(options.port, options.pid)
        else:
            start_time = time.monotonic()
            node_process = stack.enter_context(start_node("--ldif", options.grid, timeout=600))
            node = Server(node_process.port, node_process.process.pid)
            print(f"ready in {time.monotonic() - start_time:.1f} s, with {node.get_pss_mib()} MiB (PSS)", flush=True)
        slapd = Server(*stack.enter_context(start_slapd(directory, options.grid)))
        compare_servers(directory, node, slapd, options)


if __name__ == "__main__":
    main()
