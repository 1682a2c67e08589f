"""`infosys check`: runs every source of a configuration once, and reports the diagnostics."""

import dataclasses
import sys

import click
from msgspec.structs import replace

from infosys.cli.options import add_node_options
from infosys.cli.output.progress import show_progress
from infosys.config.context import ReadContext
from infosys.config.loader import NodeOptions, load_configuration
from infosys.config.settings import LogSettings, Settings
from infosys.directory.caller import LOCAL
from infosys.directory.view import View
from infosys.errors import escape_unprintable
from infosys.sources.status import SourceStatus

_VERDICT_WIDTH = 7


@dataclasses.dataclass
class _CheckTotals:
    source_count: int = 0
    entry_count: int = 0
    error_count: int = 0
    warning_count: int = 0
    is_complete: bool = False  # false if a signal interrupted the check

    def __str__(self) -> str:
        return (
            f"{self.source_count} sources, {self.entry_count} entries, "
            f"{self.error_count} errors, {self.warning_count} warnings"
        )


@click.command("check")
@add_node_options
@click.option("--no-validate", is_flag=True, help="Skip the EGI profile's checks on GLUE data.")
def command(options: NodeOptions, no_validate: bool) -> None:
    """Run every source once and report each problem, without serving.

    Takes the options of `serve`, and can run beside it. Exits with 1 if a source failed, data was skipped, or GLUE
    data has errors.

    \b
    Examples:
      infosys check -c /etc/infosys/infosys.yaml
      infosys check --bdii-conf /etc/bdii/bdii.conf
    """
    # Imported here so that `infosys --help` does not load the server.
    from infosys.server.daemon import run_node
    from infosys.server.node import Node

    configuration = load_configuration(options, ReadContext(is_check=True))
    settings = replace(
        configuration.settings,
        state=None,
        log=LogSettings(level="error"),
        pull=replace(configuration.settings.pull, follow=False),
    )
    totals = _CheckTotals(warning_count=len(configuration.warnings))
    for warning in configuration.warnings:
        print(f"warning: {warning}")

    async def check_sources(node: Node) -> None:
        context = node.context
        context.directory.set_access_rules([], Settings().operators)
        with show_progress("running the sources"):
            await context.source_manager.run_all_once()
        view = context.directory.view(LOCAL)
        for status in context.get_source_statuses(view):
            if status.runs:
                _report_source(status, totals)
        if not no_validate:
            _report_findings(view, context.reactor.seconds(), totals)
        print(totals)
        totals.is_complete = True

    run_node(dataclasses.replace(configuration, settings=settings), check_sources, listens=False)
    sys.exit(1 if totals.error_count or not totals.is_complete else 0)


def _report_source(status: SourceStatus, totals: _CheckTotals) -> None:
    totals.source_count += 1
    totals.entry_count += status.entry_count
    totals.error_count += status.data_error_count
    totals.warning_count += status.data_warning_count
    if status.error:
        totals.error_count += 1
        verdict = "FAILED"
    elif status.data_error_count or status.data_warning_count:
        verdict = "faults"
    else:
        verdict = "ok"
    print(f"{verdict:{_VERDICT_WIDTH}}{escape_unprintable(status.name)}: {status.entry_count} entries")
    if verdict != "ok":
        for line in _format_source_details(status):
            print(" " * _VERDICT_WIDTH + escape_unprintable(line))


def _format_source_details(status: SourceStatus) -> list[str]:
    lines = [f"from {status.origin}"]
    if status.error:
        lines.append(f"error: {status.error}")
    lines += [f"  {line}" for line in status.detail.splitlines()]
    for diagnostic in status.diagnostics:
        severity = "error" if diagnostic.is_error else "warning"
        lines.append(f"{severity}: {diagnostic}")
    unlisted_count = status.data_error_count + status.data_warning_count - len(status.diagnostics)
    if unlisted_count:
        lines.append(f"and {unlisted_count} more")
    return lines


def _report_findings(view: View, now: float, totals: _CheckTotals) -> None:
    from infosys.cli.output.findings import format_findings
    from infosys.glue.validation import Severity, validate_view

    findings = [finding for finding in validate_view(view, now) if finding.severity != Severity.INFO]
    for line in format_findings(findings):
        print(line)
    error_count = sum(1 for finding in findings if finding.severity == Severity.ERROR)
    totals.error_count += error_count
    totals.warning_count += len(findings) - error_count
