"""The storage provider: converts a WLCG Storage Resource Reporting (SRR) document to GLUE 2 and GLUE 1.3."""

import argparse
import sys
import time
from pathlib import Path

from infosys.errors import UserError, describe_error, escape_unprintable
from infosys.hostname import get_fully_qualified_hostname
from infosys.providers import get_degraded_exit_status
from infosys.providers.storage.element import StorageElement, find_host
from infosys.providers.storage.glue1 import build_glue1_entries
from infosys.providers.storage.glue2 import Glue2Builder
from infosys.providers.storage.report import STALE_AFTER_SECONDS, StorageReport, is_stale, parse_report

__all__ = ["StorageReport", "build_ldif", "is_stale", "main", "parse_report"]

GLUE1_BASE = "Mds-Vo-name=resource,o=grid"
GLUE2_BASE = "GLUE2GroupID=resource,o=glue"
# A share takes about 300 bytes.
MAX_REPORT_BYTES = 16 << 20


def build_ldif(
    report: StorageReport,
    *,
    site_name: str,
    default_host: str,
    now: float,
    glue1_base: str = GLUE1_BASE,
    glue2_base: str = GLUE2_BASE,
) -> bytes:
    """Return the entries for `report`, below `glue2_base` and `glue1_base`.

    `default_host` identifies the service if the report names no host, and an empty `site_name` means the host's DNS
    domain. If the report is stale at the time `now`, the states are unknown.
    """
    element = StorageElement.from_report(report, host=find_host(report) or default_host, site_name=site_name, now=now)
    return _format_element(element, [glue1_base], glue2_base, now)


def main(argv: list[str]) -> int:
    """Print the entries for the report that the arguments `argv` name, and return the exit status."""
    options = _parse_arguments(argv)
    report = _read_report(options.srr)
    now = time.time()
    warnings = list(report.warnings)
    if is_stale(report, now):
        warnings.append(f"not updated for over {STALE_AFTER_SECONDS // 3600} hours, so the states are unknown")
    for warning in warnings:
        print(escape_unprintable(f"{options.srr}: {warning}"), file=sys.stderr)
    host = find_host(report) or options.node_host or get_fully_qualified_hostname()
    element = StorageElement.from_report(report, host=host, site_name=options.site or options.node_site, now=now)
    gris_base = f"Mds-Vo-name={options.gris_name},o=grid"
    glue1_bases = {"bdii": [GLUE1_BASE], "gris": [gris_base], "both": [GLUE1_BASE, gris_base]}[options.layout]
    sys.stdout.buffer.write(_format_element(element, glue1_bases, GLUE2_BASE, now))
    return get_degraded_exit_status() if element.is_stale else 0


def _format_element(element: StorageElement, glue1_bases: list[str], glue2_base: str, now: float) -> bytes:
    creation_time = min(element.report.updated_at, now) or now
    entries = list(Glue2Builder(element, creation_time).build_entries(glue2_base))
    for glue1_base in dict.fromkeys(glue1_bases):
        entries += build_glue1_entries(element, glue1_base)
    return b"".join(entry.to_ldif() for entry in entries)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("infosys provide storage", description="Describe a storage element as LDIF.")
    parser.add_argument("--srr", type=Path, required=True, metavar="FILE", help="the storage report, in JSON")
    parser.add_argument("--site", default="", metavar="NAME", help="the site's name (the storage host's DNS domain)")
    layout_help = "put GLUE 1.3 where a site BDII (default) or a GIIS searches"
    parser.add_argument("--layout", choices=("bdii", "gris", "both"), default="bdii", help=layout_help)
    node_options = parser.add_argument_group("set by a node that runs this provider in its GRIS")
    node_options.add_argument("--gris-name", default="local", metavar="NAME", help="the Mds-Vo-name of the GRIS")
    node_options.add_argument("--node-host", metavar="HOST", help="the storage host, if the report names none")
    node_options.add_argument("--node-site", default="", metavar="NAME", help="the default for --site")
    return parser.parse_args(argv)


def _read_report(path: Path) -> StorageReport:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_REPORT_BYTES + 1)
    except OSError as error:
        raise UserError(describe_error(error)) from None
    if len(data) > MAX_REPORT_BYTES:
        raise UserError(f"{path}: the file is larger than {MAX_REPORT_BYTES >> 20} MiB")
    try:
        return parse_report(data)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
