"""Reads node types from GLUE 2 execution environments and GLUE 1.3 subclusters, and pairs the two."""

from collections.abc import Sequence

from msgspec import structs

from infosys.directory.entry import Entry
from infosys.glue.compute.model import GPU, UNKNOWN_NODES, Cluster, NodeGroup
from infosys.glue.queue_record import Accelerator, NodeType
from infosys.glue.values import get_count, get_other_info, get_text, parse_count

# Kinds of accelerator in one node type. Real nodes have one or two.
MAX_ACCELERATORS = 16
_ENVIRONMENT = "GLUE2ExecutionEnvironment"
_ACCELERATOR = "GLUE2AcceleratorEnvironment"


def read_subcluster(subcluster: Entry) -> NodeGroup:
    """Read the node type that the GlueSubCluster `subcluster` describes."""
    cores = get_count(subcluster, "GlueHostArchitectureSMPSize") or None
    total_cores = get_count(subcluster, "GlueSubClusterLogicalCPUs")
    node_type = NodeType(
        id=get_text(subcluster, "GlueSubClusterUniqueID"),
        node_count=total_cores // cores if total_cores and cores else None,
        cores=cores,
        memory_mb=get_count(subcluster, "GlueHostMainMemoryRAMSize") or None,
        os_name=subcluster.get_first_value("GlueHostOperatingSystemName"),
        os_version=subcluster.get_first_value("GlueHostOperatingSystemRelease"),
        platform=subcluster.get_first_value("GlueHostArchitecturePlatformType"),
    )
    return NodeGroup(node_type, subcluster=subcluster)


def build_cluster(declared_site: str, subclusters: list[NodeGroup]) -> Cluster:
    """Build the cluster that consists of `subclusters`, and whose foreign key names `declared_site`."""
    subclusters = sorted(subclusters, key=lambda group: group.node_type.id)
    # A node type that is in several clusters needs several subcluster IDs, but can have one name.
    by_name = {get_text(group.subcluster, "GlueSubClusterName"): group for group in subclusters}
    return Cluster(
        declared_site=declared_site,
        node_groups=tuple(subclusters) or UNKNOWN_NODES,
        by_id_or_name=by_name | {group.node_type.id: group for group in subclusters},
        by_size={(group.node_type.cores, group.node_type.memory_mb): group for group in reversed(subclusters)},
    )


def read_environment(environment: Entry, accelerators: Sequence[Entry], benchmarks: Sequence[Entry]) -> NodeGroup:
    """Read the node type that `environment` describes, given its `accelerators` and `benchmarks` entries."""
    other_info = get_other_info(environment)
    smp_size = parse_count(other_info.get("smpsize", ""))
    devices = list(map(_read_accelerator, accelerators[:MAX_ACCELERATORS])) or [_read_other_info(other_info)]
    node_type = NodeType(
        id=get_text(environment, "GLUE2ResourceID"),
        node_count=get_count(environment, f"{_ENVIRONMENT}TotalInstances"),
        cores=smp_size or get_count(environment, f"{_ENVIRONMENT}LogicalCPUs") or None,
        memory_mb=get_count(environment, f"{_ENVIRONMENT}MainMemorySize") or None,
        os_name=environment.get_first_value(f"{_ENVIRONMENT}OSName"),
        os_version=environment.get_first_value(f"{_ENVIRONMENT}OSVersion"),
        platform=environment.get_first_value(f"{_ENVIRONMENT}Platform"),
        accelerators=tuple(device for device in devices if device.count),
    )
    return NodeGroup(node_type, environment=environment, benchmarks=tuple(benchmarks))


def _read_accelerator(entry: Entry) -> Accelerator:
    return Accelerator(
        type=get_text(entry, f"{_ACCELERATOR}Type").upper(),
        count=get_count(entry, f"{_ACCELERATOR}Numbers") or 0,
        vendor=entry.get_first_value(f"{_ACCELERATOR}Vendor"),
        model=entry.get_first_value(f"{_ACCELERATOR}Model"),
        memory_mb=get_count(entry, f"{_ACCELERATOR}Memory"),
    )


def _read_other_info(other_info: dict[str, str]) -> Accelerator:
    """Read `GPUs=N` and `GPUModel=NAME`, the form that passes through a server that knows only GLUE 2.0."""
    return Accelerator(type=GPU, count=parse_count(other_info.get("gpus", "")) or 0, model=other_info.get("gpumodel"))


def pair_node_groups(environments: tuple[NodeGroup, ...], cluster: Cluster) -> tuple[NodeGroup, ...]:
    """Return the node types of a queue that has both a share's `environments` and a `cluster`.

    The environments decide which node types the queue has, because a cluster also lists the nodes of other queues.
    The subclusters decide only if the share has one environment, which gives no size.
    """
    subclusters = cluster.node_groups
    if subclusters is UNKNOWN_NODES:
        return environments
    if len(environments) == 1 and not _has_size(environments[0]):
        return tuple(_merge_groups(environments[0], subcluster, is_exact=True) for subcluster in subclusters)
    paired_groups = []
    for environment in environments:
        node_type = environment.node_type
        subcluster = cluster.by_id_or_name.get(node_type.id)
        if not subcluster and len(environments) == len(subclusters) == 1:
            subcluster = subclusters[0]
        closest = subcluster or cluster.by_size.get((node_type.cores, node_type.memory_mb)) or subclusters[0]
        paired_groups.append(_merge_groups(environment, closest, is_exact=subcluster is not None))
    return tuple(paired_groups)


def _has_size(group: NodeGroup) -> bool:
    return bool(group.node_type.cores or group.node_type.memory_mb)


def _merge_groups(environment: NodeGroup, subcluster: NodeGroup, *, is_exact: bool) -> NodeGroup:
    published = {name: value for name, value in structs.asdict(environment.node_type).items() if value}
    if is_exact and not _has_size(environment):
        published["id"] = subcluster.node_type.id
    return structs.replace(
        environment,
        node_type=structs.replace(subcluster.node_type, **published),
        subcluster=subcluster.subcluster,
        subcluster_is_exact=is_exact,
    )
