"""The defaults of the search commands, from the environment and grid-info.conf."""

import argparse
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from infosys.errors import UserError

MAX_LDAP_INTEGER = 2**31 - 1
_BUILT_IN_DEFAULTS = {"host": "localhost", "port": 2135, "base": "Mds-Vo-name=local, o=Grid", "timeout": 30}
_SHELL_EXPANSION = re.compile(r"`|\$[\w({]")

type OptionValues = dict[str, object]


def parse_integer(text: str, minimum: int = 0, maximum: int = MAX_LDAP_INTEGER) -> int:
    """Return `text` as an integer from `minimum` to `maximum`, or raise ArgumentTypeError."""
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or not minimum <= int(text) <= maximum:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {minimum} to {maximum}")
    return int(text)


def parse_port(text: str) -> int:
    """Return `text` as a TCP port, or raise ArgumentTypeError."""
    return parse_integer(text, 1, 65535)


class _Variable(NamedTuple):
    name: str
    option: str
    parse_value: Callable[[str], object]
    applies_to_host_search: bool


_VARIABLES = (
    _Variable("GRID_INFO_HOST", "host", str, applies_to_host_search=True),
    _Variable("GRID_INFO_PORT", "port", parse_port, applies_to_host_search=False),
    _Variable("GRID_INFO_BASEDN", "base", str, applies_to_host_search=False),
    _Variable("GRID_INFO_TIMEOUT", "timeout", parse_integer, applies_to_host_search=True),
)


def load_defaults(*, is_host_search: bool) -> OptionValues:
    """Return the built-in defaults, overridden by $GLOBUS_LOCATION/etc/grid-info.conf and then by the environment.

    With `is_host_search`, a configured port and base are ignored.
    """
    defaults = dict(_BUILT_IN_DEFAULTS)
    globus_location = os.environ.get("GLOBUS_LOCATION")
    if globus_location:
        path = os.path.join(globus_location, "etc", "grid-info.conf")
        if os.path.exists(path):
            defaults |= read_defaults_file(path, is_host_search=is_host_search)
    for variable in _select_variables(is_host_search):
        defaults |= _parse_variable(variable, os.environ.get(variable.name, ""), f"the environment: {variable.name}")
    return defaults


def read_defaults_file(path: str, *, is_host_search: bool) -> OptionValues:
    """Return the options that the grid-info.conf at `path` sets. With `is_host_search`, omit the port and base."""
    # Imported here, so that a search without this file does not spend its start-up time on them.
    from pathlib import Path

    from infosys.config import shell
    from infosys.config.context import LocatedValue, ReadContext

    # The file may refer to the environment. Only the values that the file assigns have a location.
    values = {name.upper(): LocatedValue(text, "") for name, text in os.environ.items()}
    shell.read_variables(Path(path), values, ReadContext())
    options: OptionValues = {}
    for variable in _select_variables(is_host_search):
        value = values.get(variable.name)
        if value and value.location:
            options |= _parse_variable(variable, value.text, value.location)
    return options


def _select_variables(is_host_search: bool) -> list[_Variable]:
    return [variable for variable in _VARIABLES if variable.applies_to_host_search or not is_host_search]


def _parse_variable(variable: _Variable, text: str, location: str) -> OptionValues:
    text = text.strip()
    if not text:
        return {}
    if _SHELL_EXPANSION.search(text):
        raise UserError(f"{location}: {text!r} needs a shell, and none is run; write the literal value")
    try:
        return {variable.option: variable.parse_value(text)}
    except argparse.ArgumentTypeError as error:
        raise UserError(f"{location}: {error}") from None
