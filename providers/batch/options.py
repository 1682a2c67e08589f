"""Builds the settings from the command line and the file that it names."""

import argparse
from pathlib import Path
from typing import get_args

from infosys.errors import UserError
from infosys.providers.batch.settings import (
    DEFAULT_TIMEOUT_SECONDS,
    MAX_TIMEOUT_SECONDS,
    InformationModel,
    Layout,
    Settings,
)
from infosys.providers.batch.systems import list_system_names


def load_settings(argv: list[str]) -> Settings:
    """Return the settings that the arguments in `argv` select. An invalid file or value raises `UserError`."""
    options = _build_parser().parse_args(argv)
    settings = _load_file(options)
    settings.system = options.system or settings.system
    if not settings.system:
        choices = ", ".join(list_system_names())
        raise UserError(f"no batch system is set; give --system or 'system:' one of {choices}")
    if options.timeout is not None and not 0 < options.timeout <= MAX_TIMEOUT_SECONDS:
        raise UserError(f"--timeout must be more than 0 and at most {MAX_TIMEOUT_SECONDS}, got {options.timeout:g}")
    settings.publish = options.publish or settings.publish
    settings.layout = options.layout or settings.layout
    settings.timeout_seconds = options.timeout or settings.timeout_seconds
    settings.gris_name = options.gris_name or settings.gris_name
    settings.ldap_port = settings.ldap_port or options.node_port
    return settings


def _load_file(options: argparse.Namespace) -> Settings:
    defaults = Settings(host=options.node_host) if options.node_host else Settings()
    defaults.site = options.node_site or defaults.site
    if not options.config:
        return defaults
    from infosys import yamlfile

    # These are derived again, from the host in the file if it has one.
    defaults.site = options.node_site
    defaults.endpoints = []
    try:
        return yamlfile.load_file(options.config, Settings, section="batch", base=defaults)
    except OSError as error:
        raise UserError(f"{options.config}: {error.strerror}") from None


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("infosys provide batch", description="Describe a batch system's queues as LDIF.")
    add_option = parser.add_argument
    add_option("--system", type=str.lower, choices=list_system_names())
    add_option("-c", "--config", type=Path, metavar="FILE", help="YAML settings, alone or under 'batch:'")
    add_option("--publish", action="append", choices=get_args(InformationModel), help="this model only; repeatable")
    add_option(
        "--layout",
        choices=get_args(Layout),
        help="publish GLUE 1.3 under the base that a site BDII (default) or a GIIS searches, or under both",
    )
    add_option(
        "--timeout", type=float, metavar="SECONDS", help=f"for all commands together ({DEFAULT_TIMEOUT_SECONDS})"
    )
    add_node_option = parser.add_argument_group("set by a node that has a 'batch:' section").add_argument
    add_node_option("--node-host", metavar="HOST", help="the default for 'host'")
    add_node_option("--node-site", metavar="NAME", default="", help="the default for 'site'")
    add_node_option("--node-port", metavar="PORT", type=int, help="the default for 'ldap_port'")
    add_node_option("--gris-name", metavar="NAME", help="the Mds-Vo-name of the GRIS (local)")
    return parser
