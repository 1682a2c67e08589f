"""Measurements that the benchmarks share."""

import re
import resource
import statistics
import time
from pathlib import Path

import psutil

from tests.support.processes import wait_until


def get_cpu_seconds(node):
    """Return the user and system time of the process of `node`."""
    times = psutil.Process(node.process.pid).cpu_times()
    return times.user + times.system


def get_resident_mib(node):
    return psutil.Process(node.process.pid).memory_info().rss >> 20


def get_peak_mib(node):
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) >> 10


def wait_until_idle(node):
    """Wait until `node` uses little CPU, as it has finished its background work."""

    def is_idle():
        start_cpu_seconds = get_cpu_seconds(node)
        time.sleep(2)  # longer than the delay before the background work starts
        return get_cpu_seconds(node) - start_cpu_seconds < 0.2

    wait_until(is_idle, timeout=300)


def compute_p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def format_latencies(milliseconds):
    median = statistics.median(milliseconds)
    return f"median {median:.1f} ms, p99 {compute_p99(milliseconds):.1f} ms, maximum {max(milliseconds):.0f} ms"


def raise_descriptor_limit():
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
