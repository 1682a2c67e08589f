"""The options that `serve` and `check` share."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from infosys.config.loader import NodeOptions


def _define_path_option(*names: str, metavar: str, help: str, multiple: bool = False) -> Callable[..., Any]:
    # The loader reports an unreadable file, in the same way as one that a configuration names.
    path_type = click.Path(path_type=Path, readable=False)
    return click.option(*names, type=path_type, metavar=metavar, help=help, multiple=multiple)


_OPTIONS = (
    _define_path_option("-c", "--config", metavar="FILE", help="A YAML configuration. Other options override it."),
    _define_path_option("--ldif", metavar="PATH", multiple=True, help="Serve a file, or DIR/*.ldif. Repeatable."),
    click.option("--batch", metavar="SYSTEM", help="Publish the queues of this batch system, such as slurm."),
    _define_path_option("--globus-etc", metavar="DIR", help="Replace the Globus MDS-2 whose files are in DIR."),
    _define_path_option("--bdii-conf", metavar="FILE", help="Replace the BDII that has this bdii.conf."),
    click.option("--site", metavar="NAME", help="Run as the site BDII of this site."),
    _define_path_option("--site-urls", metavar="FILE", multiple=True, help="The resources that the site pulls."),
    _define_path_option("--top-urls", metavar="FILE", multiple=True, help="Run as a top BDII that pulls these sites."),
    click.option("--interval", metavar="SECONDS", help="Time between pulls (120)."),
    click.option("--hold", metavar="SECONDS", help="How long a failed source's data is kept."),
    click.option("--replica-of", metavar="URL", multiple=True, help="Replicate another node."),
    click.option("--listen", metavar="HOST:PORT", multiple=True, help="Serve LDAP here (127.0.0.1:2135). Repeatable."),
    click.option("--http", metavar="HOST:PORT", multiple=True, help="Serve HTTP here. Repeatable."),
    _define_path_option("--state", metavar="DIR", help="Save the last good data and the registrations here."),
    _define_path_option("--schema", metavar="FILE", multiple=True, help="An additional .schema file. Repeatable."),
    click.option("--user", metavar="NAME", help="The account to switch to when started as root."),
    click.option("--log-level", metavar="LEVEL", help="debug, info, warning or error (info)."),
    click.option("--log-format", metavar="FORMAT", help="text or json (text)."),
)


def add_node_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options to `command`, which receives them as one `NodeOptions` in its argument `options`."""

    @functools.wraps(command)
    def call_with_options(**arguments: Any) -> Any:
        options = NodeOptions(**{field.name: arguments.pop(field.name) for field in dataclasses.fields(NodeOptions)})
        return command(options=options, **arguments)

    decorated: Callable[..., Any] = call_with_options
    for add_option in reversed(_OPTIONS):
        decorated = add_option(decorated)
    return decorated
