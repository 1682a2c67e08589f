"""`infosys provide`: runs a bundled provider from the command line."""

import sys

import click

from infosys.providers.__main__ import main


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("name")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(name: str, arguments: tuple[str, ...]) -> None:
    """Run a bundled provider and print its LDIF.

    NAME is cpu, mem, fs, net, os, platform, merged, mds, batch or storage, or the name of a Globus provider such as
    grid-info-mem-linux. Put --help after NAME to see its options.

    \b
    Examples:
      infosys provide mem
      infosys provide fs -scratch /scratch
      infosys provide batch --system slurm
      infosys provide storage --srr /var/lib/storage/srr.json
    """
    exit_status = main([name, *arguments])
    sys.stdout.flush()
    sys.exit(exit_status)
