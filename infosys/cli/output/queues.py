"""Prints a list of queues as a table, CSV or JSON."""

import sys
from collections.abc import Sequence

from infosys.cli.output.json_text import format_json
from infosys.cli.output.table import print_csv, print_table
from infosys.glue.queue_record import NodeType, QueueRecord

_CLEAR_SCREEN = "\x1b[H\x1b[2J"
_TABLE_HEADINGS = ("SITE", "HOST", "QUEUE", "FREE", "RUNNING", "WAITING", "WALL", "NODES", "STATUS")
# The fields of a record that have a single value.
_CSV_FIELDS = (
    "id",
    "site",
    "host",
    "name",
    "endpoint",
    "interface",
    "batch_system",
    "available",
    "reason",
    "state",
    "health",
    "running_jobs",
    "waiting_jobs",
    "free_slots",
    "estimated_wait_seconds",
    "max_wall_seconds",
    "max_cpu_seconds",
    "max_memory_mb",
    "max_slots_per_job",
    "max_gpus_per_job",
    "max_running_jobs",
    "max_total_jobs",
    "data_age_seconds",
)


def print_queues(queues: Sequence[QueueRecord], output_format: str, *, is_watch: bool) -> None:
    """Print `queues` in `output_format`: table, csv or json.

    With `is_watch`, a table replaces the previous one on a terminal. Otherwise a blank line ends a table or CSV.
    """
    replaces_screen = is_watch and output_format == "table" and sys.stdout.isatty()
    if replaces_screen:
        sys.stdout.write(_CLEAR_SCREEN)
    if output_format == "json":
        print(format_json({"queues": queues}))
    elif output_format == "csv":
        headings = (*_CSV_FIELDS, "downtime_start", "downtime_end", "vos", "node_types")
        print_csv(headings, map(_build_csv_row, queues))
    else:
        print_table(_TABLE_HEADINGS, map(_build_table_row, queues))
    if is_watch and output_format != "json" and not replaces_screen:
        print()
    sys.stdout.flush()


def _build_table_row(queue: QueueRecord) -> tuple[object, ...]:
    status = "available" if queue.available else f"unavailable: {queue.reason}"
    if queue.available and queue.downtime:
        status += f" until {queue.downtime.start:%Y-%m-%d %H:%M %Z}"
    return (
        queue.site,
        queue.host,
        queue.name,
        queue.free_slots,
        queue.running_jobs,
        queue.waiting_jobs,
        _format_wall_time(queue.max_wall_seconds),
        _format_node_types(queue),
        status,
    )


def _build_csv_row(queue: QueueRecord) -> list[object]:
    row = [getattr(queue, field) for field in _CSV_FIELDS]
    downtime_bounds = (queue.downtime.start, queue.downtime.end) if queue.downtime else (None, None)
    row += [bound.isoformat() if bound else None for bound in downtime_bounds]
    return [*row, " ".join(queue.vos), _format_node_types(queue)]


def _format_wall_time(seconds: int | None) -> str:
    """Return H:MM:SS, as batch systems write a limit."""
    if seconds is None:
        return "-"
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _format_node_types(queue: QueueRecord) -> str:
    descriptions = dict.fromkeys(map(_format_node_type, queue.node_types))
    return "; ".join(filter(None, descriptions))


def _format_node_type(node_type: NodeType) -> str:
    parts = []
    if node_type.cores:
        parts.append(f"{node_type.cores} cores")
    if node_type.memory_mb:
        parts.append(f"{node_type.memory_mb} MB")
    for accelerator in node_type.accelerators:
        parts.append(f"{accelerator.count} x {accelerator.model or accelerator.type}")
    return ", ".join(parts)
