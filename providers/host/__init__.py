"""The providers of the MDS-2 host tree, with the flags of the Globus programs that they replace."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr

from infosys.ldap import ldif
from infosys.providers.glue_entries import build_child_dn
from infosys.providers.host import cpu, filesystems, probes
from infosys.providers.host.tree import HostTreeEntry, ProbeResult, build_host_entry, parse_host_rdn
from infosys.providers.mds_entries import build_lifetime_attributes

# Ten years is enough for "never", and keeps every timestamp within a four-digit year.
MAX_SECONDS = 10 * 366 * 86400
GRIS_SUFFIX = "Mds-Vo-name=local,o=grid"

_PROBES: dict[str, Callable[[argparse.Namespace], ProbeResult]] = {
    "platform": lambda _: probes.probe_platform(),
    "os": lambda _: probes.probe_operating_system(),
    "cpu": lambda _: cpu.probe_processors(),
    "mem": lambda _: probes.probe_memory(),
    "fs": lambda options: filesystems.probe_filesystems(options.scratch),
    "net": lambda _: probes.probe_networks(),
}


def main(provider_name: str, argv: list[str]) -> int:
    """Run the provider `provider_name` with the flags in `argv`, and return its exit status."""
    options = _build_parser(provider_name).parse_args(argv)
    host_dn = " ".join(options.dn) or _get_local_host_dn()
    with ExitStack() as stack:
        if options.log:
            log_file = stack.enter_context(open(options.log, "a"))
            stack.enter_context(redirect_stderr(log_file))
        results = _run_probes(provider_name, host_dn, options)
    if not options.noobjs:
        lifetime = _build_lifetime(options)
        for dn, entry in _select_entries(provider_name, host_dn, results, options):
            attributes = entry.build_attributes() | lifetime
            sys.stdout.write(ldif.format_record(dn, attributes).decode())
    return 0


def _run_probes(provider_name: str, host_dn: str, options: argparse.Namespace) -> list[ProbeResult]:
    if provider_name == "mds":
        return [_describe_service(host_dn, options)]
    if provider_name == "merged":
        return [probe(options) for probe in _PROBES.values()]
    return [_PROBES[provider_name](options)]


def _select_entries(
    provider_name: str, host_dn: str, results: list[ProbeResult], options: argparse.Namespace
) -> list[tuple[str, HostTreeEntry]]:
    """Return the DN and the entry of each part of the tree that the flags in `options` request."""
    includes_host = options.hostobj or provider_name in ("merged", "platform")
    uses_default = not (includes_host or options.devclassobj or options.devobjs)
    entries = []
    if includes_host:
        entries.append((host_dn, build_host_entry(host_dn, results)))
    for result in results:
        if result.entry is None:
            continue
        group_dn = result.entry.build_dn(host_dn)
        if uses_default or options.devclassobj or (options.devobjs and result.entry.is_software):
            entries.append((group_dn, result.entry))
        if uses_default or options.devobjs:
            entries += [(device.build_dn(group_dn), device) for device in result.devices]
    return entries


def _build_lifetime(options: argparse.Namespace) -> dict[str, object]:
    valid_seconds = options.ttl if options.validto_secs is None else options.validto_secs
    keep_seconds = options.ttl if options.keepto_secs is None else options.keepto_secs
    return build_lifetime_attributes(time.time(), valid_seconds, keep_seconds)


def _get_local_host_dn() -> str:
    from infosys.hostname import get_fully_qualified_hostname

    return build_child_dn("Mds-Host-hn", get_fully_qualified_hostname(), GRIS_SUFFIX)


def _describe_service(host_dn: str, options: argparse.Namespace) -> ProbeResult:
    _, hostname = parse_host_rdn(host_dn)
    values = {
        "type": "ldap",
        "protocol": "0.1",
        "hn": hostname,
        "port": options.port,
        "Ldap-timeout": options.timeout,
        "Ldap-suffix": [" ".join(words) for words in options.suffix] or GRIS_SUFFIX,
        "admin-contact": options.contact,
        "admin-comment": options.comment,
    }
    if options.detail:
        values |= {"Executable-PID": os.getppid(), "Path": sys.prefix}
    return probes.build_service_result(values)


def _make_integer_parser(maximum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not (text.isdecimal() and int(text) <= maximum):
            raise argparse.ArgumentTypeError(f"expected an integer between 0 and {maximum}, got {text!r}")
        return int(text)

    return parse_integer


def _build_parser(provider_name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"infosys provide {provider_name}", add_help=False, allow_abbrev=False)
    add_flag = parser.add_argument
    parse_seconds = _make_integer_parser(MAX_SECONDS)
    add_flag("-h", "-help", "--help", action="help", help="show this help")
    # -dn takes several arguments, because the Globus configuration leaves the spaces of a DN unquoted.
    add_flag("-dn", nargs="+", default=[], help="the DN of the host entry (default: this host in the GRIS 'local')")
    add_flag("-hostobj", action="store_true", help="print this provider's attributes of the host entry")
    add_flag("-devclassobj", action="store_true", help="print the entry of the device group")
    add_flag("-devobjs", action="store_true", help="print an entry for each device")
    add_flag("-noobjs", action="store_true", help="probe, but print nothing")
    add_flag("-validto-secs", type=parse_seconds, metavar="N", help="seconds until Mds-validto")
    add_flag("-keepto-secs", type=parse_seconds, metavar="N", help="seconds until Mds-keepto")
    add_flag("-ttl", type=parse_seconds, default=60, metavar="N", help="the default for both (60)")
    add_flag("-scratch", action="append", default=[], metavar="MOUNT", help="report only this file system; repeatable")
    add_flag("-log", metavar="FILE", help="append warnings to this file")
    # The Globus shell scripts passed data to each other with these flags. They are accepted and ignored.
    add_flag("-probe-cache", "-probe-full", help=argparse.SUPPRESS)
    add_flag("-classify", action="store_true", help=argparse.SUPPRESS)
    if provider_name == "mds":
        add_flag("-port", type=_make_integer_parser(65535), default=2135, metavar="N", help="the server's port (2135)")
        add_flag("-suffix", nargs="+", action="append", default=[], metavar="DN", help="a served suffix; repeatable")
        add_flag("-timeout", type=parse_seconds, default=30, metavar="N", help="the client timeout in seconds (30)")
        add_flag("-contact", metavar="TEXT", help="the administrator's contact address")
        add_flag("-comment", action="append", metavar="TEXT", help="a comment by the administrator; repeatable")
        add_flag("-detail", action="store_true", help="publish the server's process ID and installation path")
    return parser
