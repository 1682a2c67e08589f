"""Reads Slurm's nodes from `sinfo`."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import Node
from infosys.providers.batch.parsing import count_range_members
from infosys.providers.batch.systems._slurm_control import parse_record, read_record_lines

_COLUMNS = ("NodeList", "PartitionName", "StateLong", "CPUsState", "Memory", "Sockets", "Cores", "Threads")
# The suffixes are: planned, completing, powered off, powering up, degraded, reboot pending and power-down pending.
# A node with any other suffix is not responding, is in maintenance, or is going down. See sinfo(1).
_USABLE_STATE = re.compile(r"(idle|mixed|allocated|completing|planned|degraded|reserved|blocked)[-+~#?@!]?")
# `gpu:2`, `gpu:a100:4(S:0-1)`, `gpu:2(IDX:0,2)` or `gpu:(null):1(IDX:0)`.
_GPU_GRES = re.compile(r"(?:^|,)gpu:(?:\(null\):|([^:,(]+):)?(?:no_consume:)?(\d+)(?=$|[(,])")


class NodeListing(NamedTuple):
    nodes: dict[str, Node]
    nodes_by_partition: dict[str, list[Node]]
    # The names of the idle nodes that sinfo shows in a reservation.
    reserved_names: list[str]


def read_nodes(commands: Commands, *, allocates_memory: bool, has_gpus: bool) -> NodeListing:
    """Return all nodes. Their memory use is read only if `allocates_memory`, and their GPUs only if `has_gpus`."""
    columns = list(_COLUMNS)
    if allocates_memory:
        columns.append("AllocMem")
    if has_gpus:
        columns += ["Gres", "GresUsed"]
    listing = NodeListing({}, defaultdict(list), [])
    has_degraded_nodes = False
    # A column without a width is not truncated.
    for line in commands.lines("sinfo", "-a", "-h", "-N", "-O", ":|,".join(columns) + ":"):
        values = line.split("|")
        name, partition, state = values[:3]
        if name not in listing.nodes:
            listing.nodes[name] = _parse_node(dict(zip(columns, values, strict=True)))
            has_degraded_nodes |= state == "degraded" or state.endswith("?")
            if state.startswith("reserved"):
                listing.reserved_names.append(name)
        listing.nodes_by_partition[partition].append(listing.nodes[name])
    if has_degraded_nodes:
        _withhold_drained_resources(commands, listing.nodes)
    return listing


def _parse_node(row: dict[str, str]) -> Node:
    used_cpus, _, other_cpus, total_cpus = map(int, row["CPUsState"].split("/"))
    gpus = _parse_gpus(row.get("Gres", ""))
    return Node(
        name=row["NodeList"],
        slots=total_cpus,
        used=used_cpus,
        usable=bool(_USABLE_STATE.fullmatch(row["StateLong"])),
        # A blocked node is kept idle for a job that has its part of the topology exclusively.
        withheld=total_cpus if row["StateLong"].startswith("blocked") else other_cpus,
        sockets=int(row["Sockets"]),
        # A node whose RealMemory is not configured shows 1.
        memory=0 if row["Memory"] == "1" else int(row["Memory"]),
        threads_per_core=_get_threads_per_core(row, total_cpus),
        used_memory=int(row.get("AllocMem", 0)),
        gpus=gpus.total_count,
        used_gpus=_parse_gpus(row.get("GresUsed", "")).total_count,
        gpu_model=gpus.model,
    )


def _get_threads_per_core(row: dict[str, str], total_cpus: int) -> int:
    """A node may be configured with one CPU for each core, whatever its hardware threads."""
    return 1 if total_cpus == int(row["Sockets"]) * int(row["Cores"]) else max(int(row["Threads"]), 1)


class _Gpus(NamedTuple):
    total_count: int
    # Several models on one node are joined with "+".
    model: str


@lru_cache(1024)
def _parse_gpus(gres: str) -> _Gpus:
    matches = _GPU_GRES.findall(gres)
    models = sorted({model for model, _ in matches} - {"", "no_consume"})
    return _Gpus(sum(int(count) for _, count in matches), "+".join(models))


def _withhold_drained_resources(commands: Commands, nodes: dict[str, Node]) -> None:
    """sinfo counts the drained CPUs, memory and GPUs of a degraded node as idle."""
    for record in map(parse_record, read_record_lines(commands, "NodeName", "drainedtres")):
        node = nodes.get(record["NodeName"])
        if node is None:
            continue
        amount = count_range_members(record["Index"]) if "Index" in record else int(record.get("Count", 0))
        if record["TresName"] == "cpu":
            node.withheld += amount
        elif record["TresName"] == "mem":
            node.used_memory += amount
        elif record["TresName"].partition(":")[0] == "gres/gpu":
            node.withheld_gpus += amount
