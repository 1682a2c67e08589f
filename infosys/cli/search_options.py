"""The options of the search commands. They use argparse, which loads faster than click and allows Globus's flags."""

import argparse
import re
from functools import partial
from typing import Any, NoReturn

from infosys.cli.search_defaults import OptionValues, load_defaults, parse_integer, parse_port, read_defaults_file
from infosys.client.ldap import DEFAULT_FILTER, build_search_request
from infosys.errors import UserError
from infosys.ldap.messages import Scope, SearchRequest
from infosys.ldap.url import Url

GRID_INFO_SEARCH = "grid-info-search"
HOST_SEARCH = "grid-info-host-search"
INFOSYS_SEARCH = "infosys search"

_DEFAULT_LINE_WIDTH = 78
# A continuation line holds a space and at least one character.
_MIN_LINE_WIDTH = 2
_SCOPE_NAMES = [scope.name.lower() for scope in Scope]
_EXAMPLES = """examples:
  %(prog)s -x -h giis.example.org -b 'Mds-Vo-name=site,o=grid' '(Mds-Cpu-Total-count>=8)' Mds-Host-hn
  %(prog)s -x -H ldap://bdii.example.org:2170/o=grid --table objectClass=GlueCE GlueCEStateFreeCPUs

The exit status is the LDAP result code, or 255 if the server could not be reached."""


class SearchOptions(argparse.Namespace):
    """The parsed command line of a search, with its defaults applied."""

    host: str
    has_host_option: bool
    port: int
    is_ldaps: bool
    base: str
    scope: str
    operands: list[str]
    filter_text: str
    attributes: list[str]
    timeout: int
    time_limit: int | None
    size_limit: int
    is_simple_bind: bool
    start_tls: bool
    sasl_mechanism: str | None
    bind_dn: str
    password: str
    prompts_for_password: bool
    ldap_version: int
    output_format: str | None
    ldif_level: int
    line_width: int
    types_only: bool
    is_verbose: bool

    @property
    def server_url(self) -> Url:
        return Url(self.host, self.port, self.base, self.is_ldaps)

    def build_request(self, time_limit: int = 0) -> SearchRequest:
        """Return the search that these options describe, with `time_limit` in seconds (0 for none)."""
        request = build_search_request(self.base, self.filter_text, self.attributes, self.scope)
        return request._replace(size_limit=self.size_limit, time_limit=time_limit, types_only=self.types_only)


def parse_search_options(program_name: str, arguments: list[str]) -> SearchOptions:
    """Parse the `arguments` of the command `program_name`.

    Later options override earlier ones, -config included. Options override the defaults of `load_defaults`.
    """
    is_host_search = program_name == HOST_SEARCH
    options = _SearchParser(program_name).parse_intermixed_args(arguments, SearchOptions())
    operands = options.operands
    if is_host_search and not options.has_host_option and operands and not _is_filter(operands[0]):
        options.host = operands.pop(0)
    filter_text = next(filter(_is_filter, operands), None)
    if filter_text:
        operands.remove(filter_text)
    options.filter_text = filter_text or DEFAULT_FILTER
    options.attributes = operands
    for name, value in load_defaults(is_host_search=is_host_search).items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    return options


def _is_filter(operand: str) -> bool:
    return any(character in operand for character in "=(<>")


def _parse_url_option(text: str) -> OptionValues:
    url = Url.parse(text)
    values: OptionValues = {"host": url.host, "port": url.port, "is_ldaps": url.tls, "has_host_option": True}
    if url.base:
        values["base"] = url.base
    return values


def _parse_host_option(text: str) -> OptionValues:
    """Parse HOST or HOST:PORT, as ldapsearch does for -h."""
    values: OptionValues = {"has_host_option": True}
    match = re.fullmatch(r"(?P<host>\[.*\]|[^:]*):(?P<port>\d+)", text)
    if match:
        text = match["host"]
        values["port"] = parse_port(match["port"])
    values["host"] = text.strip("[]")
    return values


def _parse_general_option(text: str) -> OptionValues:
    match text.lower().replace("_", "-").partition("="):
        case "ldif-wrap", _, "no":
            return {"line_width": 0}
        case "ldif-wrap", _, width:
            return {"line_width": parse_integer(width, _MIN_LINE_WIDTH)}
        case "nettimeout", _, seconds:
            return {"timeout": parse_integer(seconds)}
    raise argparse.ArgumentTypeError(f"invalid value {text!r}; expected ldif-wrap=N, ldif-wrap=no or nettimeout=N")


class _StoreSeveralAction(argparse.Action):
    """The action of an option whose `type` returns several option values."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        vars(namespace).update(values)


class _PrintVersionAction(argparse.Action):
    """Unlike argparse's own action, this reads the package metadata only when the option is given."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"{parser.prog} (infosys) {version('infosys')}")
        parser.exit()


class _SearchParser(argparse.ArgumentParser):
    def __init__(self, program_name: str) -> None:
        is_host_search = program_name == HOST_SEARCH
        host_operand = "[HOST] " if is_host_search else ""
        super().__init__(
            program_name,
            usage=f"%(prog)s [OPTION...] {host_operand}[FILTER] [ATTRIBUTE...]",
            description="Search a GRIS, a GIIS, a BDII or any other LDAP server.",
            epilog=_EXAMPLES,
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=34, width=110),
            add_help=False,
            allow_abbrev=False,
        )
        self.set_defaults(host=None, has_host_option=False, is_ldaps=False, line_width=_DEFAULT_LINE_WIDTH)
        self.add_argument("operands", nargs="*", help=argparse.SUPPRESS)
        self._add_server_options(is_host_search)
        self._add_limit_options()
        self._add_identity_options()
        self._add_output_options()
        # Scripts pass these options of ldapsearch. They have no effect here.
        self.add_argument("-d", "-O", "-a", help=argparse.SUPPRESS)
        self.add_argument("-Q", action="store_true", help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see -help)")

    def _add_server_options(self, is_host_search: bool) -> None:
        add_option = self.add_argument_group("server and base").add_argument
        add_compound_option = partial(add_option, action=_StoreSeveralAction)
        add_compound_option(
            "-h", "-mdshost", type=_parse_host_option, metavar="HOST", help="GRID_INFO_HOST, or localhost"
        )
        add_option("-p", "-mdsport", dest="port", type=parse_port, metavar="N", help="GRID_INFO_PORT, or 2135")
        add_option("-b", "-mdsbasedn", dest="base", metavar="DN", help="GRID_INFO_BASEDN, or Mds-Vo-name=local, o=Grid")
        add_compound_option("-H", "--url", type=_parse_url_option, metavar="URL", help="ldap[s]://HOST:PORT/BASE")
        add_option("-s", dest="scope", type=str.lower, choices=_SCOPE_NAMES, default="sub", help="the scope (sub)")
        add_compound_option(
            "-config",
            type=partial(read_defaults_file, is_host_search=is_host_search),
            metavar="FILE",
            help="read the host, port, base and timeout from this grid-info.conf",
        )

    def _add_limit_options(self) -> None:
        add_limit = partial(self.add_argument_group("limits (0 is no limit)").add_argument, type=parse_integer)
        add_limit("-T", "-mdstimeout", dest="timeout", metavar="S", help="GRID_INFO_TIMEOUT, or 30 seconds")
        add_limit("-l", dest="time_limit", metavar="S", help="the time limit to send, instead of the value of -T")
        add_limit("-z", dest="size_limit", default=0, metavar="N", help="the maximum number of entries")

    def _add_identity_options(self) -> None:
        add_option = self.add_argument_group("identity").add_argument
        add_option("-x", "-anonymous", dest="is_simple_bind", action="store_true", help="do not use a certificate")
        add_option("-Z", dest="start_tls", action="store_true", help="require StartTLS; -ZZ is the same")
        add_option("-Y", dest="sasl_mechanism", type=str.upper, metavar="EXTERNAL", help="require a certificate")
        add_option("-D", dest="bind_dn", default="", metavar="DN", help="bind with this DN")
        add_option("-w", dest="password", default="", help="bind with this password")
        add_option("-W", dest="prompts_for_password", action="store_true", help="prompt for the password")
        add_option("-P", dest="ldap_version", type=int, choices=(2, 3), default=3, help="the LDAP version (3)")

    def _add_output_options(self) -> None:
        add_option = self.add_argument_group("output").add_argument
        add_format = partial(add_option, dest="output_format", action="store_const")
        add_option(
            "-L", dest="ldif_level", action="count", default=0, help="plain LDIF; -LL no comments; -LLL no version"
        )
        add_format("--json", const="json", help="an array of entries")
        add_format("--table", const="table", help="a column for each ATTRIBUTE")
        add_option("-A", dest="types_only", action="store_true", help="attribute names without values")
        add_option(
            "-o",
            action=_StoreSeveralAction,
            type=_parse_general_option,
            metavar="ldif-wrap=N|no",
            help="the line width of LDIF (78)",
        )
        add_option("-v", dest="is_verbose", action="store_true", help="print the server and the filter on stderr")
        add_option("-help", "--help", action="help", help="show this help")
        add_option("-version", "--version", action=_PrintVersionAction, nargs=0, help="show the version")
