"""`infosys demo`: serves a synthetic grid, for trying the other commands."""

import click

from infosys.errors import UserError

NOTICE = "This grid is synthetic: no site or job in it is real."
_WELCOME = """\
{notice}
Its load changes every few seconds. One site is failing, and one has an invalid value in its data.

Open {http}/ in a browser, or try these in another terminal:

  infosys status --url {ldap}
  infosys search -H {ldap} -b o=grid '(GlueCEStateFreeJobSlots>=50)' GlueCEStateFreeJobSlots
  infosys sql --url {http} 'SELECT Site, RunningJobs, WaitingJobs FROM ComputingService'
  echo 'Executable = "sim"; Rank = other.GlueCEStateFreeJobSlots;' | infosys match - --vo astro --url {http}
  infosys watch -H {ldap} -b o=grid '(GlueCEName=gpu)' GlueCEStateRunningJobs

Ctrl-C stops it."""


@click.command("demo")
@click.option("--listen", default="127.0.0.1:2135", metavar="HOST:PORT", help="Serve LDAP here (127.0.0.1:2135).")
@click.option("--http", default="127.0.0.1:8135", metavar="HOST:PORT", help="Serve HTTP here (127.0.0.1:8135).")
def command(listen: str, http: str) -> None:
    """Serve a synthetic grid, and print commands to try on it.

    It needs no cluster and no configuration, listens on loopback only, and writes no file.

    \b
    Examples:
      infosys demo
      infosys demo --listen 127.0.0.1:12135 --http 127.0.0.1:18135
    """
    from twisted.internet.defer import Deferred

    from infosys.cli import demo_data
    from infosys.config.loader import Configuration
    from infosys.config.settings import Address, LogSettings, Settings
    from infosys.hostname import is_loopback
    from infosys.server.daemon import run_node
    from infosys.server.node import Node
    from infosys.server.web.rendering import set_banner

    ldap_address = Address.parse(listen)
    http_address = Address.parse(http)
    if not (is_loopback(ldap_address.host) and is_loopback(http_address.host)):
        raise UserError(
            "--listen and --http must be loopback addresses, so that no real client reads the synthetic grid"
        )
    settings = Settings(
        listen=(ldap_address,), http=(http_address,), hostname="top.demo.example", log=LogSettings(level="error")
    )
    set_banner(NOTICE)

    async def serve_demo(node: Node) -> None:
        node.context.source_manager.reconcile_group("demo", demo_data.build_source_specs())
        await node.start()
        print(_WELCOME.format(notice=NOTICE, ldap=f"ldap://{ldap_address}", http=f"http://{http_address}"), flush=True)
        await Deferred()

    run_node(Configuration(settings, (), ()), serve_demo, listens=True)
