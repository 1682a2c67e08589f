"""`infosys watch`: prints the result of a search, and then each change to it."""

import sys
from collections.abc import Iterable
from functools import partial

import click

from infosys.cli import EXIT_INTERRUPTED
from infosys.cli.grid_info import report_search_error
from infosys.cli.output.json_text import format_json
from infosys.cli.output.search import escape_bytes, format_attribute_lines
from infosys.cli.search_identity import choose_bind
from infosys.cli.search_options import parse_search_options
from infosys.client.ldap import ServerUnreachableError, connect, decode_text
from infosys.client.watch import EntryChange, SearchWatcher
from infosys.errors import UserError
from infosys.ldap.ldif import format_line
from infosys.ldap.result import LdapError

PROGRAM_NAME = "infosys watch"


@click.command("watch", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help", "-help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[FILTER] [ATTRIBUTE]...")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object on each line, not LDIF change records.")
@click.option("--changes-only", is_flag=True, help="Do not print the entries that match at the start.")
@click.option(
    "--interval",
    type=click.IntRange(1, 86400),
    default=60,
    metavar="SECONDS",
    help="How often to poll a server that cannot push changes. Default: 60.",
)
def command(arguments: tuple[str, ...], as_json: bool, changes_only: bool, interval: int) -> None:
    """Print the entries that match, then each change to them as it happens.

    The server, base, scope and identity are given as for `infosys search`: -H URL, -h, -p, -b, -s, -Z and so on.

    \b
    Examples:
      infosys watch objectClass=MdsMemoryRamTotal Mds-Memory-Ram-Total-freeMB
      infosys watch -H ldap://bdii.example.org:2170/o=grid --json 'GlueCEStateFreeJobSlots>=10'
    """
    options = parse_search_options(PROGRAM_NAME, list(arguments))
    if options.output_format or options.size_limit or options.time_limit:
        raise UserError("--table, -z and -l apply to `infosys search` only")
    request = options.build_request()
    bind = choose_bind(PROGRAM_NAME, options)
    watcher = SearchWatcher(
        partial(
            connect, options.server_url, start_tls=bind.start_tls, timeout=options.timeout or None, bind=bind.request
        ),
        request,
        poll_seconds=interval,
        report_state=lambda message: print(f"{PROGRAM_NAME}: {message}", file=sys.stderr),
    )
    format_change = _format_json_change if as_json else partial(_format_ldif_change, line_width=options.line_width)
    try:
        batches = watcher.generate_changes()
        initial_entries = next(batches)
        if not changes_only:
            _write_records(map(format_change, initial_entries))
        if as_json:
            marker = {"change": "loaded", "dn": decode_text(request.base), "entries": len(initial_entries)}
            _write_records([_format_json_line(marker)])
        for changes in batches:
            _write_records(map(format_change, changes))
    except KeyboardInterrupt:  # the normal way to stop, which click would report as "Aborted!"
        sys.exit(EXIT_INTERRUPTED)
    except (ServerUnreachableError, LdapError) as error:
        sys.exit(report_search_error(PROGRAM_NAME, error))


def _write_records(records: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(records)
    sys.stdout.buffer.flush()


def _format_ldif_change(change: EntryChange, line_width: int) -> bytes:
    lines = [
        format_line(b"dn", change.encoded_dn, line_width),
        format_line(b"changetype", change.change_type.encode(), line_width),
    ]
    if change.change_type == "add":
        for name, values in change.compute_differences().items():
            lines.append(format_attribute_lines(name, values or [b""], line_width))
    elif change.change_type == "modify":
        for name, values in change.compute_differences().items():
            lines.append(format_line(b"replace", escape_bytes(name), line_width))
            lines.append(format_attribute_lines(name, values, line_width))
            lines.append(b"-\n")
    return b"".join(lines) + b"\n"


def _format_json_change(change: EntryChange) -> bytes:
    record: dict[str, object] = {"change": change.change_type, "dn": change.dn}
    if change.change_type == "modify":
        record["changed"] = [decode_text(name) for name in change.compute_differences()]
    if change.change_type != "delete":
        record["attributes"] = change.attributes
    return _format_json_line(record)


def _format_json_line(record: object) -> bytes:
    return f"{format_json(record)}\n".encode()
