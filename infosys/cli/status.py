"""`infosys status`: reports the state of a running node's sources, as a Nagios plugin."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import click
import msgspec

from infosys.cli.output.json_text import format_json
from infosys.cli.output.nagios import PluginCommand, PluginStatus, escape_plugin_text
from infosys.cli.output.table import format_table
from infosys.cli.source_options import PATH_TYPE
from infosys.client.ldap import ServerUnreachableError
from infosys.client.node_status import NodeReport, SourceReport, fetch_node_report
from infosys.errors import UserError, describe_error, escape_unprintable
from infosys.ldap.matching_rules import parse_generalized_time
from infosys.ldap.url import Url
from infosys.paths import is_file

DEFAULT_URL = "ldap://127.0.0.1:2135"
_MAX_PID_DIGITS = 9
# The kernel's start time of a process is imprecise by a few seconds.
_START_TIME_TOLERANCE_SECONDS = 5
# The end of a provider's stderr usually holds the cause.
_MAX_DETAIL_CHARACTERS = 200
# These keep working when every source of grid data has failed.
_AUXILIARY_SOURCE_TYPES = ("built-in", "list")

type ProcessState = Literal["running", "stopped", "crashed", "not answering"]


class StatusReport(msgspec.Struct):
    """The output of --json."""

    status: str
    summary: str
    process: ProcessState | None = None  # None if no request could be sent
    entries: int | None = None
    sources: list[SourceReport] = []
    state_error: str = ""


@click.command("status", cls=PluginCommand)
@click.option("--url", metavar="URL", help=f"The node's LDAP address ({DEFAULT_URL}).")
@click.option("-c", "--config", type=PATH_TYPE, help="Read the address and the pid file from this YAML configuration.")
@click.option("--bdii-conf", type=PATH_TYPE, help="Read them from this bdii.conf.")
@click.option("--pid-file", type=PATH_TYPE, help="Distinguishes a stopped node from a crashed one.")
@click.option("-Z", "start_tls", is_flag=True, help="Use StartTLS, and your grid credential if you have one.")
@click.option("--warning", type=click.IntRange(1), default=1, metavar="N", help="Warn if N sources have errors (1).")
@click.option("--critical", type=click.IntRange(1), metavar="N", help="Be critical if N sources are failing (all).")
@click.option("--timeout", type=click.IntRange(1, 3600), default=10, metavar="SECONDS", help="For the response (10).")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    url: str | None,
    config: Path | None,
    bdii_conf: Path | None,
    pid_file: Path | None,
    start_tls: bool,
    warning: int,
    critical: int | None,
    timeout: int,
    as_json: bool,
) -> None:
    """Show the state of a running node's sources, the worst first.

    Exits as a Nagios plugin does: 0 if there is no error; 1 if a source is failing or stale, some data was skipped, or
    the state directory cannot be written; 2 if all sources are failing or the node does not respond; 3 if unknown.

    \b
    Examples:
      infosys status
      infosys status --bdii-conf /etc/bdii/bdii.conf
      infosys status --url ldap://top.example.org:2170 --warning 20 --critical 100
    """
    try:
        if config or bdii_conf:
            configured_url, configured_pid_file = _read_url_and_pid_file(config, bdii_conf)
            url = url or configured_url
            pid_file = pid_file or configured_pid_file
        try:
            node = fetch_node_report(Url.parse(url or DEFAULT_URL), start_tls=start_tls, timeout=timeout)
            report = _build_status(node, warning, critical)
        except ServerUnreachableError as error:
            report = _build_unreachable_status(error, pid_file)
    except (UserError, OSError) as error:
        report = StatusReport(PluginStatus.UNKNOWN.name, escape_unprintable(describe_error(error)))
    print(format_json(report) if as_json else "\n".join(_format_status(report)))
    sys.stdout.flush()
    sys.exit(PluginStatus[report.status])


def _read_url_and_pid_file(config: Path | None, bdii_conf: Path | None) -> tuple[str, Path | None]:
    from infosys.config.loader import NodeOptions, load_configuration

    settings = load_configuration(NodeOptions(config=config, bdii_conf=bdii_conf)).settings
    addresses = settings.listen or settings.ldaps
    if not addresses:
        raise UserError("the configuration has no LDAP address; set 'listen' or 'ldaps', or give --url")
    url = Url(addresses[0].reachable_host, addresses[0].port, tls=not settings.listen)
    return str(url), settings.pid_file


def _build_status(node: NodeReport, warning_threshold: int, critical_threshold: int | None) -> StatusReport:
    sources = sorted(node.sources, key=_get_severity_order)
    failing_count = _count_failing_sources(sources)
    invalid_count = len([source for source in sources if source.data_errors and not source.error])
    if _is_critical(sources, critical_threshold):
        status = PluginStatus.CRITICAL
    elif node.state_error or failing_count + invalid_count >= warning_threshold:
        status = PluginStatus.WARNING
    else:
        status = PluginStatus.OK
    summary = f"{node.entry_count} entries from {len(sources)} sources; "
    summary += f"{failing_count} failing, {invalid_count} with invalid data"
    idle_count = len([source for source in sources if source.state == "idle"])
    if idle_count:
        summary += f", {idle_count} idle"
    if node.state_error:
        summary += f"; state is not saved: {node.state_error}"
    return StatusReport(
        status.name, summary, process="running", entries=node.entry_count, sources=sources, state_error=node.state_error
    )


def _get_severity_order(source: SourceReport) -> tuple[bool, bool, bool, str]:
    return source.state != "failed", not source.error, not source.data_errors, source.source.lower()


def _count_failing_sources(sources: list[SourceReport]) -> int:
    return len([source for source in sources if source.error])


def _is_critical(sources: list[SourceReport], critical_threshold: int | None) -> bool:
    if critical_threshold:
        return _count_failing_sources(sources) >= critical_threshold
    data_sources = [source for source in sources if source.kind not in _AUXILIARY_SOURCE_TYPES]
    # A stale source responds: the failure is further down, and may concern one resource of a whole grid.
    return bool(data_sources) and all(source.error and source.state != "stale" for source in data_sources)


def _build_unreachable_status(error: ServerUnreachableError, pid_file: Path | None) -> StatusReport:
    process_state, evidence = _get_process_state(pid_file)
    summary = f"{process_state}: {error}"
    if evidence:
        summary += f"; {evidence}"
    return StatusReport(PluginStatus.CRITICAL.name, summary, process=process_state)


def _get_process_state(pid_file: Path | None) -> tuple[ProcessState, str]:
    """Return the state and its evidence. A node that stops empties or removes `pid_file`; one that crashes cannot."""
    import psutil

    if pid_file is None:
        return "not answering", ""
    pid_text = pid_file.read_text(errors="replace").strip() if is_file(pid_file) else ""
    if not pid_text:
        return "stopped", ""
    if not pid_text.isdecimal() or len(pid_text) > _MAX_PID_DIGITS:
        raise UserError(f"{pid_file} does not hold a process ID")
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid_text))
        # A process that started after the file was written has only reused the ID.
        is_same_process = process.create_time() < pid_file.stat().st_mtime + _START_TIME_TOLERANCE_SECONDS
        if is_same_process and process.status() != psutil.STATUS_ZOMBIE:
            return "not answering", f"process {pid_text} exists, so it is starting or hung"
    return "crashed", f"{pid_file} names process {pid_text}, which no longer exists"


def _format_status(report: StatusReport) -> Iterator[str]:
    first_line = f"{report.status}: {escape_plugin_text(report.summary)}"
    if report.entries is not None:
        failing_count = _count_failing_sources(report.sources)
        first_line += f" | entries={report.entries} sources={len(report.sources)} failing={failing_count}"
    yield first_line
    rows = [
        (
            source.entries,
            _format_quantity(source.age_seconds, "s"),
            _format_quantity(source.duration_ms, "ms"),
            source.state,
            source.source,
            _describe_errors(source),
        )
        for source in report.sources
    ]
    lines = format_table(("ENTRIES", "AGE", "DURATION", "STATE", "SOURCE", "ERROR"), rows, right_aligned_count=3)
    yield from map(escape_plugin_text, lines)


def _format_quantity(value: int | None, unit: str) -> str:
    return "-" if value is None else f"{value} {unit}"


def _describe_errors(source: SourceReport) -> str:
    if not source.error:
        counts = {"errors": source.data_errors, "warnings": source.data_warnings}
        return ", ".join(f"data {name}: {count}" for name, count in counts.items() if count)
    description = source.error
    if source.detail:
        description += f": {source.detail[-_MAX_DETAIL_CHARACTERS:]}"
    failing_since = parse_generalized_time(source.failing_since.encode())
    if failing_since is not None:
        description += f" (since {datetime.fromtimestamp(failing_since, UTC):%Y-%m-%d %H:%M:%S} UTC)"
    return description
