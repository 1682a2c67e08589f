"""`infosys search`, which passes its arguments to the parser that it shares with the Globus commands."""

import click

from infosys.cli import grid_info
from infosys.cli.search_options import INFOSYS_SEARCH


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Search an LDAP server, and print LDIF, JSON or a table."""
    grid_info.run_search_command(INFOSYS_SEARCH, list(arguments))
