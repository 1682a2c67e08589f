"""Time the searches that versus.py omits, one at a time, against slapd: first, wide, :dn:, paged, sorted and TLS.

Each runs once with cold indexes, and then again with other values. The times include those of the client, ldapsearch.
"""

import argparse
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.bdii import start_slapd
from tests.bench.make_grid import write_grid
from tests.security.pki import CertificateAuthority
from tests.support.files import write_config
from tests.support.processes import start_node

RUNS_PER_CASE = 6
ALL_VO_VIEWS = ["-b", "o=grid", "(objectClass=GlueVOView)", "GlueCEStateRunningJobs"]


def build_cases(ldif, rng):
    """Return, by the name of each case, a function that generates arguments for ldapsearch from `ldif` and `rng`."""

    def sample_values(attribute, count):
        return rng.sample(sorted(set(re.findall(f"(?m)^{attribute}: (.*)$", ldif))), count)

    def build_lookup(base, attribute):
        (value,) = sample_values(attribute, 1)
        return ["-b", base, f"({attribute}={value})"]

    def build_wide_search():
        terms = "".join(f"(GLUE2ShareID={share_id})" for share_id in sample_values("GLUE2ShareID", 1000))
        return ["-b", "o=glue", f"(|{terms})", "1.1"]

    def build_dn_search():
        terms = "".join(f"(GLUE2DomainID:dn:={site})" for site in sample_values("GLUE2DomainID", 5))
        return ["-b", "o=glue", f"(&(objectClass=GLUE2ComputingShare)(|{terms}))", "1.1"]

    return {
        "an attribute that few entries have": lambda: build_lookup("o=grid", "GlueSiteWeb"),
        "a unique one of 24,000 entries": lambda: build_lookup("o=glue", "GLUE2MappingPolicyShareForeignKey"),
        "one that all entries have": lambda: ["-b", "o=glue", f"(GLUE2EntityValidity={rng.randrange(99)})"],
        "an OR of 1,000 terms": build_wide_search,
        "five :dn: terms": build_dn_search,
        "20,000 entries in pages of 500": lambda: ["-E", "pr=500/noprompt", *ALL_VO_VIEWS],
        "20,000 entries, sorted": lambda: ["-E", "sss=GlueCEStateRunningJobs", *ALL_VO_VIEWS],
        "one entry after StartTLS": lambda: ["-ZZ", *build_lookup("o=grid", "GlueCEUniqueID")],
        "20,000 entries after StartTLS": lambda: ["-ZZ", *ALL_VO_VIEWS],
    }


def time_search(port, arguments, environment):
    """Return the duration in milliseconds, and the number of entries."""
    command = ["ldapsearch", "-xLLL", "-H", f"ldap://127.0.0.1:{port}", *arguments]
    start_time = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    return (time.perf_counter() - start_time) * 1e3, len(re.findall(rb"(?m)^dn:", output))


def measure_case(name, generate_arguments, node_port, slapd_port, environment):
    node_times = []
    slapd_times = []
    for arguments in [generate_arguments() for _ in range(RUNS_PER_CASE)]:
        slapd_time, expected_count = time_search(slapd_port, arguments, environment)
        node_time, entry_count = time_search(node_port, arguments, environment)
        if entry_count != expected_count:
            raise SystemExit(f"{name}: {entry_count} entries, but slapd has {expected_count}")
        slapd_times.append(slapd_time)
        node_times.append(node_time)
    print(
        f"{name:36}{slapd_times[0]:13.0f}{node_times[0]:9.0f}"
        f"{statistics.median(slapd_times[1:]):14.0f}{statistics.median(node_times[1:]):9.0f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        grid = directory / "ldif"
        write_grid(grid, options.sites, options.seed)
        ldif = "".join(path.read_text() for path in grid.glob("*.ldif"))
        ca = CertificateAuthority(directory / "ca")
        host = ca.issue_host()
        tls_settings = {"certificate": host.certificate, "key": host.key, "ca_folder": ca.ca_directory}
        config = write_config(directory / "node.yaml", tls=tls_settings)
        slapd_settings = ["moduleload sssvlv", "overlay sssvlv"]
        slapd_settings += [f"TLSCertificateFile {host.certificate}", f"TLSCertificateKeyFile {host.key}"]
        with (
            start_slapd(directory, grid, *slapd_settings) as (slapd_port, _),
            start_node("-c", config, "--ldif", grid, timeout=600) as node,
        ):
            print(f"{'milliseconds':36}{'first: slapd':>13}{'infosys':>9}{'later: slapd':>14}{'infosys':>9}")
            for name, generate_arguments in build_cases(ldif, random.Random(options.seed)).items():
                measure_case(name, generate_arguments, node.port, slapd_port, ca.get_environment())


if __name__ == "__main__":
    main()
