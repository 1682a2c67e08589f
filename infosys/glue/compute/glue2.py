"""Joins each GLUE 2 computing share with its endpoints, policies, manager and execution environments."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from infosys.directory.entry import Entry
from infosys.directory.overlays import UNKNOWN_STATE
from infosys.glue.access_rules import RuleSet, parse_rules
from infosys.glue.addresses import get_host
from infosys.glue.compute.model import (
    ALWAYS_AVAILABLE,
    GPU,
    STALE_REASON,
    UNKNOWN,
    UNKNOWN_NODES,
    Availability,
    ComputingEndpoint,
    ComputingService,
    ComputingShare,
    NodeGroup,
)
from infosys.glue.compute.node_types import read_environment
from infosys.glue.entities import Entities
from infosys.glue.queue_record import Downtime
from infosys.glue.site import Site
from infosys.glue.values import get_count, get_other_info, get_text, get_time, parse_count
from infosys.steps import Steps

_SUBMISSION_CAPABILITIES = frozenset({"executionmanagement.jobcreation", "executionmanagement.jobexecution"})
# Of A-REX's interfaces, this is the only one that ARC 7 still serves.
_PREFERRED_INTERFACE = "org.nordugrid.arcrest"
_JOINED_CLASSES = (
    "ComputingShare",
    "Endpoint",
    "Manager",
    "ToStorageService",
    "MappingPolicy",
    "AccessPolicy",
    "ExecutionEnvironment",
    "ApplicationEnvironment",
    "AcceleratorEnvironment",
    "ComputingShareAccelerator",
    "Benchmark",
)


class ShareWithEndpoints(NamedTuple):
    share: ComputingShare
    endpoints: list[ComputingEndpoint]  # those that accept jobs for the share, the preferred one first


def read_shares(site: Site) -> Steps[list[ShareWithEndpoints]]:
    """Read the computing shares of `site`, sorted by the IDs of their services and then by their own."""
    if not site.find_by_class("GLUE2ComputingShare"):
        return []
    return (yield from _ShareReader(site).read_all_shares())


def _sort_by_id(entries: Iterable[Entry], id_attribute: str) -> list[Entry]:
    return sorted(entries, key=lambda entry: get_text(entry, id_attribute))


def _get_preference(endpoint: ComputingEndpoint) -> tuple[bool, bool, bool, str]:
    is_unavailable = endpoint.availability.reason is not None
    return is_unavailable, endpoint.health != "ok", endpoint.interface != _PREFERRED_INTERFACE, endpoint.id


class _EndpointIndex:
    """The endpoints of one service."""

    def __init__(self, endpoints: list[ComputingEndpoint]) -> None:
        self._by_id = {endpoint.id: endpoint for endpoint in endpoints}
        self._accepting = sorted(_select_accepting_jobs(endpoints), key=_get_preference)
        self._accepting_ids = {endpoint.id for endpoint in self._accepting}
        self._by_host: dict[str, list[ComputingEndpoint]] = defaultdict(list)
        for endpoint in self._accepting:
            self._by_host[endpoint.host].append(endpoint)

    def resolve_ids(self, endpoint_ids: list[str]) -> list[ComputingEndpoint]:
        """Return the endpoints that accept jobs for a share whose foreign keys are `endpoint_ids`."""
        named = [self._by_id[endpoint_id] for endpoint_id in dict.fromkeys(endpoint_ids) if endpoint_id in self._by_id]
        accepting = [endpoint for endpoint in named if endpoint.id in self._accepting_ids]
        if accepting and len(named) == len(set(endpoint_ids)):
            return sorted(accepting, key=_get_preference)
        # A-REX's shares name an endpoint that does not exist, and omit those that accept their jobs.
        hosts = sorted({endpoint.host for endpoint in named})
        if len(hosts) == 1:
            return self._by_host.get(hosts[0], [])
        return sorted(accepting, key=_get_preference) if hosts else self._accepting


def _select_accepting_jobs(endpoints: list[ComputingEndpoint]) -> list[ComputingEndpoint]:
    accepting = []
    managing = []
    for endpoint in endpoints:
        capabilities = [text.lower() for text in endpoint.entry.get("GLUE2EndpointCapability")]
        if not capabilities or not _SUBMISSION_CAPABILITIES.isdisjoint(capabilities):
            accepting.append(endpoint)
        elif any(capability.startswith("executionmanagement.") for capability in capabilities):
            managing.append(endpoint)
    return accepting or managing


def _read_availability(endpoint: Entry) -> Availability:
    health = get_text(endpoint, "GLUE2EndpointHealthState")
    serving_state = get_text(endpoint, "GLUE2EndpointServingState").lower()
    reason = None
    # The lowercase "unknown" is a health state that a site may publish. Only the mark of stale data has a capital.
    if health == UNKNOWN_STATE.decode() or serving_state == UNKNOWN:
        reason = STALE_REASON
    elif health.lower() == "critical":
        reason = "the endpoint is critical"
    elif serving_state in ("closed", "draining"):
        reason = f"the endpoint is {serving_state}"
    start = get_time(endpoint, "GLUE2EndpointDowntimeStart")
    if start is None:
        return Availability(reason) if reason else ALWAYS_AVAILABLE
    end = get_time(endpoint, "GLUE2EndpointDowntimeEnd")
    return Availability(reason, Downtime(start, end, endpoint.get_first_value("GLUE2EndpointDowntimeInfo")))


class _ShareReader:
    def __init__(self, site: Site) -> None:
        self._entities = Entities(site)
        self._children: dict[str, dict[Entry | None, list[Entry]]] = {}
        self._node_groups: dict[Entry, NodeGroup] = {}
        self._node_groups_by_id: dict[str, NodeGroup] = {}

    def _get_children(self, parent: Entry | None, class_name: str) -> list[Entry]:
        return self._children[class_name].get(parent, []) if parent else []

    def read_all_shares(self) -> Steps[list[ShareWithEndpoints]]:
        for class_name in _JOINED_CLASSES:
            self._children[class_name] = yield from self._entities.group_by_parent(f"GLUE2{class_name}")
        for entry in self._entities.site.find_by_class("GLUE2ExecutionEnvironment"):
            accelerators = self._get_children(entry, "AcceleratorEnvironment")
            group = read_environment(entry, accelerators, self._get_children(entry, "Benchmark"))
            self._node_groups[entry] = group
            self._node_groups_by_id.setdefault(group.node_type.id, group)
            yield
        shares = []
        for service in sorted(self._children["ComputingShare"], key=lambda entry: get_text(entry, "GLUE2ServiceID")):
            shares += yield from self._read_service(service)
        return shares

    def _read_service(self, entry: Entry | None) -> Steps[list[ShareWithEndpoints]]:
        managers = _sort_by_id(self._get_children(entry, "Manager"), "GLUE2ManagerID")
        manager = managers[0] if managers else None
        applications = self._get_children(manager, "ApplicationEnvironment")
        endpoints = []
        for endpoint_entry in self._get_children(entry, "Endpoint"):
            endpoints.append(self._read_endpoint(endpoint_entry))
            yield
        endpoint_index = _EndpointIndex(endpoints)
        service = ComputingService(
            entry=entry,
            host=endpoints[0].host if endpoints else "",
            manager=manager,
            applications=applications,
            storage_links=self._get_children(entry, "ToStorageService"),
        )
        environments = [child for parent in managers for child in self._get_children(parent, "ExecutionEnvironment")]
        own_groups = {self._node_groups[child].node_type.id: self._node_groups[child] for child in environments}
        # By the IDs that a share names, so that shares with the same node types have the same tuple.
        groups_by_ids: dict[tuple[str, ...], tuple[NodeGroup, ...]] = {
            (): tuple(own_groups[group_id] for group_id in sorted(own_groups)) or UNKNOWN_NODES
        }
        shares = []
        for share_entry in self._children["ComputingShare"][entry]:
            group_ids = tuple(
                share_entry.get("GLUE2ComputingShareExecutionEnvironmentForeignKey")
                or share_entry.get("GLUE2ShareResourceForeignKey")
            )
            if group_ids not in groups_by_ids:
                # IDs recur between services, so the service's own environment has precedence.
                named = (own_groups.get(group_id) or self._node_groups_by_id.get(group_id) for group_id in group_ids)
                groups_by_ids[group_ids] = tuple(filter(None, named)) or groups_by_ids[()]
            endpoint_ids = share_entry.get("GLUE2ComputingShareComputingEndpointForeignKey")
            endpoint_ids = endpoint_ids or share_entry.get("GLUE2ShareEndpointForeignKey")
            share = self._read_share(share_entry, service, groups_by_ids[group_ids])
            shares.append(ShareWithEndpoints(share, endpoint_index.resolve_ids(endpoint_ids)))
            yield
        return sorted(shares, key=lambda item: item.share.id)

    def _read_rules(self, parent: Entry, policy_class: str) -> RuleSet:
        policies = self._get_children(parent, policy_class)
        return parse_rules([rule for policy in policies for rule in policy.get("GLUE2PolicyRule")])

    def _read_endpoint(self, entry: Entry) -> ComputingEndpoint:
        url = get_text(entry, "GLUE2EndpointURL")
        return ComputingEndpoint(
            entry=entry,
            id=get_text(entry, "GLUE2EndpointID"),
            url=url,
            host=get_host(url),
            interface=get_text(entry, "GLUE2EndpointInterfaceName"),
            health=get_text(entry, "GLUE2EndpointHealthState").lower() or None,
            rules=self._read_rules(entry, "AccessPolicy"),
            availability=_read_availability(entry),
        )

    def _read_share(self, entry: Entry, service: ComputingService, groups: tuple[NodeGroup, ...]) -> ComputingShare:
        share_id = get_text(entry, "GLUE2ShareID")
        queue_name = get_text(entry, "GLUE2ComputingShareMappingQueue") or get_text(entry, "GLUE2EntityName")
        other_info = get_other_info(entry)
        max_gpus = parse_count(other_info.get("maxgpusperjob", ""))
        for accelerator in self._get_children(entry, "ComputingShareAccelerator"):
            if get_text(accelerator, "GLUE2ComputingShareAcceleratorType").upper() == GPU:
                max_gpus = get_count(accelerator, "GLUE2ComputingShareAcceleratorMaxSlotsPerJob")
        return ComputingShare(
            entry=entry,
            id=share_id,
            queue_name=queue_name or share_id,
            ce_id=other_info.get("creamceid", ""),
            provider_host=other_info.get("infoproviderhost", "").lower(),
            state=get_text(entry, "GLUE2ComputingShareServingState").lower(),
            rules=self._read_rules(entry, "MappingPolicy"),
            service=service,
            node_groups=groups,
            max_gpus_per_job=max_gpus,
        )
