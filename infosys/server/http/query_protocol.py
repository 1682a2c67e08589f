"""The messages between the node and a query worker. Each is MessagePack, after its length in four bytes.

The node sends commands. The worker answers each with any number of `Output` messages and then one `Completion`.
"""

from enum import Enum, StrEnum
from typing import Any

from msgspec import Struct

from infosys.glue.sql.database import TableDefinitions

# The XML dialects have this one table. Its rows are the XML fragments of services.
SERVICES_TABLE = "Services"


class Dialect(StrEnum):
    """The query languages, by their names in EMI-ES."""

    XPATH = "XPATH 1.0"
    XQUERY = "XQUERY 1.0"
    SQL = "SQL"


class ResultFormat(Enum):
    XML = "xml"  # QueryResourceInfoItem elements
    JSON = "json"  # for SQL only


class QueryLimits(Struct, frozen=True):
    seconds: float
    memory_bytes: int
    result_bytes: int


class CreateTables(Struct, tag=True):
    definitions: TableDefinitions


class ReplaceSite(Struct, tag=True):
    site_name: str
    rows_by_table: dict[str, Any]  # the tables that are not named keep their rows


class RunQuery(Struct, tag=True):
    text: str
    result_format: ResultFormat
    limits: QueryLimits


class CancelQuery(Struct, tag=True):
    call_id: int


Command = CreateTables | ReplaceSite | RunQuery | CancelQuery


class Output(Struct, tag=True):
    call_id: int
    chunk: bytes


class Completion(Struct, tag=True):
    call_id: int
    error: str = ""  # why the query was rejected, for its client
    exit_status: int = 0  # of the query's process, if it ended for an unknown reason
