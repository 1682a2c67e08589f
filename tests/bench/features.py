"""Time each feature through each interface: HTTP, the web pages, the commands and the Python client.

Each is timed for its first use on an idle node, for a repeat, and after some sites have changed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from infosys import client
from infosys.client.ldap import connect
from infosys.ldap.messages import Scope, SearchRequest
from infosys.ldap.url import Url
from tests.bench.http_requests import API_REQUESTS, JOB, SHARES_SQL, RequestError, build_page_urls, time_request
from tests.bench.make_grid import write_grid
from tests.bench.measurement import format_latencies, get_resident_mib, wait_until_idle
from tests.http.support import send_request
from tests.support.files import write_file
from tests.support.processes import BIN, start_node, wait_until

REPEAT_COUNT = 3
# At a top that pulls every 120 s, this fraction of the sites changes in the six seconds between two clicks.
CHANGED_FRACTION = 0.05
CE_FILTER = "(objectClass=GlueCE)"


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_command(*arguments):
    """The commands `status` and `validate` report their findings with an exit status of up to 2."""
    start_time = time.perf_counter()
    result = subprocess.run([BIN / "infosys", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if result.returncode > (2 if arguments[0] in ("status", "validate") else 0):
        raise RequestError(f"exit status {result.returncode}: {result.stderr}")
    return time.perf_counter() - start_time


def build_node_features(node, site_name, job_file):
    """Return, by label, a function that times one use of each feature that the node computes."""
    features = {f"HTTP: {label}": partial(time_request, node, *request) for label, request in API_REQUESTS.items()}
    features |= {f"page: {name}": partial(time_request, node, url) for name, url in build_page_urls(site_name).items()}
    grid_url = f"{node.url}/o=grid"
    return features | {
        "command: queues": partial(time_command, "queues", "--vo", "atlas", "--url", node.http_url),
        "command: match": partial(time_command, "match", job_file, "--vo", "atlas", "--url", node.http_url),
        "command: sql": partial(time_command, "sql", SHARES_SQL, "--url", node.http_url),
        "command: search": partial(time_command, "search", "-x", "-H", grid_url, CE_FILTER),
        "command: status": partial(time_command, "status", "--url", node.url),
        "client: list_queues": partial(time_call, client.list_queues, node.http_url, vo="atlas"),
        "client: match_job": partial(time_call, client.match_job, node.http_url, JOB, vo="atlas"),
        "client: search_entries": partial(time_call, client.search_entries, grid_url, CE_FILTER, []),
    }


def build_local_features(node, grid_directory, job_file):
    """Like `build_node_features`, for the commands that load the data themselves, as they do from any BDII."""
    return {
        "from LDAP: queues": partial(time_command, "queues", "--vo", "atlas", "--url", node.url),
        "from LDAP: match": partial(time_command, "match", job_file, "--vo", "atlas", "--url", node.url),
        "from LDAP: sql": partial(time_command, "sql", SHARES_SQL, "--url", node.url),
        "from files: queues": partial(time_command, "queues", "--vo", "atlas", "--ldif", grid_directory),
        "from files: validate": partial(time_command, "validate", grid_directory),
    }


def format_time(time_feature, repeat_count=1):
    """Return the median milliseconds of `time_feature` as a table cell. A refusal is printed on stderr."""
    try:
        return f"{1000 * statistics.median(time_feature() for _ in range(repeat_count)):9.0f}"
    except RequestError as error:
        print(error, file=sys.stderr)
        return f"{'refused':>9}"


def get_last_success_times(node):
    entries = send_request(node, "/api/search", base="o=infosys", filter="(InfosysKind=file)").json["entries"]
    return {(entry["attributes"]["InfosysSource"], entry["attributes"]["InfosysLastSuccess"]) for entry in entries}


def replace_files(node, new_files, grid_directory):
    """Move `new_files` into `grid_directory`, and wait until `node` has read them."""
    old_times = get_last_success_times(node)
    for path in new_files:
        path.replace(grid_directory / path.name)
    wait_until(lambda: len(get_last_success_times(node) - old_times) == len(new_files), 300)


@contextmanager
def measure_lookups(node):
    """Time LDAP lookups in another process, so that reading large responses in this one does not delay them."""
    command = [sys.executable, "-m", "tests.bench.features", "--look-up", node.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        yield
        print(f"LDAP lookups during the first uses: {process.communicate()[0]}", end="")


def run_lookups_until_stdin_closes(url):
    latencies_ms = []
    stdin_reader = threading.Thread(target=sys.stdin.read)
    stdin_reader.start()
    with connect(Url.parse(url)) as connection:
        print(flush=True)
        while stdin_reader.is_alive():
            start_time = time.perf_counter()
            assert list(connection.search(SearchRequest(b"GLUE2GroupID=grid,o=glue", Scope.BASE)))
            latencies_ms.append(1000 * (time.perf_counter() - start_time))
            time.sleep(0.02)
    print(format_latencies(latencies_ms))


def select_features(features, label_parts):
    return {label: feature for label, feature in features.items() if any(part in label for part in label_parts)}


def measure_features(directory, options):
    grid_directory = directory / "grid"
    write_grid(grid_directory, options.sites, options.seed)
    write_grid(directory / "next", max(int(options.sites * CHANGED_FRACTION), 1), options.seed, tick=1)
    new_files = [path for path in (directory / "next").iterdir() if path.name != "000-roots.ldif"]
    job_file = write_file(directory / "job.jdl", JOB)
    start_time = time.perf_counter()
    with start_node("--ldif", grid_directory, http=True, timeout=900) as node:
        print(f"{options.sites} sites: ready in {time.perf_counter() - start_time:.1f} s", flush=True)
        wait_until_idle(node)
        features = select_features(build_node_features(node, new_files[0].stem, job_file), options.only)
        with measure_lookups(node):
            first_times = {label: format_time(feature) for label, feature in features.items()}
        repeat_times = {label: format_time(feature, REPEAT_COUNT) for label, feature in features.items()}
        replace_files(node, new_files, grid_directory)
        print(f"{'milliseconds':34}{'first':>9}{'repeat':>9}  after {len(new_files)} sites changed")
        for label, feature in features.items():
            print(f"{label:34}{first_times[label]}{repeat_times[label]}{format_time(feature)}", flush=True)
        print(f"the node uses {get_resident_mib(node)} MiB")
        for label, feature in select_features(
            build_local_features(node, grid_directory, job_file), options.only
        ).items():
            print(f"{label:34}{format_time(feature)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="time the features with such a label")
    parser.add_argument("--look-up", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.look_up:
        run_lookups_until_stdin_closes(options.look_up)
        return
    with tempfile.TemporaryDirectory() as directory:
        measure_features(Path(directory), options)


if __name__ == "__main__":
    main()
