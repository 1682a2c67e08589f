"""The conventions of a Nagios plugin, which `status` and `validate` follow."""

from enum import IntEnum

import click

from infosys.errors import escape_unprintable


class PluginStatus(IntEnum):
    """The exit status of a plugin. Its name starts the first line of the output."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


class PluginCommand(click.Command):
    """A command whose usage errors exit with UNKNOWN, because Nagios would read click's status 2 as CRITICAL."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(PluginStatus.UNKNOWN)


def escape_plugin_text(text: str) -> str:
    """Escape `text` for a plugin's output, where a vertical bar starts the performance data."""
    return escape_unprintable(text).replace("|", "\N{BROKEN BAR}")
