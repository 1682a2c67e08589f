"""The search commands. Scripts call them in loops, so nothing here imports click or Twisted."""

import sys
from typing import BinaryIO, NoReturn

from infosys.cli import run_program
from infosys.cli.output.search import JsonPrinter, LdifPrinter, SearchPrinter, TablePrinter
from infosys.cli.search_identity import choose_bind
from infosys.cli.search_options import GRID_INFO_SEARCH, HOST_SEARCH, SearchOptions, parse_search_options
from infosys.client.ldap import ServerUnreachableError, TlsUnavailableError, connect, decode_result
from infosys.ldap import messages
from infosys.ldap.client import FINAL_RESPONSE_TAGS
from infosys.ldap.result import LdapError, ResultCode

EXIT_UNREACHABLE = 255
# Time for a server that has reached the time limit to send its partial result.
GRACE_SECONDS = 2
_OUTPUT_BUFFER_BYTES = 1 << 16


def run_grid_info_search() -> NoReturn:
    """Run the `grid-info-search` command."""
    run_search_command(GRID_INFO_SEARCH, sys.argv[1:])


def run_host_search() -> NoReturn:
    """Run the `grid-info-host-search` command."""
    run_search_command(HOST_SEARCH, sys.argv[1:])


def run_search_command(program_name: str, arguments: list[str]) -> NoReturn:
    """Run the search that `arguments` describe as the command `program_name`, and exit with its result code."""

    def run_search() -> int:
        try:
            return _get_exit_status(_print_search(program_name, parse_search_options(program_name, arguments)))
        except (ServerUnreachableError, LdapError) as error:
            return report_search_error(program_name, error)

    run_program(program_name, run_search)


def report_search_error(program_name: str, error: ServerUnreachableError | LdapError) -> int:
    """Print `error` on stderr after `program_name`, and return the exit status for it."""
    message = f"{program_name}: {error}"
    if isinstance(error, TlsUnavailableError):
        message += "; to search it in clear text, give -x and no -Z"
    print(message, file=sys.stderr)
    if isinstance(error, LdapError):
        return _get_exit_status(error.code)
    return EXIT_UNREACHABLE


def _get_exit_status(result_code: int) -> int:
    # An exit status has eight bits, so a larger code could be truncated to 0.
    return result_code if 0 <= result_code < EXIT_UNREACHABLE else ResultCode.OTHER


def _print_search(program_name: str, options: SearchOptions) -> int:
    """Print the responses to the search, and return its result code."""
    if options.output_format == "table" and not options.attributes:
        options.attributes = ["objectClass"]
    time_limit = options.timeout if options.time_limit is None else options.time_limit
    request = options.build_request(time_limit)
    bind = choose_bind(program_name, options)
    if options.is_verbose:
        print(
            f"{program_name}: searching {options.server_url} for {options.filter_text}, scope {options.scope}",
            file=sys.stderr,
        )
    timeout = max(options.timeout, time_limit) + GRACE_SECONDS if options.timeout else None
    with (
        connect(options.server_url, start_tls=bind.start_tls, timeout=timeout, bind=bind.request) as connection,
        open(sys.stdout.fileno(), "wb", _OUTPUT_BUFFER_BYTES, closefd=False) as stream,
    ):
        printer = _create_printer(stream, options)
        for response in connection.send_request(request.encode()):
            if response.tag == messages.SEARCH_ENTRY:
                printer.print_entry(response.content)
            elif response.tag == messages.SEARCH_REFERENCE:
                printer.print_reference(response.content)
            elif response.tag in FINAL_RESPONSE_TAGS:
                result = decode_result(response.content)
                printer.print_result(result, response.message_id)
    return result.code


def _create_printer(stream: BinaryIO, options: SearchOptions) -> SearchPrinter:
    if options.output_format == "json":
        return JsonPrinter(stream)
    if options.output_format == "table":
        return TablePrinter(stream, options.attributes)
    return LdifPrinter(
        stream,
        filter_text=options.filter_text,
        attributes=options.attributes,
        level=options.ldif_level,
        line_width=options.line_width,
    )
