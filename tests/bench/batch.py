"""Time and memory of `infosys provide batch` on synthetic output of each batch system, at three sizes.

The time is that of the whole command, from start to exit, and the best of three runs.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.batch.output import ProviderOutput
from tests.batch.replay import install_commands
from tests.batch.synthetic import RESPONSE_BUILDERS, VOS_YAML
from tests.support.processes import BIN

# Jobs and nodes.
SIZES = [(100, 5), (10_000, 500), (100_000, 5_000)]
# The peak memory of a child starts at that of its parent, so a small process starts the provider and measures it.
_MEASURE_SCRIPT = """
import os, sys, time
start = time.perf_counter()
usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2]
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=sys.stderr)
"""


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mib: float


def measure_provider(system, job_count, node_count, run_count=3):
    with tempfile.TemporaryDirectory() as directory:
        install_commands(Path(directory), RESPONSE_BUILDERS[system](job_count, node_count))
        settings_file = Path(directory, "batch.yaml")
        settings_file.write_text(f"system: {system}\npath: .\nstate_file: state.json\ntimeout_seconds: 300\n{VOS_YAML}")
        command = [sys.executable, "-c", _MEASURE_SCRIPT, BIN / "infosys", "provide", "batch", "-c", settings_file]
        measurements = []
        for _ in range(run_count):
            result = subprocess.run(command, capture_output=True, text=True)
            expected_counts = (job_count // 2, job_count // 4, job_count // 4)
            assert ProviderOutput(result.stdout).job_counts == expected_counts, result.stderr
            measurements.append(Measurement(*map(float, result.stderr.split())))
        return min(measurements)


def main():
    print(f"{'system':<12}{'jobs':>8}{'nodes':>7}{'seconds':>9}{'CPU':>7}{'MiB':>6}{'µs per added job':>18}")
    for system in RESPONSE_BUILDERS:
        baseline = None
        for job_count, node_count in SIZES:
            result = measure_provider(system, job_count, node_count)
            marginal_cost = ""
            if baseline:
                marginal_cost = f"{(result.cpu_seconds - baseline.cpu_seconds) / (job_count - SIZES[0][0]) * 1e6:.1f}"
            baseline = baseline or result
            print(
                f"{system:<12}{job_count:>8}{node_count:>7}{result.wall_seconds:>9.2f}{result.cpu_seconds:>7.2f}"
                f"{result.peak_mib:>6.0f}{marginal_cost:>18}"
            )


if __name__ == "__main__":
    main()
