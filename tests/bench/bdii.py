"""Run Debian's top-level BDII on loopback, in a temporary directory, as the peer of the benchmarks.

Needs: apt-get install bdii slapd ldap-utils glue-schema

Its slapd configuration is BDII's own, with three changes, all in its favour: the database may
grow past 10 MB, o=grid is served directly and not through a relay, and the LDAP tools get the
-h and -p options back that Debian's bdii-update uses and OpenLDAP 2.5 dropped.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.bench.make_grid import write_grid
from tests.support.processes import find_free_port, is_listening, run_in_background, wait_until

LDAP_TOOL_WRAPPER = """#!/bin/bash
arguments=()
while (($#)); do case $1 in -h) h=$2; shift;; -p) p=$2; shift;; *) arguments+=("$1");; esac; shift; done
exec /usr/bin/"${0##*/}" -H "ldap://$h:$p" "${arguments[@]}"
"""


def find_daemon(name: str) -> str:
    """Find a program that Debian does not put on an ordinary user's PATH."""
    return shutil.which(name) or f"/usr/sbin/{name}"


def write_slapd_conf(directory: Path, *extra: str) -> Path:
    text = Path("/usr/share/bdii/bdii-top-slapd.conf").read_text()
    text = re.sub(r"(?m)^database +relay\n(?:.+\n)+", "", text).replace("o=shadow", "o=grid")
    text = re.sub(r"(?m)^dbnosync", "dbnosync\nmaxsize 34359738368", text)
    text = re.sub(r"(?m)^rootpw .*", "rootpw scratch", text)
    text = text.replace("/run/bdii/db", str(directory)).replace("/var/lib/bdii/db", str(directory))
    modules = "".join(f"{line}\n" for line in extra if line.startswith("moduleload"))
    settings = "".join(f"{line}\n" for line in extra if not line.startswith("moduleload"))
    header, grid, glue, stats = re.split(r"(?m)^(?=database )", text)
    text = header + modules + grid + settings + glue + settings + stats
    for name in ["grid", "glue", "stats", "archive", "empty", "bin"]:
        (directory / name).mkdir()
    (directory / "slapd.conf").write_text(text)
    return directory / "slapd.conf"


@contextmanager
def start_slapd(directory: Path, grid: Path | None, *extra: str) -> Iterator[tuple[int, int]]:
    """Yield (port, pid) of a slapd, bulk-loaded from the grid if there is one.

    Extra lines of configuration, such as "moduleload sssvlv" and "overlay sssvlv", apply to o=grid and o=glue.
    """
    config_path = write_slapd_conf(directory, *extra)
    port = find_free_port()
    if grid:
        records = [record for file in sorted(grid.glob("*.ldif")) for record in file.read_text().split("\n\n")]
        for suffix in ["o=grid", "o=glue"]:
            ldif = "".join(f"{record}\n\n" for record in records if record.partition("\n")[0].endswith(suffix))
            result = subprocess.run(
                [find_daemon("slapadd"), "-q", "-f", config_path, "-b", suffix],
                input=ldif,
                text=True,
                stderr=subprocess.PIPE,
            )
            if result.returncode:
                raise SystemExit(result.stderr)
    with run_in_background(
        [find_daemon("slapd"), "-d", "0", "-f", config_path, "-h", f"ldap://127.0.0.1:{port}"]
    ) as process:
        wait_until(lambda: is_listening(port) or process.poll() is not None)
        assert process.poll() is None, f"slapd did not start; try slaptest -f {config_path}"
        yield port, process.pid


def measure_bdii_updates(grid: Path, sites: int, cycles: int) -> None:
    """Print how long bdii-update takes to load the grid, then to apply each later tick."""
    with (
        tempfile.TemporaryDirectory() as directory_name,
        start_slapd(directory := Path(directory_name), None) as (port, pid),
    ):
        for tool in ["ldapadd", "ldapmodify", "ldapdelete", "ldapsearch"]:
            (directory / "bin" / tool).write_text(LDAP_TOOL_WRAPPER)
            (directory / "bin" / tool).chmod(0o755)
        settings = {
            "LOG_FILE": directory / "log",
            "PID_FILE": directory / "pid",
            "LOG_LEVEL": "INFO",
            "PORT": port,
            "HOSTNAME": "127.0.0.1",
            "LDIF_DIR": grid,
            "PROVIDER_DIR": directory / "empty",
            "PLUGIN_DIR": directory / "empty",
            "BREATHE_TIME": 15,
            "READ_TIMEOUT": 300,
            "ARCHIVE_SIZE": 0,
            "DELETE_DELAY": 0,
            "VAR_DIR": directory,
            "RUN_DIR": directory / "run",
        }
        (directory / "bdii.conf").write_text("".join(f"BDII_{name}={value}\n" for name, value in settings.items()))
        environment = os.environ | {
            "SLAPD_CONF": str(directory / "slapd.conf"),
            "PATH": f"{directory}/bin:{os.environ['PATH']}",
        }
        write_grid(grid, sites)
        subprocess.run([find_daemon("bdii-update"), "-c", directory / "bdii.conf", "-d"], env=environment, check=True)
        time.sleep(1)
        updater, server = psutil.Process(int((directory / "pid").read_text())), psutil.Process(pid)
        try:
            previous_cpu_seconds = 0.0
            peak_bytes = 0
            for cycle in range(cycles):
                while (log := (directory / "log").read_text()).count("Sleeping for") <= cycle:
                    peak_bytes = max(peak_bytes, updater.memory_info().rss + server.memory_info().rss)
                    time.sleep(0.2)
                cpu_seconds = sum(updater.cpu_times()[:4]) + sum(server.cpu_times()[:2])
                figures = dict(re.findall(r"(\w+(?:Time|Entries|Adds|Modifies)): (\d+)", log))
                print(
                    f"cycle {cycle}: {figures['UpdateTime']} s,",
                    f"{cpu_seconds - previous_cpu_seconds:.1f} CPU s, peak {peak_bytes >> 20} MiB,",
                    f"{figures['NewEntries']} added ({figures['FailedAdds']} failed),",
                    f"{figures['ModifiedEntries']} modified ({figures['FailedModifies']} failed)",
                    flush=True,
                )
                previous_cpu_seconds = cpu_seconds
                write_grid(grid, sites, tick=cycle + 1)
        finally:
            updater.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=measure_bdii_updates.__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--cycles", type=int, default=3)
    with tempfile.TemporaryDirectory() as grid_directory:
        measure_bdii_updates(Path(grid_directory), **vars(parser.parse_args()))
