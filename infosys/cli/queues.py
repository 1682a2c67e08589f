"""`infosys queues`: lists the queues that a VO can use, once or continuously."""

import sys
from pathlib import Path
from typing import Any

import click

from infosys.cli import EXIT_INTERRUPTED
from infosys.cli.output.progress import show_progress
from infosys.cli.output.queues import print_queues
from infosys.cli.source_options import add_source_options, reduce_garbage_collection
from infosys.client.data_source import DataSource
from infosys.client.http import DEFAULT_NODE_URL
from infosys.client.queues import fetch_queues, generate_queue_lists
from infosys.errors import UserError
from infosys.glue.queue_record import QueueQuery, QueueRecord

_POSITIVE_INTEGER = click.IntRange(1, 10**12)


@click.command("queues")
@add_source_options(DEFAULT_NODE_URL)
@click.option("--vo", metavar="VO", help="Only queues that admit this VO, with its figures.")
@click.option("--fqan", metavar="FQAN", help="Likewise for a group and role, such as /atlas/Role=production.")
@click.option("--dn", metavar="DN", help="The user's certificate subject.")
@click.option("--site", metavar="NAME", help="Only this site.")
@click.option("--cores", type=_POSITIVE_INTEGER, metavar="N", help="Cores that a job needs on one node.")
@click.option("--memory-mb", type=_POSITIVE_INTEGER, metavar="MB", help="Memory that a job needs.")
@click.option("--gpus", type=click.IntRange(0, 10**6), metavar="N", help="GPUs that a job needs on one node.")
@click.option("--wall-seconds", type=_POSITIVE_INTEGER, metavar="S", help="Wall time that a job needs.")
@click.option("--available", "available_only", is_flag=True, help="Omit queues that accept no job now.")
@click.option("--format", "output_format", type=click.Choice(["table", "csv", "json"]), help="Default: table.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--watch", "is_watch", is_flag=True, help="Print the list again each time that it changes.")
@click.option(
    "--interval",
    type=click.IntRange(1, 86400),
    default=60,
    metavar="SECONDS",
    help="How often --watch reads a BDII. Default: 60.",
)
def command(
    url: str | None,
    ldif_paths: tuple[Path, ...],
    available_only: bool,
    output_format: str | None,
    as_json: bool,
    is_watch: bool,
    interval: int,
    **filters: Any,
) -> None:
    """List queues with their availability, load, limits and node types.

    \b
    Examples:
      infosys queues --vo atlas
      infosys queues --vo atlas --gpus 1 --wall-seconds 86400 --url ldap://bdii.example.org:2170
      infosys queues --fqan /cms/Role=pilot --available --json --watch
    """
    source = DataSource.from_options(url, ldif_paths, DEFAULT_NODE_URL)
    if is_watch and "-" in source.inputs:
        raise UserError("--watch cannot read standard input again; give --ldif a file or a directory")
    query = QueueQuery(**filters)
    output_format = "json" if as_json else output_format or "table"

    def print_selected_queues(queues: list[QueueRecord]) -> None:
        selected_queues = [queue for queue in queues if queue.available or not available_only]
        print_queues(selected_queues, output_format, is_watch=is_watch)
        if not selected_queues and output_format == "table":
            _print_warning(f"no queue of {source} satisfies the options")

    reduce_garbage_collection()
    if not is_watch:
        with show_progress(f"reading {source}"):
            queues = fetch_queues(source, query, _print_warning)
        print_selected_queues(queues)
        return
    try:
        for queues in generate_queue_lists(source, query, interval, _print_warning):
            print_selected_queues(queues)
    except KeyboardInterrupt:  # the normal way to stop, which click would report as "Aborted!"
        sys.exit(EXIT_INTERRUPTED)


def _print_warning(message: str) -> None:
    print(f"infosys: {message}", file=sys.stderr)
