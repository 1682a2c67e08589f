"""The --url and --ldif options that `match`, `queues` and `sql` share."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

PATH_TYPE = click.Path(path_type=Path, readable=False)
# Loading a grid creates millions of objects and no cycles, so frequent collections would only walk them again.
_GC_THRESHOLD = 1_000_000


def add_source_options(default_url: str | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that adds the parameters `url` and `ldif_paths`. The help text shows `default_url`."""
    default_note = f" ({default_url})" if default_url else ""
    url_help = f"A node's http:// address{default_note}, or ldap:// of any BDII."
    ldif_help = "An LDIF file, or a directory of them. Repeatable."
    add_url = click.option("--url", metavar="URL", help=url_help)
    add_ldif = click.option("--ldif", "ldif_paths", type=PATH_TYPE, multiple=True, help=ldif_help)
    return lambda command: add_url(add_ldif(command))


def reduce_garbage_collection() -> None:
    """Make the cyclic collector run rarely, for a command that loads a whole grid."""
    gc.set_threshold(_GC_THRESHOLD)
