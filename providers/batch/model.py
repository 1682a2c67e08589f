"""What every reader returns: queues, nodes and jobs. Times are in seconds, sizes in MiB, and None is no limit."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Literal, NamedTuple

ServingState = Literal["production", "queueing", "draining", "closed"]
# A held job is not eligible to start: it has a hold, a dependency, a deferred start time or an error.
JobState = Literal["running", "waiting", "held", "suspended"]
# What a waiting job implies for a new job in the same queue.
#   "vo": a new job of the same VO would wait too. This is assumed where the batch system gives no reason.
#   "resources": the job needs resources that a default job does not need, or that the reader has accounted for.
#   "own_limit": a limit on the job, its array or its user applies, so it delays no other job.
WaitReason = Literal["vo", "resources", "own_limit"]

ANY_GROUP = "*"
# The value of `Queue.groups` for a queue that no VO may use.
NO_VO_GROUPS = ("root",)


class BatchError(Exception):
    """The state of the cluster cannot be read. `cause` is published. `detail` may name users, and is only logged."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause = cause


class Job(NamedTuple):
    state: JobState
    # Names or shell patterns. With none, the job counts in every queue that its VO may use.
    queues: tuple[str, ...]
    user: str
    # If empty, the user's primary group is used.
    group: str = ""
    slots: int = 1
    # The start time of a running job, or the submission time of any other. 0 if unknown.
    since: int = 0
    # The number of identical jobs that this record stands for, as in a job array.
    tasks: int = 1
    gpus: int = 0
    wait_reason: WaitReason = "vo"


@dataclass(slots=True)
class Node:
    name: str
    slots: int
    used: int = 0
    # Whether the node accepts new jobs, now or when a slot becomes free.
    usable: bool = True
    # Slots that are neither used nor available.
    withheld: int = 0
    sockets: int = 1
    memory: int = 0
    platform: str = ""
    os_name: str = ""
    os_version: str = ""
    threads_per_core: int = 1
    # Memory that the scheduler has allocated to jobs, or that is unavailable for another reason.
    used_memory: int = 0
    gpus: int = 0
    used_gpus: int = 0
    # GPUs that are neither used nor available.
    withheld_gpus: int = 0
    gpu_model: str = ""

    @property
    def free(self) -> int:
        """The number of idle slots, regardless of memory and limits."""
        return max(self.slots - self.used - self.withheld, 0) if self.usable else 0

    @property
    def in_service(self) -> int:
        """The number of slots that count in totals. If the node accepts no jobs, only the used slots count."""
        return self.slots if self.usable else self.used


@dataclass(slots=True)
class Limits:
    max_wall: int | None = None
    default_wall: int | None = None
    max_cpu: int | None = None
    default_cpu: int | None = None
    max_running: int | None = None
    max_user_running: int | None = None
    max_total: int | None = None
    # This limit and those below it apply to one job.
    max_slots: int | None = None
    max_memory: int | None = None
    default_memory: int | None = None
    max_virtual_memory: int | None = None
    max_gpus: int | None = None  # unlike the others, it can be 0: that keeps a queue on GPU nodes for CPU jobs


class JobSize(NamedTuple):
    slots: int = 0
    memory: int = 0
    gpus: int = 0


@dataclass(frozen=True, slots=True)
class Allocation:
    """The resources that the scheduler allocates on one node to a job that requests no size."""

    slots: int = 1
    gpus: int = 0
    # Both are 0 if the scheduler does not allocate memory.
    memory_per_slot: int = 0
    memory_per_job: int = 0
    # `slots` is rounded up to this unit.
    unit: Literal["slot", "core", "node"] = "slot"
    takes_all_memory: bool = False
    # The job does not start on a node where it would get less than this.
    min_size: JobSize = field(default_factory=JobSize)


class Quota(NamedTuple):
    """A limit on the sum over several jobs, or the unused part of one. None is no limit."""

    jobs: int | None = None
    slots: int | None = None
    memory: int | None = None
    gpus: int | None = None

    def subtract_usage(self, usage: Quota) -> Quota:
        """Return what remains of this quota after `usage`."""
        return Quota(*(limit and limit - (used or 0) for limit, used in zip(self, usage, strict=True)))


@dataclass(slots=True)
class Queue:
    name: str
    state: ServingState = "production"
    limits: Limits = field(default_factory=Limits)
    # The nodes, with their slots as counted for this queue. None stands for all nodes of the cluster.
    nodes: list[Node] | None = None
    # The groups that may submit. Empty for all groups.
    groups: tuple[str, ...] = ()
    priority: int | None = None
    # The maximum number of slots for all jobs of the queue together.
    slot_limit: int | None = None
    # A second allow list, which must admit the job as well as `groups`. Empty for all accounts.
    accounts: tuple[str, ...] = ()
    # Groups or accounts that may not submit, even if an allow list admits them.
    denied_groups: tuple[str, ...] = ()
    default_allocation: Allocation = Allocation()
    # The allocation of a job that requests one GPU and nothing else. None derives it from `default_allocation`.
    gpu_allocation: Allocation | None = None
    # What remains of further limits on all jobs of the queue.
    remaining_quotas: list[Quota] = field(default_factory=list)
    # Limits on the running jobs of one group in this queue. The key ANY_GROUP is for each group that has no other.
    group_quotas: dict[str, Quota] = field(default_factory=dict)


class Reservation(NamedTuple):
    """Virtual slots of one node that only `queues` may use. They are among the node's slots, but are not CPUs."""

    queues: tuple[str, ...]
    node: str
    slots: int
    used: int = 0


class AdvanceReservation(NamedTuple):
    """Slots that a default job cannot use if its run time would overlap the period from `start` to `end`."""

    slots_by_node: Mapping[str, int]
    start: int
    end: int
    is_maintenance: bool = False
    # The queues whose jobs it excludes. None stands for all queues.
    queues: frozenset[str] | None = None


@dataclass(slots=True)
class Cluster:
    version: str
    queues: list[Queue]
    nodes: list[Node]
    # Iterated once, so that a reader can yield the jobs while its command prints them.
    jobs: Iterable[Job]
    reservations: list[Reservation] = field(default_factory=list)
    # The maximum number of running jobs of each group, in the whole cluster.
    group_limits: dict[str, int] = field(default_factory=dict)
    advance_reservations: list[AdvanceReservation] = field(default_factory=list)
    # What remains of the limits on one group or account, in the whole cluster.
    remaining_group_quotas: dict[str, Quota] = field(default_factory=dict)
    # Whether `Job.gpus` is known.
    has_job_gpus: bool = True

    def get_queue_nodes(self, queue: Queue) -> list[Node]:
        """Return the nodes on which `queue` runs jobs."""
        return self.nodes if queue.nodes is None else queue.nodes


def get_serving_state(accepts_jobs: bool, starts_jobs: bool) -> ServingState:
    """Return the GLUE state of a queue that does or does not accept jobs, and does or does not start them."""
    if accepts_jobs:
        return "production" if starts_jobs else "queueing"
    return "draining" if starts_jobs else "closed"


def get_lowest_limit(*limits: int | None) -> int | None:
    """Return the lowest of `limits`. Like None, 0 means no limit."""
    return min(filter(None, limits), default=None)


def get_lowest_quota(*quotas: int | None) -> int | None:
    """Return the lowest of `quotas`. Only None means no limit: a quota of 0 lets no job start."""
    return min((quota for quota in quotas if quota is not None), default=None)


def combine_limits(first: Limits, second: Limits) -> Limits:
    """Return the limits of a job to which both `first` and `second` apply."""
    limits = Limits(*map(get_lowest_limit, astuple(first), astuple(second), strict=True))
    limits.max_gpus = get_lowest_quota(first.max_gpus, second.max_gpus)
    return limits
