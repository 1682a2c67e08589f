"""`glite-wms-job-list-match`, with the flags and the output of the gLite command."""

import sys
from pathlib import Path
from typing import NoReturn

import click

from infosys.broker import Options, Report
from infosys.broker.report import Answer
from infosys.cli import run_program
from infosys.cli.output.json_text import format_json
from infosys.cli.output.match import format_explanation, format_warnings, get_answers
from infosys.cli.output.progress import show_progress
from infosys.cli.source_options import PATH_TYPE, reduce_garbage_collection
from infosys.cli.wms_configuration import apply_job_defaults, get_default_endpoint, read_wms_configuration
from infosys.client.data_source import DataSource
from infosys.client.match import JobDescription, request_match
from infosys.config.settings import Matchmaking
from infosys.errors import UserError, escape_unprintable

PROGRAM_NAME = "glite-wms-job-list-match"
_SEPARATOR = "=" * 74


@click.command(PROGRAM_NAME)
@click.argument("jdl", type=PATH_TYPE)
@click.option("-e", "--endpoint", metavar="URL", help="An infosys node's http:// address, or ldap:// of any BDII.")
@click.option("--ldif", "ldif_paths", type=PATH_TYPE, multiple=True, help="Match against LDIF files instead.")
@click.option("--rank", "shows_rank", is_flag=True, help="Show each CE's rank.")
@click.option("--vo", metavar="VO")
@click.option("--fqan", metavar="FQAN")
@click.option("--dn", metavar="DN")
@click.option("-o", "--output", type=PATH_TYPE, help="Write the list to this file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--pretty-print", is_flag=True, help="Indent the JSON.")
@click.option("-c", "--config", type=PATH_TYPE, help="A glite_wms.conf, for its endpoint, VO, Requirements and Rank.")
@click.option("--debug", is_flag=True, help="Show on stderr what each clause removed.")
@click.option("--logfile", type=PATH_TYPE, help="Also append what goes to stderr to this file.")
@click.option("-a", "--autm-delegation", is_flag=True, expose_value=False, help="Ignored.")
@click.option("-d", "--delegationid", metavar="ID", expose_value=False, help="Ignored.")
@click.option("--noint", is_flag=True, expose_value=False, help="Ignored.")
@click.version_option(package_name="infosys", message="%(prog)s (infosys) %(version)s")
def command(
    jdl: Path,
    endpoint: str | None,
    ldif_paths: tuple[Path, ...],
    shows_rank: bool,
    vo: str | None,
    fqan: str | None,
    dn: str | None,
    output: Path | None,
    as_json: bool,
    pretty_print: bool,
    config: Path | None,
    debug: bool,
    logfile: Path | None,
) -> None:
    """List the computing elements that can run a job, best first."""
    if as_json and output:
        raise UserError("--json and --output cannot be used together")
    description = JobDescription.from_file(jdl)
    configuration = read_wms_configuration(config) if config else {}
    if configuration:
        description = description.replace_jobs([apply_job_defaults(job, configuration) for job in description.jobs])
    if not endpoint and not ldif_paths:
        endpoint = get_default_endpoint(configuration)
    source = DataSource.from_options(endpoint, ldif_paths)
    reduce_garbage_collection()
    with show_progress(f"matching against {source}"):
        report = request_match(description, Options(vo=vo, fqan=fqan, dn=dn, explain=debug), source, Matchmaking())
    if as_json:
        print(format_json(report, is_indented=pretty_print))
    elif output:
        output.write_text(_format_report(report, shows_rank), "utf-8")
    else:
        sys.stdout.write(_format_report(report, shows_rank))
    sys.stdout.flush()
    diagnostic_text = _format_diagnostics(report)
    sys.stderr.write(diagnostic_text)
    if logfile:
        with logfile.open("a", encoding="utf-8") as log:
            log.write(diagnostic_text)


def _format_report(report: Report, shows_rank: bool) -> str:
    if report.nodes is None:
        return _format_answer(report, shows_rank)
    return "".join(
        f"Node: {escape_unprintable(answer.node or '')}\n{_format_answer(answer, shows_rank)}"
        for answer in report.nodes
    )


def _format_answer(answer: Answer, shows_rank: bool) -> str:
    """Scripts parse this text for CE IDs, so it equals the gLite command's byte for byte."""
    if not answer.matches:
        heading = f"{'=' * 20} {PROGRAM_NAME} failure {'=' * 20}"
        return f"{heading}\nNo Computing Element matching your job requirements has been found!\n{_SEPARATOR}\n\n\n"
    text = f"{_SEPARATOR}\n\n\t\t     COMPUTING ELEMENT IDs LIST \n"
    text += " The following CE(s) matching your job requirements have been found:\n\n\t*CEId*"
    text += f"{' ' * 51}*Rank*\n\n" if shows_rank else "\n"
    for match in answer.matches:
        ce_id = escape_unprintable(match.id)
        text += f" - {ce_id:<64} {int(match.rank)}\n" if shows_rank else f" - {ce_id}\n"
    return f"{text}\n{_SEPARATOR}\n\n\n"


def _format_diagnostics(report: Report) -> str:
    lines: list[str] = []
    for answer in get_answers(report):
        if answer.explanation:
            lines += format_explanation(answer.explanation)
    lines += format_warnings(report)
    return "".join(f"{line}\n" for line in lines)


def _invoke_command() -> int:
    """Run the command so that every error exits with 1, as in gLite. click would exit with 2 for an invalid flag."""
    try:
        return command.main(prog_name=PROGRAM_NAME, standalone_mode=False) or 0
    except click.ClickException as error:
        raise UserError(error.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None


def main() -> NoReturn:
    """Run the `glite-wms-job-list-match` command."""
    run_program(PROGRAM_NAME, _invoke_command)
