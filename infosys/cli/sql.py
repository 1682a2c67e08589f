"""`infosys sql`: runs a SELECT on the relational view of a grid."""

import sys
import time
from pathlib import Path

import click
import msgspec

from infosys.cli.output.json_text import format_json
from infosys.cli.output.progress import show_progress
from infosys.cli.output.table import print_csv, print_table
from infosys.cli.source_options import add_source_options, reduce_garbage_collection
from infosys.client.data_source import DataSource
from infosys.client.http import DEFAULT_NODE_URL, send_request
from infosys.glue.sql.database import Cell, Database


class _QueryResult(msgspec.Struct):
    columns: list[str]
    rows: list[list[Cell]]


def _list_tables(context: click.Context, option: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        from infosys.glue.sql.catalog import get_all_definitions
        from infosys.ldap.schema_parser import load_schema

        for name, columns in get_all_definitions(load_schema(())).items():
            print(f"{name}({', '.join(columns)})")
        context.exit()


@click.command("sql")
@click.argument("query")
@add_source_options(DEFAULT_NODE_URL)
@click.option(
    "--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table", help="Default: table."
)
@click.option("--tables", is_flag=True, expose_value=False, callback=_list_tables, help="List the tables and exit.")
def command(query: str, url: str | None, ldif_paths: tuple[Path, ...], output_format: str) -> None:
    """Run a SELECT on the queues and the GLUE 2 data, in SQLite's dialect. A QUERY of - is read from standard input.

    \b
    Examples:
      infosys sql --tables
      infosys sql "SELECT Site, sum(TotalSlots) FROM ComputingManager GROUP BY Site"
      infosys sql --url ldap://bdii.example.org:2170 --format csv "SELECT Site, URL FROM Endpoint"
    """
    source = DataSource.from_options(url, ldif_paths, DEFAULT_NODE_URL)
    statement = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if query == "-" else query
    if source.node_url:
        response = send_request(source.node_url, "/api/sql", body=statement.encode(errors="replace"))
        result = response.decode_json(_QueryResult)
    else:
        result = _run_locally(statement, source)
    if output_format == "json":
        print(format_json(result))
    elif output_format == "csv":
        print_csv(result.columns, result.rows)
    else:
        print_table(result.columns, result.rows)


def _run_locally(statement: str, source: DataSource) -> _QueryResult:
    # These imports would double the start-up time of a request to a node.
    from infosys.client.directory_loader import load_directory
    from infosys.directory.view import finish
    from infosys.glue.site import group_by_site
    from infosys.glue.sql.catalog import get_all_definitions, load_database
    from infosys.ldap.schema_parser import load_schema

    # The empty database reports an error in the statement before the data is loaded.
    Database(get_all_definitions(load_schema(()))).run_select(statement)
    reduce_garbage_collection()
    with show_progress(f"reading {source}"):
        directory = load_directory(source.inputs)
    for warning in directory.get_warnings():
        print(f"infosys: {warning}", file=sys.stderr)
    sites = finish(group_by_site(directory.view))
    database = finish(load_database(directory.view.schema, sites, statement, time.time()))
    columns, rows = database.run_select(statement)
    return _QueryResult(columns, list(rows))
