"""Time `infosys validate`, from start to exit, on generated grids. glue-validator does about 900 entries a second."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.make_grid import write_grid
from tests.support.processes import BIN

# Sites, and round_count.
ROUNDS_BY_SITE_COUNT = {1: 5, 35: 3, 350: 3}


def measure_validation(directory):
    """Return the seconds, the CPU seconds and the peak memory in MiB of validating `directory`."""
    start = time.perf_counter()
    process = subprocess.Popen([BIN / "infosys", "validate", directory], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode < 3
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    for site_count, round_count in ROUNDS_BY_SITE_COUNT.items():
        with tempfile.TemporaryDirectory() as directory:
            write_grid(Path(directory), site_count, seed=2)
            entries = sum((b"\n" + file.read_bytes()).count(b"\ndn: ") for file in Path(directory).iterdir())
            runs = [measure_validation(directory) for _ in range(round_count)]
            seconds, cpu, memory = map(statistics.median, zip(*runs, strict=True))
            costs = f"{seconds:.2f} s ({cpu:.2f} of CPU), {memory:.0f} MiB"
            print(f"{site_count} sites, {entries:,} entries: {costs}, {entries / seconds:,.0f} entries a second")


if __name__ == "__main__":
    main()
