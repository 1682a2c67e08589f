"""OpenPBS and PBS Professional. Text is read, because their `-F json` output is often not valid JSON."""

from collections.abc import Iterator
from dataclasses import replace

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import Allocation, Cluster, Node
from infosys.providers.batch.parsing import parse_integer, parse_size_mib
from infosys.providers.batch.settings import Settings
from infosys.providers.batch.systems._pbs_jobs import read_jobs
from infosys.providers.batch.systems._pbs_queues import build_queues, map_counting_queues
from infosys.providers.batch.systems._pbs_records import (
    Record,
    is_node_usable,
    read_node_records,
    read_records,
    read_server,
)

PRODUCT = "pbspro"
LRMS = "pbs"

_AVAILABLE_PREFIX = "resources_available."
# A later prefix overrides an earlier one.
_DEFAULT_PREFIXES = ("default_chunk.", "resources_default.")
# Sites define a resource for the GPU model. These are the usual names.
_GPU_MODEL_RESOURCES = ("gpu_model", "gpu_type", "gputype", "accelerator_model")


def read(commands: Commands, settings: Settings) -> Cluster:
    """Return the cluster that `commands` reach. No key of `settings` is particular to OpenPBS."""
    server = read_server(commands)
    # The parent of a host's vnodes has no CPUs of its own.
    node_records = [
        record
        for record in read_node_records(commands, "-av")
        if parse_integer(record.get("resources_available.ncpus"))
    ]
    nodes = [_build_node(record) for record in node_records]
    queue_records = list(read_records(commands, "qstat", "-Q", "-f", "-w"))
    requests = {record["name"]: _get_default_request(server) | _get_default_request(record) for record in queue_records}
    nodes_by_queue = {
        name: list(_select_nodes(name, request, nodes, node_records)) for name, request in requests.items()
    }
    queues = build_queues(queue_records, server, nodes, nodes_by_queue)
    for queue in queues:
        queue.default_allocation = _build_default_allocation(requests[queue.name])
    jobs = read_jobs(commands, ["qstat", "-f", "-w", "-t"], map_counting_queues(queue_records))
    return Cluster(server.get("pbs_version", ""), queues, nodes, jobs)


def _build_node(record: Record) -> Node:
    slots = parse_integer(record["resources_available.ncpus"]) or 0
    gpu_models = (record.get(_AVAILABLE_PREFIX + resource) for resource in _GPU_MODEL_RESOURCES)
    return Node(
        name=record["name"],
        slots=slots,
        used=parse_integer(record.get("resources_assigned.ncpus")) or 0,
        usable=is_node_usable(record),
        withheld=0 if "free" in record["state"] else slots,
        memory=parse_size_mib(record.get("resources_available.mem")) or 0,
        used_memory=parse_size_mib(record.get("resources_assigned.mem")) or 0,
        gpus=parse_integer(record.get("resources_available.ngpus")) or 0,
        used_gpus=parse_integer(record.get("resources_assigned.ngpus")) or 0,
        gpu_model=next(filter(None, gpu_models), ""),
    )


def _get_default_request(record: Record) -> Record:
    """Return the resources that the server or queue in `record` adds to a job that requests none."""
    return {
        key.removeprefix(prefix): value
        for prefix in _DEFAULT_PREFIXES
        for key, value in record.items()
        if key.startswith(prefix)
    }


def _build_default_allocation(request: Record) -> Allocation:
    return Allocation(
        gpus=parse_integer(request.get("ngpus")) or 0,
        memory_per_job=parse_size_mib(request.get("mem")) or 0,
    )


def _is_exclusive(sharing: str, placement: list[str]) -> bool:
    """Return whether a job with the words `placement` in its `place` is alone on a node with `sharing`."""
    if sharing.startswith("force_excl"):
        return True
    if sharing == "ignore_excl":
        return False
    if "excl" in placement or "exclhost" in placement:
        return True
    return sharing.startswith("default_excl") and "shared" not in placement


def _select_nodes(queue_name: str, request: Record, nodes: list[Node], node_records: list[Record]) -> Iterator[Node]:
    """Yield the `nodes` that are assigned to `queue_name` and have the string and boolean resources in `request`.

    A node that a job with `request` takes exclusively has one free slot if it is idle, and none otherwise.
    """
    placement = request.get("place", "").split(":")
    # A queue to which no node is assigned uses the nodes that are assigned to no queue.
    assigned_queue = queue_name if any(record.get("queue") == queue_name for record in node_records) else None
    required_values = {
        _AVAILABLE_PREFIX + resource: value
        for resource, value in request.items()
        if parse_size_mib(value) is None and any(_AVAILABLE_PREFIX + resource in record for record in node_records)
    }
    for node, record in zip(nodes, node_records, strict=True):
        if record.get("queue") == assigned_queue and all(
            # An unset boolean is False. A string array matches if it has the value.
            value in map(str.strip, record.get(key, "False").split(","))
            for key, value in required_values.items()
        ):
            is_exclusive = _is_exclusive(record.get("sharing", ""), placement)
            yield replace(node, withheld=max(node.withheld, node.slots - 1)) if is_exclusive else node
