"""Recognises a provider script that does nothing but call glite-info-provider-ldap, the stock pull of a BDII."""

import getopt
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from infosys.config import shell
from infosys.config.context import LocatedValue, ReadContext
from infosys.config.scripts import MAX_SCRIPT_BYTES, read_script_head
from infosys.config.settings import Name, Period
from infosys.hostname import get_fully_qualified_hostname
from infosys.paths import is_file

PULL_PROGRAM = "glite-info-provider-ldap"

# The options that the built-in pull can replace. With -d, the stock program pulls only some attributes.
_SUPPORTED_OPTIONS = "c:g:m:s:t:v:"
_BYTES_PER_SIZE_UNIT = 1_000_000
_TOP_URL_LIST = "/var/cache/glite/top-urls.conf"

_STOCK_SCRIPT_NAME = re.compile(r"glite-info-provider-(?P<level>site|top)(-glue2)?")
_PULL_CALL = re.compile(rf"\s*(?:exec\s+)?\S*{PULL_PROGRAM}[\"']?\s(?P<arguments>.*)")
_SOURCE_COMMAND = re.compile(r"(?:^|[;&]|\bthen)\s*(?:\.|source)\s+(?P<path>[^\s;]+)")
_COMMAND_SEPARATOR = re.compile(r"\s#.*|;|&&|\|\||(?<![^\s;])(?:if|then|elif|else|fi)(?![^\s;])")
_SILENT_COMMAND = re.compile(r"\s*($|(set|export|source|test)\b|(\.|\[\[?|!)\s|\w+=|exit( 0| \$\?)?\s*$)")
# A script with a stock name may also print an error message and exit, provided that it prints no entry.
_ERROR_COMMAND = re.compile(r"\s*((echo|printf|logger)\b(?!.*\bdn:)|exit\b)")
_COMMAND_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_PIPE_OR_REDIRECTION = re.compile(r"[|;]|&&|(?<!2)>")


@dataclass(frozen=True, kw_only=True)
class StockPull:
    """The arguments of one call of the stock program."""

    site_name: str | None  # None at a top
    url_list: Path
    timeout: float | None
    cache_seconds: float | None
    max_bytes: int | None


def parse_pull_script(
    script: Path, site_defaults: shell.Variables, conf_directory: Path, context: ReadContext
) -> StockPull | None:
    """Return the pull that `script` makes, or None if the script must be run.

    `site_defaults` are the variables of glite-info-site-defaults.conf, and `conf_directory` contains bdii.conf.
    """
    head = read_script_head(script)
    if PULL_PROGRAM.encode() not in head or not script.stat().st_mode & 0o111:
        return None
    stock_name = _STOCK_SCRIPT_NAME.fullmatch(script.name)
    scanner = _ScriptScanner(dict(site_defaults), context, allows_error_commands=bool(stock_name))
    for line_number, line in enumerate(head.decode(errors="replace").replace("\\\n", " ").splitlines(), 1):
        scanner.scan_line(line, f"{script}:{line_number}")
    if not scanner.calls:
        return None
    default_options = _get_default_options(stock_name["level"], site_defaults, conf_directory) if stock_name else {}
    pulls = {_parse_call(arguments, script, default_options) for arguments in scanner.calls}
    if len(pulls) == 1 and None not in pulls and not scanner.has_other_commands and len(head) < MAX_SCRIPT_BYTES:
        return pulls.pop()
    context.add_warning(f"{script} does more than the stock pull provider, so it is run unchanged")
    return None


class _ScriptScanner:
    """Follows the assignments of a shell script, and collects the arguments of its calls of the stock program."""

    def __init__(self, variables: shell.Variables, context: ReadContext, *, allows_error_commands: bool) -> None:
        self.calls: list[str] = []
        self.has_other_commands = False
        self._variables = variables
        self._context = context
        self._allows_error_commands = allows_error_commands
        self._condition_depth = 0

    def scan_line(self, line: str, location: str) -> None:
        if line.lstrip().startswith("#"):
            return
        assignment = shell.ASSIGNMENT.fullmatch(line)
        if assignment:
            # A conditional assignment is treated as the fallback for a variable that has no value.
            if not (self._condition_depth and shell.get_text(self._variables, assignment["name"].upper())):
                shell.apply_assignment(line, location, self._variables)
            return
        separators = _COMMAND_SEPARATOR.findall(line)
        self._condition_depth += separators.count("if") - separators.count("fi")
        expanded_line = shell.expand_variables(line, self._variables)
        call = _PULL_CALL.fullmatch(expanded_line)
        if call:
            self.calls.append(call["arguments"])
            return
        source_command = _SOURCE_COMMAND.search(expanded_line)
        if source_command:
            sourced_file = Path(source_command["path"].strip("\"'"))
            if is_file(sourced_file):
                shell.read_variables(sourced_file, self._variables, self._context)
        if not all(map(self._is_allowed_command, _COMMAND_SEPARATOR.split(line))):
            self.has_other_commands = True

    def _is_allowed_command(self, command: str) -> bool:
        return bool(_SILENT_COMMAND.match(command) or (self._allows_error_commands and _ERROR_COMMAND.match(command)))


def _get_default_options(level: str, site_defaults: shell.Variables, conf_directory: Path) -> dict[str, str]:
    """Return the options that the stock script of `level` passes, for use where only a shell could evaluate them."""
    if level == "top":
        return {"-c": _TOP_URL_LIST, "-m": "local"}
    site_name = shell.get_text(site_defaults, "SITE_NAME")
    if not site_name:
        hostname = get_fully_qualified_hostname()
        site_name = hostname.partition(".")[2] or hostname
    return {"-c": str(conf_directory / "gip/site-urls.conf"), "-m": site_name}


def _parse_call(arguments: str, script: Path, default_options: dict[str, str]) -> StockPull | None:
    if _PIPE_OR_REDIRECTION.search(arguments):
        return None
    try:
        words = shlex.split(_COMMAND_SUBSTITUTION.sub("$", arguments), comments=True)
        parsed_options, _ = getopt.gnu_getopt(words, _SUPPORTED_OPTIONS)
    except ValueError, getopt.GetoptError:
        return None
    options = {option: value for option, value in parsed_options if "$" not in value}
    name = options.get("-m") or options.get("-g") or default_options.get("-m")
    url_list = options.get("-c") or default_options.get("-c")
    if not (name and url_list):
        return None
    site_name = None
    if name.lower() not in ("local", "grid"):
        site_name = LocatedValue(name, f"{script}: the site's name").parse_as(Name)
    numbers = {
        option: LocatedValue(options[option], f"{script}: {option}").parse_as(Period)
        for option in ("-t", "-v", "-s")
        if option in options
    }
    return StockPull(
        site_name=site_name,
        url_list=script.parent / url_list,
        timeout=numbers.get("-t"),
        cache_seconds=numbers.get("-v"),
        max_bytes=int(numbers["-s"] * _BYTES_PER_SIZE_UNIT) if "-s" in numbers else None,
    )
