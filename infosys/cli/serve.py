"""`infosys serve`: runs a node."""

import click

from infosys.cli.options import add_node_options
from infosys.config.loader import NodeOptions


@click.command("serve")
@add_node_options
def command(options: NodeOptions) -> None:
    """Run a node: a GRIS, a GIIS, or a BDII of any level.

    With no source option it publishes this host, and a site GIIS that the host registers with. It stays in the
    foreground and logs to stderr. SIGHUP reloads the configuration.

    \b
    Examples:
      infosys serve
      infosys serve --batch slurm --listen 0.0.0.0:2170
      infosys serve -c /etc/infosys/infosys.yaml
      infosys serve --bdii-conf /etc/bdii/bdii.conf
      infosys serve --top-urls top-urls.conf --listen 0.0.0.0:2170
    """
    # Imported here so that `infosys --help` does not load the server.
    from infosys.server.daemon import run_daemon

    run_daemon(options)
