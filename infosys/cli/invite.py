"""`infosys invite`: asks a GRIS to register with a GIIS."""

from typing import Any

import click

from infosys.cli.grrp_sender import SendOptions, add_send_options, parse_server_url, send_message
from infosys.sources.grrp.messages import RegistrationMessage


@click.command("invite")
@click.argument("gris_url")
@click.option("--giis", required=True, metavar="URL", help="The GIIS, site or top on this host, with its suffix.")
@add_send_options
def command(gris_url: str, giis: str, **send_options: Any) -> None:
    """Ask the GRIS at GRIS_URL to register with a GIIS. Run this on the host of that GIIS.

    \b
    Example:
      infosys invite ldap://ce.example.org:2135 --every 600 \\
          --giis ldap://giis.example.org:2135/Mds-Vo-name=site,o=grid
    """
    options = SendOptions(**send_options)
    receiver = parse_server_url(gris_url, default_base="Mds-Vo-name=local,o=grid")
    giis_url = parse_server_url(giis)
    lifetime_seconds = options.get_lifetime_seconds()
    message = RegistrationMessage(
        host=giis_url.host,
        port=giis_url.port,
        suffix=giis_url.base,
        creation_time=None,
        valid_seconds=lifetime_seconds,
        keep_seconds=lifetime_seconds,
    )
    send_message("invite", receiver, message, options)
