"""Time look-ups at a GIIS with many registrants, a tenth of them dead; and load a grid, then one ten times as large."""

import argparse
import multiprocessing
import random
import re
import tempfile
import time
from pathlib import Path

import psutil

from infosys.client.ldap import connect
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.messages import SearchRequest
from infosys.ldap.url import Url
from tests.bench import registrants
from tests.bench.make_grid import write_grid
from tests.bench.measurement import format_latencies, get_peak_mib, get_resident_mib
from tests.support.files import write_config
from tests.support.processes import start_node
from tests.sync.support import count_following_sources

SUFFIX = "Mds-Vo-name=site,o=grid"
# A run outlasts the default cache time, so it sees caches expire, heartbeats, and retries of dead registrants.
TIMING = {"cachettl": 30, "timeout": 5}
LOOKUPS_PER_SECOND = 100
LOOKUP_SECONDS = 32


def time_lookups(giis, count):
    """Lookups are due at a constant rate and are timed from then, so a stall counts for each that it delays."""
    live_hosts = [number for number in range(count) if not registrants.is_dead(number)]
    generator = random.Random(1)
    latencies = []
    with connect(Url.parse(giis.url), timeout=120) as connection:

        def count_matches(filter_text):
            return len(list(connection.search(SearchRequest(SUFFIX.encode(), filter=encode_filter(filter_text)))))

        start_time = time.perf_counter()
        host_count = count_matches("(&(objectClass=MdsHost)(Mds-Host-hn=*))")
        print(
            f"  first search: {host_count} of {len(live_hosts)} live hosts in {time.perf_counter() - start_time:.1f} s"
        )
        count_matches("Mds-Host-hn=nobody")
        start_time, process = time.perf_counter(), psutil.Process(giis.process.pid)
        process.cpu_percent()
        for number in range(LOOKUPS_PER_SECOND * LOOKUP_SECONDS):
            due_time = start_time + number / LOOKUPS_PER_SECOND
            time.sleep(max(0, due_time - time.perf_counter()))
            assert count_matches(f"Mds-Host-hn=host{generator.choice(live_hosts)}.example.org") == 1
            latencies.append(1000 * (time.perf_counter() - due_time))
    print(f"  warm lookup: {format_latencies(latencies)}")
    print(
        f"  {process.cpu_percent():.0f}% of a core, {get_resident_mib(giis)} MiB,",
        f"{count_following_sources(giis.url)} followed",
    )


def measure_giis(directory, count, pushes_changes):
    print(f"GIIS with {count} registrants that {'push changes' if pushes_changes else 'must be polled'}")
    with start_node(
        "-c", write_config(directory / "giis.yaml", giis=[{"policy": ["(Mds-Service-hn=127.0.0.1)"]}])
    ) as giis:
        registered = multiprocessing.Event()
        arguments = f"{giis.url}/{SUFFIX}", count, pushes_changes, TIMING, registered
        (registrant_process := multiprocessing.Process(target=registrants.run_registrants, args=arguments)).start()
        try:
            assert registered.wait(120)
            time_lookups(giis, count)
        finally:
            registrant_process.terminate()
            registrant_process.join()


def report_load(label, node, start_time, sites):
    seconds = time.perf_counter() - start_time
    peak = get_peak_mib(node)
    entries = re.search(r"ready: (\d+)", node.log)[1]
    print(
        f"{label}: {entries} entries in {seconds:.1f} s, {get_resident_mib(node)} MiB, peak {peak} MiB;",
        f"{1000 * seconds / sites:.0f} ms and {peak / sites:.2f} MiB a site",
    )
    return seconds, peak


def measure_load(directory, sites, with_replica):
    write_grid(directory / "grid", sites)
    config = write_config(directory / "top.yaml")
    start_time = time.perf_counter()
    with start_node("-c", config, "--ldif", directory / "grid", timeout=1800) as top:
        figures, start_time = report_load(f"{sites} sites", top, start_time, sites), time.perf_counter()
        if with_replica:
            with start_node("--replica-of", top.url, timeout=1800) as replica:
                report_load("  its replica", replica, start_time, sites)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--registrants", type=int, default=1000, help="0 skips that part")
    parser.add_argument("--sites", type=int, default=350, help="of the smaller grid; 0 skips that part")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        for pushes_changes in (True, False) if options.registrants else ():
            measure_giis(Path(directory_name), options.registrants, pushes_changes)
        if options.sites:
            small, large = (
                measure_load(Path(directory_name), options.sites, True),
                measure_load(Path(directory_name), 10 * options.sites, False),
            )
            print(f"ten times the sites: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory")


if __name__ == "__main__":
    main()
