"""Time a changed value from a provider's exit until it is searchable at the top, through a resource and a site.

The three are real processes. The top also holds the generated grid, all of which changes every two minutes. The
provider prints a whole site's entries, of which one changes: it has the time at which it was printed, last of all.
"""

import argparse
import re
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

from infosys.client.ldap import connect
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.messages import SearchRequest
from infosys.ldap.url import Url
from tests.bench.make_grid import write_grid
from tests.bench.measurement import format_latencies
from tests.support.files import write_config, write_file
from tests.support.processes import start_node, wait_until
from tests.sync.support import count_following_sources, make_queue_ldif, run_relay

PROVIDER_SECONDS = 0.15
GRID_SECONDS = 120
RESOURCE = "Mds-Vo-name=resource,o=grid"


def write_provider(directory):
    """Returns the file in which the provider logs the time of each run."""
    write_grid(directory / "own", 1)
    text = next((directory / "own").glob("*SITE*")).read_text()
    text = re.sub(r"Mds-Vo-name=[\w-]+,Mds-Vo-name=local,o=grid", RESOURCE, text)
    text = re.sub(r",GLUE2DomainID=[\w-]+,GLUE2GroupID=grid", "", text)
    suffixes = RESOURCE, "GLUE2GroupID=resource,o=glue"
    records = [record for record in text.split("\n\n") if record.partition("\n")[0].endswith(suffixes)]
    (directory / "constant").write_text("\n\n".join([*records[1:], ""]))
    (directory / "providers").mkdir()
    probe_record = make_queue_ldif("probe", 1, RESOURCE, note="$now").decode()
    script = f"#!/bin/sh\ncat {directory}/constant\nnow=$(date +%s.%N)\n"
    script += f'echo $now >> {directory}/runs\necho "{probe_record}"\n'
    (directory / "providers/queues").write_text(script)
    (directory / "providers/queues").chmod(0o755)
    return directory / "runs"


@contextmanager
def churn_grid(grid, next_grid):
    stop_event, files = threading.Event(), sorted(grid.glob("*SITE*"))

    def swap_files():
        for file in cycle(files):
            if stop_event.wait(GRID_SECONDS / len(files)):
                return
            old = file.read_bytes()
            write_file(file, (next_grid / file.name).read_bytes())
            (next_grid / file.name).write_bytes(old)

    (thread := threading.Thread(target=swap_files)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def record_first_seen_times(url, count):
    """Return the time at which each of `count` probe values was first seen at `url`."""
    search, first_seen_times = SearchRequest(b"o=grid", filter=encode_filter("GlueCEUniqueID=probe")), {}
    with connect(Url.parse(url)) as connection:
        while len(first_seen_times) <= count:
            ((_, attributes),) = connection.search(search)
            first_seen_times.setdefault(float(attributes["GlueCEName"][0]), time.time())
            time.sleep(0.002)
    return first_seen_times


def main(sites, changes):
    with tempfile.TemporaryDirectory() as directory_name, ExitStack() as stack:
        directory = Path(directory_name)
        write_grid(directory / "grid", sites)
        write_grid(directory / "later", sites, tick=1)
        run_log = write_provider(directory)
        user_config = write_config(directory / "user.yaml")
        bdii = {"provider_dir": directory / "providers", "interval": PROVIDER_SECONDS}
        resource = stack.enter_context(start_node("-c", write_config(directory / "resource.yaml", bdii=bdii)))
        (directory / "site-urls").write_text(f"CE {resource.url}/{RESOURCE}\n")
        site = stack.enter_context(
            start_node("-c", user_config, "--site", "PROBE", "--site-urls", directory / "site-urls")
        )
        relay = stack.enter_context(run_relay(site.port))
        (directory / "top-urls").write_text(f"PROBE {relay.url}/Mds-Vo-name=PROBE,o=grid\n")
        top = stack.enter_context(
            start_node(
                "-c", user_config, "--ldif", directory / "grid", "--top-urls", directory / "top-urls", timeout=300
            )
        )
        wait_until(lambda: count_following_sources(site.url) and count_following_sources(top.url))
        whole_site_bytes = relay.received
        record_first_seen_times(top.url, 2)
        with churn_grid(directory / "grid", directory / "later"):
            bytes_before, first_seen_times = relay.received, record_first_seen_times(top.url, changes)
            sent_bytes = relay.received - bytes_before
        # A value that was superseded counts until a later one is seen.
        print_times = [
            print_time
            for print_time in map(float, run_log.read_text().split())
            if min(first_seen_times) < print_time <= max(first_seen_times)
        ]
        delays = [
            1000 * (min(seen_time for value, seen_time in first_seen_times.items() if value >= print_time) - print_time)
            for print_time in print_times
        ]
        print("top:", re.search(r"ready: (.*), on ", top.log)[1])
    print(f"{len(delays)} changes: {format_latencies(delays)}")
    print(f"site to top: {sent_bytes / len(delays):.0f} bytes a change, against {whole_site_bytes} for the whole site")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--changes", type=int, default=200)
    main(**vars(parser.parse_args()))
