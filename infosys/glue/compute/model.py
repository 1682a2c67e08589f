"""The types of the queue model.

A queue has *routes*. A route is one way to submit to the queue: a VO view, a share or both, at one endpoint. It has one
access policy, one availability, one set of figures and some node types.

The structs refer to entries but not to their Site, and form no cycles. They are not tracked by the cyclic garbage
collector, because a grid has tens of thousands of them.
"""

from bisect import bisect_right
from typing import NamedTuple

from msgspec import Struct, field

from infosys.directory.entry import Entry
from infosys.glue.access_rules import AccessPolicy, RuleSet
from infosys.glue.addresses import CeIdParts
from infosys.glue.compute.figures import Figures, read_figures
from infosys.glue.queue_record import Downtime, NodeType

# Limits the model of one site. A queue costs QUEUE_COST, and a route costs 1 for each of its node types and for every
# RULES_PER_COST_UNIT VOs or exclusions in its policy. A large real site costs about 10,000.
MAX_SITE_COST = 50_000
QUEUE_COST = 10
RULES_PER_COST_UNIT = 10
GPU = "GPU"
PRODUCTION = "production"
UNKNOWN = "unknown"
STALE_REASON = "the data is stale"


class WorkBudget:
    """Bounds the work for one site, which can otherwise grow with the square of its entries."""

    def __init__(self, limit: int) -> None:
        self._remaining = limit

    @property
    def is_exceeded(self) -> bool:
        return self._remaining < 0

    def try_spend(self, cost: int) -> bool:
        """Subtract `cost`, and return whether the budget covered it."""
        self._remaining -= cost
        return self._remaining >= 0


class Availability(Struct, frozen=True, cache_hash=True, gc=False):
    reason: str | None = None  # why the route is unavailable at any time
    downtime: Downtime | None = None

    def get_reason(self, now: float) -> str | None:
        """Return why the route accepts no jobs at the time `now`, or None if it is available."""
        if self.reason:
            return self.reason
        downtime = self.get_downtime(now)
        if downtime and downtime.start.timestamp() <= now:
            return "the endpoint is in downtime"
        return None

    def get_downtime(self, now: float) -> Downtime | None:
        """Return the downtime, unless it has ended by the time `now`."""
        if self.downtime and self.downtime.end and self.downtime.end.timestamp() <= now:
            return None
        return self.downtime


ALWAYS_AVAILABLE = Availability()


class NodeGroup(Struct, frozen=True, eq=False, gc=False):
    """A node type with the entries that describe it."""

    node_type: NodeType
    environment: Entry | None = None
    subcluster: Entry | None = None
    benchmarks: tuple[Entry, ...] = ()
    # False if `subcluster` may describe other nodes, and only supplies the attributes that `environment` lacks.
    subcluster_is_exact: bool = True


# For a queue that publishes no node type.
UNKNOWN_NODES = (NodeGroup(NodeType(id="")),)


class Cluster(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    """A GlueCluster, with indexes of its subclusters."""

    declared_site: str = ""
    node_groups: tuple[NodeGroup, ...] = UNKNOWN_NODES
    by_id_or_name: dict[str, NodeGroup] = field(default_factory=dict)
    by_size: dict[tuple[int | None, int | None], NodeGroup] = field(default_factory=dict)  # cores and memory


class ComputingService(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    entry: Entry | None = None
    host: str = ""  # of its first endpoint, even if that accepts no jobs
    manager: Entry | None = None
    applications: list[Entry] = field(default_factory=list)
    storage_links: list[Entry] = field(default_factory=list)


class ComputingEndpoint(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    entry: Entry
    id: str
    url: str
    host: str
    interface: str
    health: str | None
    rules: RuleSet
    availability: Availability


class ComputingShare(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    entry: Entry
    id: str
    queue_name: str
    ce_id: str  # the ID of the same queue in GLUE 1.3, if the share states it
    provider_host: str
    state: str
    rules: RuleSet
    service: ComputingService
    node_groups: tuple[NodeGroup, ...]
    max_gpus_per_job: int | None


class VoView(Struct, frozen=True, eq=False, gc=False):
    """A GlueVOView, or (with no `entry`) the rules of a CE that none of its views repeats."""

    entry: Entry | None
    rules: RuleSet
    policy: AccessPolicy
    state: str


class ComputingElement(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    """A GlueCE, which is one queue."""

    entry: Entry
    id: str
    id_parts: CeIdParts | None
    name: str
    host: str
    contact: str
    interface: str
    batch_system: str
    state: str
    rules: RuleSet
    views: list[VoView]
    cluster: Cluster


class JobLimits(NamedTuple):
    """The most that one job can get on one node type of a route. None means that nothing is published."""

    cores: int | None
    memory_mb: int | None
    gpus: int


class Route(Struct, eq=False, kw_only=True, gc=False):
    policy: AccessPolicy
    node_groups: tuple[NodeGroup, ...]
    ce: ComputingElement | None = None
    view: VoView | None = None
    share: ComputingShare | None = None
    endpoint: ComputingEndpoint | None = None
    _figures: Figures | None = None

    @property
    def state(self) -> str:
        """The serving state in lower case. Where the GLUE versions disagree, it is the one that is not production."""
        glue1_source = self.view or self.ce
        glue1_state = glue1_source.state if glue1_source else ""
        glue2_state = self.share.state if self.share else ""
        if glue1_state and glue1_state != PRODUCTION:
            return glue1_state
        return glue2_state or glue1_state or UNKNOWN

    @property
    def availability(self) -> Availability:
        if self.endpoint:
            availability = self.endpoint.availability
        elif self.ce:
            availability = ALWAYS_AVAILABLE
        else:
            availability = Availability("no endpoint accepts jobs")
        state = self.state
        if state == PRODUCTION:
            return availability
        if state == UNKNOWN:
            return Availability(f"{STALE_REASON}, or has no queue state", availability.downtime)
        return Availability(f"the queue is {state}", availability.downtime)

    @property
    def figures(self) -> Figures:
        if self._figures is None:
            share = self.share
            self._figures = read_figures(
                share=share.entry if share else None,
                view=self.view.entry if self.view else None,
                ce=self.ce.entry if self.ce else None,
                max_gpus_per_job=share.max_gpus_per_job if share else None,
            )
        return self._figures

    @property
    def url(self) -> str:
        if self.endpoint and self.endpoint.url:
            return self.endpoint.url
        return self.ce.contact if self.ce else ""

    @property
    def interface(self) -> str:
        source = self.endpoint or self.ce
        return source.interface if source else ""

    def get_job_limits(self, node_type: NodeType) -> JobLimits:
        """Return the resources of `node_type`, capped by the limits of this route."""
        figures = self.figures
        gpus = sum(accelerator.count for accelerator in node_type.accelerators if accelerator.type == GPU)
        return JobLimits(
            cores=_get_minimum(node_type.cores, figures.max_slots_per_job),
            memory_mb=_get_minimum(node_type.memory_mb, figures.max_memory_mb),
            gpus=_get_minimum(gpus, figures.max_gpus_per_job) or 0,
        )


def _get_minimum(first: int | None, second: int | None) -> int | None:
    if first is None or second is None:
        return second if first is None else first
    return min(first, second)


class ComputeQueue(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    id: str
    site: str
    host: str
    name: str
    batch_system: str
    ce: ComputingElement | None
    shares: list[ComputingShare]
    routes: list[Route]  # never empty; for each view or share, the preferred endpoint comes first


class SiteQueues:
    """The queues of one site, sorted by host and name."""

    def __init__(self, queues: list[ComputeQueue], downtime_boundaries: list[float], *, is_truncated: bool) -> None:
        self.queues = queues
        self.downtime_boundaries = downtime_boundaries  # the sorted times at which an availability changes
        self.is_truncated = is_truncated  # whether queues are missing because the site exceeds a limit
        self.addresses = frozenset((queue.host, queue.name) for queue in queues)
        self._last_subset: tuple[frozenset[tuple[str, str]], SiteQueues] | None = None

    def omit_addresses(self, addresses: frozenset[tuple[str, str]]) -> SiteQueues:
        """Return the queues whose host and name are not in `addresses`. A repeated call returns the same object."""
        if self._last_subset is None or self._last_subset[0] != addresses:
            queues = [queue for queue in self.queues if (queue.host, queue.name) not in addresses]
            self._last_subset = addresses, SiteQueues(queues, self.downtime_boundaries, is_truncated=self.is_truncated)
        return self._last_subset[1]

    def count_passed_boundaries(self, now: float) -> int:
        """Return a number that changes with `now` exactly when a downtime starts or ends."""
        return bisect_right(self.downtime_boundaries, now)
