"""`infosys validate`: checks GLUE data against the EGI profile, and reports as a Nagios plugin."""

import sys
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, NoReturn

import click

from infosys.cli.output.findings import format_findings, get_code_order, print_findings_json
from infosys.cli.output.nagios import PluginCommand, PluginStatus, escape_plugin_text
from infosys.cli.output.progress import show_progress
from infosys.cli.source_options import reduce_garbage_collection
from infosys.client.directory_loader import TIMEOUT_SECONDS, load_directory
from infosys.errors import UserError, describe_error, escape_unprintable
from infosys.glue.validation import Finding, ValidatingLoader, count_entries, validate_strictly, validate_view
from infosys.glue.validation.codes import CODE_TITLES
from infosys.glue.validation.other_info import OTHER_INFO
from infosys.glue.validation.types import OPEN_LISTS


class _AllowedValue(NamedTuple):
    list_name: str
    value: str


def _parse_timestamp(text: str) -> float:
    timestamp = datetime.fromisoformat(text)
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()


def _parse_allowed_value(text: str) -> _AllowedValue:
    name, separator, value = text.partition("=")
    list_names = {list_name.lower(): list_name for list_name in (*OPEN_LISTS, *OTHER_INFO)}
    if not separator or name.lower() not in list_names:
        raise ValueError(f"{text!r} is not LIST=VALUE; the lists are {', '.join(list_names.values())}")
    return _AllowedValue(list_names[name.lower()], value)


def _parse_codes(text: str) -> list[str]:
    codes = text.upper().replace(",", " ").split()
    for code in codes:
        if code not in CODE_TITLES:
            raise ValueError(f"there is no code {code}; --rules lists them")
    return codes


def _list_rules(context: click.Context, option: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        for code in sorted(CODE_TITLES, key=get_code_order):
            print(f"{code}  {CODE_TITLES[code]}")
        context.exit()


@click.command("validate", cls=PluginCommand)
@click.argument("sources", nargs=-1, required=True, metavar="FILE|URL...")
@click.option("--all", "lists_all", is_flag=True, help="List every finding, not only the first three of each code.")
@click.option("--json", "as_json", is_flag=True, help="Print every finding as JSON.")
@click.option("--strict", "is_strict", is_flag=True, help="Give the errors and warnings of EGI's glue-validator.")
@click.option("--ignore", type=_parse_codes, multiple=True, metavar="CODES", help="Omit these codes: W001,I095.")
@click.option(
    "--allow", type=_parse_allowed_value, multiple=True, metavar="LIST=VALUE", help="Extend an open list. Repeatable."
)
@click.option("--now", type=_parse_timestamp, metavar="TIME", help="Check ages as of this time: 2027-01-31T12:00:00Z.")
@click.option("--schema", type=Path, multiple=True, metavar="FILE", help="A .schema file of the site's own.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=TIMEOUT_SECONDS,
    metavar="SECONDS",
    help="How long to wait for a server (300).",
)
@click.option("--rules", is_flag=True, expose_value=False, is_eager=True, callback=_list_rules, help="List the codes.")
def command(
    sources: tuple[str, ...],
    lists_all: bool,
    as_json: bool,
    is_strict: bool,
    ignore: tuple[list[str], ...],
    allow: tuple[_AllowedValue, ...],
    now: float | None,
    schema: tuple[Path, ...],
    timeout: float,
) -> None:
    """Check GLUE 2 and GLUE 1.3 data against the EGI profile.

    Takes LDIF files, directories of them, - for standard input, and LDAP URLs. Exits with 0 if there is at most
    information, 1 for warnings, 2 for errors, and 3 if nothing could be validated.

    \b
    Examples:
      infosys provide batch --system slurm | infosys validate -
      infosys validate ldap://bdii.example.org:2170/GLUE2DomainID=MY-SITE,o=glue
    """
    if is_strict and allow:
        _exit_unknown("--allow cannot be used with --strict, because the lists of glue-validator are fixed", as_json)
    reduce_garbage_collection()
    source_names = ", ".join(sources)
    try:
        loader = ValidatingLoader(schema)
        with show_progress(f"reading {source_names}"):
            view = load_directory(sources, timeout=timeout, loader=loader).view
    except (UserError, OSError) as error:
        _exit_unknown(describe_error(error), as_json)
    allowed_values: dict[str, list[str]] = {}
    for list_name, value in allow:
        allowed_values.setdefault(list_name, []).append(value)
    now = time.time() if now is None else now
    findings = validate_strictly(view, now, loader) if is_strict else validate_view(view, now, loader, allowed_values)
    entry_count = count_entries(view, only_glue2=is_strict)
    if not entry_count:
        cause = f"no {'GLUE 2' if is_strict else 'GLUE'} entries in {source_names}"
        if findings:
            cause += f"; {findings[0].detail}"
        _exit_unknown(cause, as_json)
    ignored_codes = {code for codes in ignore for code in codes}
    findings = [finding for finding in findings if finding.code not in ignored_codes]
    sys.exit(_print_report(findings, entry_count, as_json=as_json, lists_all=lists_all))


def _print_report(findings: list[Finding], entry_count: int, *, as_json: bool, lists_all: bool) -> PluginStatus:
    counts_by_letter = Counter(finding.code[0] for finding in findings)
    counts = {"errors": counts_by_letter["E"], "warnings": counts_by_letter["W"], "info": counts_by_letter["I"]}
    if counts["errors"]:
        status = PluginStatus.CRITICAL
    elif counts["warnings"]:
        status = PluginStatus.WARNING
    else:
        status = PluginStatus.OK
    if as_json:
        print_findings_json({"status": status.name, "entries": entry_count, **counts}, findings)
    else:
        summary = ", ".join(f"{name} {count}" for name, count in counts.items())
        performance_data = ";".join(f"{name}={count}" for name, count in counts.items())
        print(f"{status.name} - {summary} | {performance_data}")
        sys.stdout.writelines(f"{line}\n" for line in format_findings(findings, lists_all=lists_all))
    sys.stdout.flush()
    return status


def _exit_unknown(cause: str, as_json: bool) -> NoReturn:
    if as_json:
        print_findings_json({"status": PluginStatus.UNKNOWN.name, "cause": escape_unprintable(cause)}, [])
    else:
        print(f"{PluginStatus.UNKNOWN.name} - {escape_plugin_text(cause)}")
    sys.exit(PluginStatus.UNKNOWN)
