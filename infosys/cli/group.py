"""The `infosys` command itself, which finds its subcommands by name."""

from importlib import import_module

import click

COMMANDS = (
    "serve",
    "check",
    "status",
    "search",
    "watch",
    "sql",
    "queues",
    "match",
    "validate",
    "provide",
    "register",
    "invite",
    "demo",
)


class LazyGroup(click.Group):
    """Imports the module of a subcommand only when that subcommand is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"infosys.cli.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group("infosys", cls=LazyGroup)
@click.version_option(package_name="infosys", message="%(prog)s %(version)s")
def command_group() -> None:
    """A grid information service: GRIS, GIIS and BDII in one program.

    \b
    Examples:
      infosys serve                                   publish this host
      infosys serve --bdii-conf /etc/bdii/bdii.conf   replace a BDII
      infosys demo                                    serve a synthetic grid for trying the commands
    """
