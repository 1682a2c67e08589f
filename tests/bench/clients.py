"""Time grid-info-search against ldapsearch on one slapd, and a refresh of all the host providers."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.support.processes import BIN

SITE_COUNT = 70
ROUND_COUNT = 7
SEARCHES = {"one entry": ["-s", "base"], "20,000 entries": ["-z", "20000"], "20,000, -LLL": ["-z", "20000", "-LLL"]}


def time_commands(*commands):
    """Return the seconds that `commands` take when they start together."""
    start_time = time.perf_counter()
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for command in commands
    ]
    statuses = {process.wait() for process in processes}
    assert statuses <= {0, 4}, statuses  # 4 is the size limit that we set
    return time.perf_counter() - start_time


def main():
    names = "merged", "cpu", "mem", "fs", "net", "os", "mds"
    providers = [[sys.executable, "-I", "-m", "infosys.providers", name] for name in names]
    print(f"host providers together: {statistics.median(time_commands(*providers) for _ in range(ROUND_COUNT)):.3f} s")
    with tempfile.TemporaryDirectory() as grid_directory, tempfile.TemporaryDirectory() as slapd_directory:
        write_grid(Path(grid_directory), SITE_COUNT)
        with start_slapd(Path(slapd_directory), Path(grid_directory)) as (port, _):
            for label, flags in SEARCHES.items():
                arguments = ["-x", "-H", f"ldap://127.0.0.1:{port}", "-b", "o=glue", *flags]
                clients = [BIN / "grid-info-search", *arguments], ["ldapsearch", *arguments]
                rounds = [[time_commands(client) for client in clients] for _ in range(ROUND_COUNT)]
                own_seconds, peer_seconds = map(statistics.median, zip(*rounds, strict=True))
                print(
                    f"{label}: {own_seconds:.3f} s, ldapsearch {peer_seconds:.3f} s,",
                    f"{own_seconds / peer_seconds:.1f} times as long",
                )


if __name__ == "__main__":
    main()
