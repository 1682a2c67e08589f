"""The queue list as tables. Unlike the tables of the GLUE 2 classes, they also have the queues of GLUE 1.3."""

from collections.abc import Collection, Iterator
from datetime import datetime
from operator import attrgetter

from infosys.glue.access_rules import Fqan
from infosys.glue.compute import SiteQueues
from infosys.glue.queue_list import list_site_queues
from infosys.glue.queue_record import QueueQuery, QueueRecord
from infosys.glue.sql.database import INTEGER, TEXT, Cell, RowsByTable, TableDefinitions
from infosys.steps import Steps

# By column name: the SQL type, and the field of the record.
_Columns = dict[str, tuple[str, str]]

_STATUS_COLUMNS: _Columns = {
    "Available": (INTEGER, "available"),
    "Reason": (TEXT, "reason"),
    "State": (TEXT, "state"),
    "RunningJobs": (INTEGER, "running_jobs"),
    "WaitingJobs": (INTEGER, "waiting_jobs"),
    "FreeSlots": (INTEGER, "free_slots"),
    "EstimatedWaitSeconds": (INTEGER, "estimated_wait_seconds"),
    "MaxWallSeconds": (INTEGER, "max_wall_seconds"),
    "MaxCPUSeconds": (INTEGER, "max_cpu_seconds"),
    "MaxMemoryMB": (INTEGER, "max_memory_mb"),
    "MaxSlotsPerJob": (INTEGER, "max_slots_per_job"),
    "MaxGPUsPerJob": (INTEGER, "max_gpus_per_job"),
    "MaxRunningJobs": (INTEGER, "max_running_jobs"),
    "MaxTotalJobs": (INTEGER, "max_total_jobs"),
}
_QUEUE_COLUMNS: _Columns = {
    "Host": (TEXT, "host"),
    "Name": (TEXT, "name"),
    "Endpoint": (TEXT, "endpoint"),
    "Interface": (TEXT, "interface"),
    "BatchSystem": (TEXT, "batch_system"),
    "Health": (TEXT, "health"),
    **_STATUS_COLUMNS,
}
_VO_COLUMNS: _Columns = {"VO": (TEXT, "vo"), "FQAN": (TEXT, "fqan"), "Exclusive": (INTEGER, "exclusive")}
_VO_COLUMNS |= _STATUS_COLUMNS
_NODE_TYPE_COLUMNS: _Columns = {
    "NodeTypeID": (TEXT, "id"),
    "NodeCount": (INTEGER, "node_count"),
    "Cores": (INTEGER, "cores"),
    "MemoryMB": (INTEGER, "memory_mb"),
    "OSName": (TEXT, "os_name"),
    "OSVersion": (TEXT, "os_version"),
    "Platform": (TEXT, "platform"),
}
_ACCELERATOR_COLUMNS: _Columns = {
    "Type": (TEXT, "type"),
    "CountPerNode": (INTEGER, "count"),
    "Vendor": (TEXT, "vendor"),
    "Model": (TEXT, "model"),
    "MemoryMB": (INTEGER, "memory_mb"),
}


def _get_types(columns: _Columns) -> dict[str, str]:
    return {name: sql_type for name, (sql_type, _) in columns.items()}


def _build_getter(columns: _Columns) -> attrgetter[tuple[Cell, ...]]:
    return attrgetter(*(field for _, field in columns.values()))


_KEY_TYPES = {"Site": TEXT, "ID": TEXT}
QUEUE_TABLE_DEFINITIONS: TableDefinitions = {
    "Queue": _KEY_TYPES | _get_types(_QUEUE_COLUMNS) | {"Glue": TEXT, "PublishedAt": TEXT},
    "Queue_Accelerator": _KEY_TYPES | {"NodeTypeID": TEXT} | _get_types(_ACCELERATOR_COLUMNS),
    "Queue_Denial": _KEY_TYPES | {"VO": TEXT, "FQAN": TEXT},
    "Queue_Downtime": _KEY_TYPES | {"StartTime": TEXT, "EndTime": TEXT, "Info": TEXT},
    "Queue_NodeType": _KEY_TYPES | _get_types(_NODE_TYPE_COLUMNS),
    "Queue_VO": _KEY_TYPES | _get_types(_VO_COLUMNS),
}
_get_queue_cells = _build_getter(_QUEUE_COLUMNS)
_get_vo_cells = _build_getter(_VO_COLUMNS)
_get_node_type_cells = _build_getter(_NODE_TYPE_COLUMNS)
_get_accelerator_cells = _build_getter(_ACCELERATOR_COLUMNS)


def build_queue_rows(site_queues: SiteQueues, now: float, table_names: Collection[str]) -> Steps[RowsByTable]:
    """Return the rows of `site_queues` in each of the queue tables `table_names`, with the availability at `now`."""
    rows: dict[str, list[tuple[Cell, ...]]] = {table: [] for table in table_names}
    for record in (yield from list_site_queues(site_queues, QueueQuery(), now)):
        for table, cells in _iterate_rows(record):
            if table in rows:
                rows[table].append((record.site, record.id, *cells))
        yield
    return rows


def _iterate_rows(record: QueueRecord) -> Iterator[tuple[str, tuple[Cell, ...]]]:
    """Yield each table name and row of `record`, without the columns Site and ID."""
    yield "Queue", (*_get_queue_cells(record), " ".join(record.glue), _format_time(record.published_at))
    if record.downtime:
        downtime = record.downtime
        yield "Queue_Downtime", (_format_time(downtime.start), _format_time(downtime.end), downtime.info)
    for figures in record.vo_figures:
        yield "Queue_VO", _get_vo_cells(figures)
    for name in record.denied:
        yield "Queue_Denial", (Fqan.from_text(name).vo.lower(), name) if name.startswith("/") else (name, None)
    for node_type in record.node_types:
        yield "Queue_NodeType", _get_node_type_cells(node_type)
        for accelerator in node_type.accelerators:
            yield "Queue_Accelerator", (node_type.id, *_get_accelerator_cells(accelerator))


def _format_time(moment: datetime | None) -> str | None:
    """Format the UTC time `moment` as SQLite's datetime() does, so that the two can be compared as text."""
    return None if moment is None else moment.replace(tzinfo=None).isoformat(" ", "seconds")
