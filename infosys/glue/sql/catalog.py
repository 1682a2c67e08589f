"""All SQL tables, and their rows in partitions that are loaded and replaced one site at a time."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from infosys.glue.compute import build_queue_model
from infosys.glue.site import Site
from infosys.glue.sql.database import Database, TableDefinitions, find_table_names
from infosys.glue.sql.queue_tables import QUEUE_TABLE_DEFINITIONS, build_queue_rows
from infosys.glue.sql.tables import build_site_rows, get_table_definitions
from infosys.ldap.schema import Schema
from infosys.steps import Steps


class Partition(NamedTuple):
    """The rows of one site in some tables."""

    site_name: str
    cache_key: Hashable  # equal keys imply equal rows
    table_names: frozenset[str]
    build_rows: Callable[[Collection[str]], Steps[Mapping[str, Sequence[Any]]]]  # for a subset of `table_names`


def get_all_definitions(schema: Schema) -> TableDefinitions:
    """Return every table that a query on `schema` can read."""
    return QUEUE_TABLE_DEFINITIONS | get_table_definitions(schema)


def list_partitions(sites: list[Site], table_names: frozenset[str], now: float) -> Steps[list[Partition]]:
    """Return the partitions that make up the tables `table_names` for `sites`, at the time `now`."""
    queue_tables = table_names.intersection(QUEUE_TABLE_DEFINITIONS)
    entity_tables = table_names - queue_tables
    partitions = [Partition(site.name, site.cache_key, entity_tables, partial(build_site_rows, site)) for site in sites]
    if queue_tables:
        for site, site_queues in (yield from build_queue_model(sites)).items():
            # The model omits the queues that the node also publishes itself, so the addresses can change on their own.
            cache_key = (site.cache_key, site_queues.addresses, site_queues.count_passed_boundaries(now))
            build_rows = partial(build_queue_rows, site_queues, now)
            partitions.append(Partition(site.name, cache_key, queue_tables, build_rows))
    return [partition for partition in partitions if partition.table_names]


def load_database(schema: Schema, sites: list[Site], statement: str, now: float) -> Steps[Database]:
    """Return a database with the rows of `sites` at the time `now`, in the tables that `statement` can read."""
    definitions = get_all_definitions(schema)
    database = Database(definitions)
    for partition in (yield from list_partitions(sites, find_table_names(statement, definitions), now)):
        database.replace_site(partition.site_name, (yield from partition.build_rows(partition.table_names)))
    return database
