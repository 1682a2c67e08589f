"""The queue record and the query that selects it. These types are also the JSON of `GET /api/queues`.

A count that is None was not published. A limit that is None was not published, or means "no limit".
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

PositiveInteger = Annotated[int, Meta(ge=1)]


class QueueQuery(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Selects the queues that admit a user and have a node type that can run a job of the given size."""

    vo: str | None = None
    fqan: str | None = None
    dn: str | None = None
    site: str | None = None
    cores: PositiveInteger | None = None  # on one node
    memory_mb: PositiveInteger | None = None  # for the whole job
    gpus: Annotated[int, Meta(ge=0)] | None = None  # on one node
    wall_seconds: PositiveInteger | None = None


class Accelerator(Struct, frozen=True, gc=False):
    type: str  # GPU, MIC, FPGA
    count: int  # in one node
    vendor: str | None = None
    model: str | None = None
    memory_mb: int | None = None


class NodeType(Struct, frozen=True, kw_only=True, gc=False):
    """A GLUE 2 execution environment or a GLUE 1.3 subcluster. Sizes are those of one node."""

    id: str
    node_count: int | None = None
    cores: int | None = None
    memory_mb: int | None = None
    os_name: str | None = None
    os_version: str | None = None
    platform: str | None = None
    accelerators: tuple[Accelerator, ...] = ()


class Downtime(Struct, frozen=True, gc=False):
    start: datetime
    end: datetime | None = None  # None if no end is announced
    info: str | None = None


class QueueStatus(Struct, frozen=True, kw_only=True, gc=False):
    """The state, load and limits of a queue, for all users or for some of them."""

    available: bool
    reason: str | None  # why the queue is not available
    state: str  # in lower case; "unknown" while the data is stale
    running_jobs: int | None
    waiting_jobs: int | None
    free_slots: int | None
    estimated_wait_seconds: int | None
    max_wall_seconds: int | None
    max_cpu_seconds: int | None
    max_memory_mb: int | None
    max_slots_per_job: int | None
    max_gpus_per_job: int | None
    max_running_jobs: int | None
    max_total_jobs: int | None


class VoFigures(QueueStatus, frozen=True, kw_only=True, gc=False):
    """The status of a queue for one VO, or for one of its groups or roles. The most specific item applies."""

    vo: str  # in lower case, or "*" for every VO that is not listed
    fqan: str | None  # None for the whole VO
    exclusive: bool  # whether the job counts include the jobs of no other VO


class QueueRecord(QueueStatus, frozen=True, kw_only=True, gc=False):
    """One queue of one CE. If the query names a user, the endpoint, status and node types are that user's."""

    id: str  # unique in the grid, and the same on every node that has the site under the same name
    site: str
    host: str
    name: str
    endpoint: str
    interface: str
    batch_system: str
    glue: tuple[str, ...]  # the GLUE versions that publish the queue
    vos: tuple[str, ...]  # the VOs whose members need no role or group; "*" stands for any VO
    denied: tuple[str, ...]  # the exceptions to `vos`: VOs, and FQANs, which begin with a slash
    health: str | None
    downtime: Downtime | None  # the current or next one
    published_at: datetime | None  # the share's CreationTime; GLUE 1.3 has none
    data_age_seconds: int | None
    node_types: tuple[NodeType, ...]
    vo_figures: tuple[VoFigures, ...]


class QueueList(Struct):
    queues: list[QueueRecord]
