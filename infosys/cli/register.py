"""`infosys register`: registers an LDAP server that cannot do so itself."""

from typing import Any, get_args

import click

from infosys.cli.grrp_sender import SendOptions, add_send_options, parse_server_url, send_message
from infosys.client.grrp import get_default_host
from infosys.config.settings import BindMethod, Dn
from infosys.sources.grrp.messages import MAX_TIMEOUT_SECONDS, RegistrationMessage
from infosys.yamlfile import parse_scalar

_COUNT = click.IntRange(0, 10**9 - 1)


@click.command("register")
@click.argument("giis_url")
@click.option("--host", metavar="HOST", help="The host of the server to register (this host).")
@click.option("--port", type=click.IntRange(1, 65535), default=2135, metavar="PORT", help="Its port (2135).")
@click.option(
    "--suffix", default="Mds-Vo-name=local,o=grid", metavar="DN", help="Its suffix (Mds-Vo-name=local,o=grid)."
)
@add_send_options
@click.option("--cachettl", type=_COUNT, default=30, metavar="SECONDS", help="How long a GIIS caches its data (30).")
@click.option(
    "--timeout",
    type=click.IntRange(1, MAX_TIMEOUT_SECONDS),
    default=20,
    metavar="SECONDS",
    help="How long a search at a GIIS waits for it (20).",
)
@click.option("--sizelimit", type=_COUNT, default=0, metavar="COUNT", help="Entries that a GIIS requests (all).")
@click.option(
    "--bindmethod", type=click.Choice(get_args(BindMethod)), default="ANONYM-ONLY", help="How it is to be pulled."
)
@click.option("--regtype", type=click.Choice(["mdsreg2", "mdsreg"]), default="mdsreg2", help="The message format.")
def command(
    giis_url: str,
    host: str | None,
    port: int,
    suffix: str,
    cachettl: int,
    timeout: int,
    sizelimit: int,
    bindmethod: str,
    regtype: str,
    **send_options: Any,
) -> None:
    """Register a server, such as a slapd or a BDII, with the GIIS, site or top at GIIS_URL. Run this on its host.

    \b
    Example:
      infosys register ldap://giis.example.org:2135/Mds-Vo-name=site,o=grid \\
          --port 2170 --suffix Mds-Vo-name=resource,o=grid --every 600
    """
    options = SendOptions(**send_options)
    receiver = parse_server_url(giis_url)
    lifetime_seconds = options.get_lifetime_seconds()
    message = RegistrationMessage(
        host=host or get_default_host(receiver.host),
        port=port,
        suffix=parse_scalar(suffix, Dn, "--suffix"),
        size_limit=sizelimit,
        timeout_seconds=timeout,
        cache_seconds=cachettl,
        bindmethod=bindmethod,
        creation_time=None,
        valid_seconds=lifetime_seconds,
        keep_seconds=lifetime_seconds,
    )
    send_message("register", receiver, message, options, regtype)
