"""Reads the `NAME=value` lines of files that a shell would source, without running anything."""

import re
from pathlib import Path

from infosys.config.context import LocatedValue, ReadContext
from infosys.errors import UserError

# The longest real value is a path. Without a limit, each line of `A=$A$A` would double the value.
MAX_VALUE_LENGTH = 1 << 16

ASSIGNMENT = re.compile(r"\s*(?:export\s+)?(?P<name>[A-Za-z_]\w*)\s*=(?P<value>.*)")
_REFERENCE = re.compile(r"\$(?:(?P<name>\w+)|\{(?P<braced_name>\w+)(?::?[-=](?P<default>[^{}]*))?\})")
_TOKEN = re.compile(r"""'(?P<literal>[^']*)'|"(?P<quoted>[^"]*)"|(?P<bare>[^#;'"]+)|(?P<unclosed>['"])|[#;].*""")
# Only these variables must be quoted within one line. Others are not used, and may span several lines.
_USED_VARIABLE = re.compile(r"(?i)(BDII|SLAPD)_|SITE_(NAME|BDII_HOST)$|GRID_INFO_(HOST|PORT|BASEDN|TIMEOUT)$")
_BDII_VARIABLE = re.compile(r"^\s*((?:BDII|SLAPD)_\w+)|[\s;]((?:BDII|SLAPD)_\w+)=")

type Variables = dict[str, LocatedValue]


def read_variables(path: Path, variables: Variables, context: ReadContext) -> None:
    """Add the assignments in the file `path` to `variables`, under upper-case names."""
    for line_number, line in enumerate(context.read_text(path).splitlines(), 1):
        location = f"{path}:{line_number}"
        apply_assignment(line, location, variables)
        # Skipping a malformed line that sets SLAPD_HOST would open the port on every interface.
        assignment = ASSIGNMENT.match(line)
        search_start = assignment.end("name") if assignment else 0
        unparsed = _BDII_VARIABLE.search(line.partition("#")[0], search_start)
        if unparsed:
            raise UserError(f"{location}: expected {unparsed[1] or unparsed[2]}=VALUE, on a line of its own")


def apply_assignment(line: str, location: str, variables: Variables) -> None:
    """Store `line` in `variables` if it is an assignment. As in bdii-update, spaces around `=` are allowed."""
    assignment = ASSIGNMENT.fullmatch(line)
    if not assignment:
        return
    name = assignment["name"]
    fragments = []
    for token in _TOKEN.finditer(assignment["value"]):
        if token["unclosed"] and _USED_VARIABLE.match(name):
            raise UserError(f"{location}: a quotation mark is not closed in the value of {name}")
        fragments.append(token["literal"] or expand_variables(token["quoted"] or token["bare"] or "", variables))
    text = "".join(fragments).strip()
    if len(text) > MAX_VALUE_LENGTH:
        raise UserError(f"{location}: {name} is longer than {MAX_VALUE_LENGTH} characters")
    variables[name.upper()] = LocatedValue(text, f"{location}: {name}")


def expand_variables(text: str, variables: Variables) -> str:
    """Replace each reference in `text` by its value in `variables`, or by its default. Other references are kept."""

    def resolve_reference(reference: re.Match[str]) -> str:
        name = reference["name"] or reference["braced_name"]
        return get_text(variables, name.upper()) or reference["default"] or reference[0]

    return _REFERENCE.sub(resolve_reference, text)


def get_text(variables: Variables, name: str) -> str:
    """Return the text of the variable `name`, which is empty if it is not set."""
    value = variables.get(name)
    return value.text if value else ""
