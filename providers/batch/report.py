"""The published figures, computed once for all three information models.

`History` and the classes in it are the format of the state file: keep their field names, and give new fields a default.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from infosys.providers.batch.model import Limits, ServingState

# The grid's placeholders for "no limit" and "no data". Brokers rank a queue with no data last.
NO_LIMIT = 999_999_999
NO_DATA = 444_444
NO_DATA_SECONDS = 2_146_660_842


@dataclass(slots=True)
class Load:
    """The jobs and slots of the cluster, of a queue, or of one VO in a queue."""

    running: int = 0
    waiting: int = 0
    suspended: int = 0
    used_slots: int = 0
    requested_slots: int = 0
    free_slots: int = 0
    held: int = 0
    used_gpus: int = 0
    free_gpus: int = 0

    def __iadd__(self, other: Load) -> Self:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


class WaitEstimate(NamedTuple):
    average_seconds: int = NO_DATA_SECONDS
    worst_seconds: int = NO_DATA_SECONDS


class Downtime(NamedTuple):
    start: int
    end: int
    # No new jobs are accepted from this time, which is not after `start`.
    drain_start: int
    reason: str


@dataclass(slots=True)
class QueueReport:
    name: str
    state: ServingState
    limits: Limits
    # By VO.
    shares: dict[str, Load]
    load: Load = field(default_factory=Load)
    slots: int = 0
    average_wait: int = NO_DATA_SECONDS
    worst_wait: int = NO_DATA_SECONDS
    priority: int | None = None
    # The names of its node types.
    environments: list[str] = field(default_factory=list)
    # By VO. A missing VO has no estimate.
    share_waits: dict[str, WaitEstimate] = field(default_factory=dict)
    # The current or next downtime.
    downtime: Downtime | None = None

    @property
    def max_waiting(self) -> int | None:
        max_total = self.limits.max_total
        max_running = self.limits.max_running
        if max_total and max_running and max_running < max_total:
            return max_total - max_running
        return max_total


@dataclass(slots=True)
class Environment:
    """One node type. `cpus`, `sockets`, `memory` and `gpus` are those of each node."""

    name: str
    cpus: int
    sockets: int
    memory: int
    platform: str
    os_name: str
    os_version: str
    nodes: int = 0
    # Nodes that run jobs and have no free slot.
    busy_nodes: int = 0
    unusable_nodes: int = 0
    cpu_vendor: str = ""
    cpu_model: str = ""
    gpus: int = 0
    gpu_model: str = ""
    benchmarks: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class EndpointReport:
    state: ServingState
    # The current or next downtime.
    downtime: Downtime | None = None


@dataclass(slots=True)
class Report:
    product: str
    lrms: str
    time: int
    version: str = "unknown"
    queues: list[QueueReport] = field(default_factory=list)
    environments: list[Environment] = field(default_factory=list)
    # All jobs, including those of local users.
    load: Load = field(default_factory=Load)
    slots: int = 0
    grid_slots_used: int = 0
    # Why the batch system could not be read, or None.
    failure: str | None = None
    # The jobs that belong to a VO.
    grid_load: Load = field(default_factory=Load)
    gpus_in_service: int = 0
    used_gpus: int = 0
    # Whether `Load.used_gpus` is known.
    has_job_gpus: bool = True
    # By URL.
    endpoints: dict[str, EndpointReport] = field(default_factory=dict)


@dataclass(slots=True)
class History:
    """The state that one run saves for the next."""

    last_good: Report | None = None
    # By queue: the start time and the last observed age of recent jobs.
    samples: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    # By VO: when it last had a job.
    active: dict[str, int] = field(default_factory=dict)


def format_access_rule(vo: str) -> str:
    """Return the GLUE rule that admits `vo`, which is a VO name or an FQAN."""
    return f"VOMS:{vo}" if vo.startswith("/") else f"VO:{vo}"
