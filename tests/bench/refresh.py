"""Time the first load, refreshes and a restart beside BDII, and watch memory and look-ups meanwhile.

The grid reaches infosys in three ways: as files, from one provider, and pulled over LDAP from a second node.
"""

import argparse
import re
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.bench import bdii
from tests.bench.load import replay_searches
from tests.bench.make_grid import write_grid
from tests.bench.measurement import get_cpu_seconds, get_peak_mib
from tests.bench.workloads import build_workloads
from tests.support.ldap import search_entries
from tests.support.processes import start_node, wait_until


def read_creation_time(subdirectory):
    return re.search(r"GLUE2EntityCreationTime: (.*)", max(subdirectory.glob("*.ldif")).read_text())[1]


def wait_for_refresh(node, creation_time, sites):
    filter_text = f"(&(objectClass=GLUE2AdminDomain)(GLUE2EntityCreationTime={creation_time}))"
    wait_until(lambda: len(search_entries(node.url, "o=glue", filter_text, "1.1")) == sites, 600)


def replace_grid(tick, grid):
    for file in tick.glob("*.ldif"):
        (grid / ".next").hardlink_to(file)
        (grid / ".next").rename(grid / file.name)


@contextmanager
def time_refresh(label, node, results=None):
    start_time, cpu_before = time.monotonic(), get_cpu_seconds(node)
    yield
    seconds = time.monotonic() - start_time
    if results is None:
        print(
            f"  {label}: {seconds:.1f} s, {get_cpu_seconds(node) - cpu_before:.2f} CPU s,",
            f"peak {get_peak_mib(node)} MiB",
            flush=True,
        )
    else:
        results.append((seconds, get_peak_mib(node)))


@contextmanager
def start_timed_node(label, *arguments):
    start_time = time.monotonic()
    with start_node(*arguments, timeout=600) as node:
        count = len(search_entries(node.url, "o=glue", "(objectClass=GLUE2AdminDomain)", "1.1"))
        print(
            f"  {label}: {time.monotonic() - start_time:.1f} s to {count} sites, peak {get_peak_mib(node)} MiB",
            flush=True,
        )
        yield node


def measure_files(directory, ticks, options):
    print("infosys, a file for each site (a refresh includes up to 0.8 s of change detection)")
    (grid := directory / "live").mkdir()
    replace_grid(ticks[0], grid)
    with start_timed_node("first load", "--ldif", grid) as node:
        workloads = build_workloads(ticks[0], 1)
        for workload in workloads.values():
            workload.searches[0].fetch_records(node.port)  # so that the indexes of real use exist and must be updated
        results = []
        for cycle in range(1, options.refreshes + 1):
            with time_refresh("", node, results):
                replace_grid(ticks[cycle % 2], grid)
                wait_for_refresh(node, read_creation_time(ticks[cycle % 2]), options.sites)
        seconds, peaks = zip(*results, strict=True)
        print(f"  full refresh: median {statistics.median(seconds):.1f} s; peak MiB after each: {peaks}", flush=True)
        with time_refresh("same content, saved again", node):
            for file in grid.iterdir():
                file.touch()
            time.sleep(3)
        replace_grid(ticks[(options.refreshes + 1) % 2], grid)
        time.sleep(1)
        figures = replay_searches(
            directory, node.port, workloads["find queue by id"].searches, 1, max(min(seconds) - 1.5, 0.5)
        )
        print(f"  a lookup during a refresh: p99 {figures['p99'] * 1e3:.1f} ms, worst {figures['max'] * 1e3:.0f} ms")


def measure_provider(directory, ticks, options):
    print("infosys, one provider that prints the whole grid, with a state directory")
    (subdirectory := directory / "provider").mkdir()

    def write_provider(tick):
        (subdirectory / ".next").write_text(f"#!/bin/sh\nexec cat {tick}/*.ldif\n# {time.time()}\n")
        (subdirectory / ".next").chmod(0o755)
        (subdirectory / ".next").rename(subdirectory / "grid")

    write_provider(ticks[0])
    (directory / "provider.yaml").write_text(f"state: state1\nbdii: {{provider_dir: {subdirectory}, interval: 3600}}")
    with start_timed_node("first load", "-c", directory / "provider.yaml") as node:
        with time_refresh("full refresh", node):
            write_provider(ticks[1])
            wait_for_refresh(node, read_creation_time(ticks[1]), options.sites)
        time.sleep(3)
        with time_refresh("unchanged refresh", node):
            write_provider(ticks[1])
            time.sleep(4)


def measure_pulls(directory, ticks, options):
    print("infosys as a top BDII, pulling each site from a second node on this machine, with a state directory")
    site_directories = []
    for tick in ticks:
        site_directories.append(subdirectory := directory / f"sites-{tick.name}")
        subdirectory.mkdir()
        for file in tick.glob("*-SITE*.ldif"):
            text = file.read_text().replace(",Mds-Vo-name=local,", ",").replace(",GLUE2GroupID=grid,", ",")
            (subdirectory / file.name).write_text(text)
    with ExitStack() as stack:
        site_nodes = [
            stack.enter_context(start_node("--ldif", subdirectory, timeout=600)) for subdirectory in site_directories
        ]

        def write_url_list(node):
            lines = (
                f"{file.stem} {node.url}/mds-vo-name={file.stem},o=grid\n" for file in site_directories[0].iterdir()
            )
            (directory / "urls").write_text("".join(lines))

        write_url_list(site_nodes[0])
        (directory / "top.yaml").write_text("state: state2\ntop: {urls: urls}\npull: {follow: false, interval: 3600}")
        with start_timed_node("first load", "-c", directory / "top.yaml") as node:
            with time_refresh("full refresh", node):
                write_url_list(site_nodes[1])
                wait_for_refresh(node, read_creation_time(ticks[1]), options.sites)
            time.sleep(3)
            with time_refresh("unchanged refresh", node):
                (directory / "urls").write_text((directory / "urls").read_text().replace("127.0.0.1", "localhost"))
                time.sleep(6)
    with start_timed_node("restart from the state directory", "-c", directory / "top.yaml"):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--refreshes", type=int, default=20)
    parser.add_argument("--only", nargs="+", choices=["files", "provider", "sites", "bdii"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as subdirectory:
        directory = Path(subdirectory)
        ticks = [directory / "even", directory / "odd"]
        for tick, path in enumerate(ticks):
            write_grid(path, options.sites, tick=tick)
        for name, measure in {"files": measure_files, "provider": measure_provider, "sites": measure_pulls}.items():
            if name in (options.only or [name]):
                measure(directory, ticks, options)
        if "bdii" in (options.only or ["bdii"]):
            print("BDII, a file for each site", flush=True)
            bdii.measure_bdii_updates(directory / "bdii", options.sites, cycles=2)


if __name__ == "__main__":
    main()
