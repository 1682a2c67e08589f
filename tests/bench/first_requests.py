"""The first request of each kind on a whole grid, as a share of the load time, and the query workers' memory.

The shares are given for elapsed time, and for the CPU time of the node and its workers together.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from tests.bench.http_requests import API_REQUESTS, time_request
from tests.bench.make_grid import write_grid
from tests.bench.measurement import get_resident_mib
from tests.support.processes import start_node

FIRST_REQUESTS = {
    "queue list, one VO": API_REQUESTS["a VO's queues"],
    "queue list, all": API_REQUESTS["all queues"],
    "overview": ("/", None),
    "match": API_REQUESTS["match"],
    "SQL": API_REQUESTS["SQL, three tables"],
    "ARC REST document": API_REQUESTS["ARC REST document"],
    "XPath, after that": API_REQUESTS["XPath, a VO's free shares"],
}


def get_total_cpu_seconds(process):
    """Return the CPU time of `process`, its children, and the processes that they have reaped."""
    return sum(sum(member.cpu_times()[:4]) for member in (process, *process.children()))


def measure_first_requests(directory, delay_seconds):
    start_time = time.perf_counter()
    with start_node("--ldif", directory, http=True, timeout=900) as node:
        load_seconds = time.perf_counter() - start_time
        process = psutil.Process(node.process.pid)
        load_cpu_seconds = get_total_cpu_seconds(process)
        print(f"load: {load_seconds:.1f} s, {load_cpu_seconds:.1f} CPU s, {get_resident_mib(node)} MiB")
        time.sleep(delay_seconds)
        background_cpu_seconds = get_total_cpu_seconds(process) - load_cpu_seconds
        print(f"next {delay_seconds:g} s: {background_cpu_seconds:.1f} CPU s, {get_resident_mib(node)} MiB")
        print(f"{'first request':22}{'ms':>7}{'of load':>9}{'CPU ms':>9}{'of load':>9}")
        for label, request in FIRST_REQUESTS.items():
            start_cpu_seconds = get_total_cpu_seconds(process)
            seconds = time_request(node, *request)
            cpu_seconds = get_total_cpu_seconds(process) - start_cpu_seconds
            print(
                f"{label:22}{1000 * seconds:7.0f}{seconds / load_seconds:9.1%}"
                f"{1000 * cpu_seconds:9.0f}{cpu_seconds / load_cpu_seconds:9.1%}"
            )
        print(f"node: {get_resident_mib(node)} MiB")
        for worker in process.children():
            print(f"{worker.cmdline()[-1]} worker: {worker.memory_info().rss >> 20} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--delay", type=float, help="seconds before the first request; default: 10 per 350 sites")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_grid(Path(directory), options.sites)
        measure_first_requests(directory, options.delay or max(10, 10 * options.sites / 350))


if __name__ == "__main__":
    main()
