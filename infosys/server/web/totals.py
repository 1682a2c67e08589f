"""The totals of the grid that the overview shows."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from infosys.directory.view import View
from infosys.glue.compute import SiteQueues, build_queue_model
from infosys.glue.compute.model import UNKNOWN
from infosys.glue.queue_list import list_site_queues
from infosys.glue.queue_record import QueueQuery, QueueRecord, QueueStatus
from infosys.glue.site import Site, group_by_site
from infosys.glue.values import get_count
from infosys.steps import Steps

# By class. The first of these attributes that a site publishes gives its number of slots.
_SLOT_ATTRIBUTES = {
    "GLUE2ComputingManager": "GLUE2ComputingManagerTotalSlots",
    "GlueSubCluster": "GlueSubClusterLogicalCPUs",
}


@dataclass(slots=True)
class JobCounts:
    running: int = 0
    waiting: int = 0

    @classmethod
    def from_status(cls, status: QueueStatus) -> JobCounts:
        return cls(status.running_jobs or 0, status.waiting_jobs or 0)

    @property
    def total(self) -> int:
        return self.running + self.waiting

    def add_counts(self, other: JobCounts) -> None:
        self.running += other.running
        self.waiting += other.waiting


@dataclass(slots=True)
class GridTotals:
    site_count: int = 0
    queue_count: int = 0
    slot_count: int = 0
    jobs: JobCounts = field(default_factory=JobCounts)
    jobs_by_site: dict[str, JobCounts] = field(default_factory=lambda: defaultdict(JobCounts))
    jobs_by_vo: dict[str, JobCounts] = field(default_factory=lambda: defaultdict(JobCounts))
    stale_sites: set[str] = field(default_factory=set)

    def add_jobs(self, queue: QueueRecord) -> None:
        jobs = JobCounts.from_status(queue)
        self.jobs.add_counts(jobs)
        self.jobs_by_site[queue.site].add_counts(jobs)
        # The figures of a whole VO come before those of its groups and roles, and include them.
        counted_vos = set()
        for figures in queue.vo_figures:
            if figures.exclusive and figures.vo not in counted_vos:
                counted_vos.add(figures.vo)
                self.jobs_by_vo[figures.vo].add_counts(JobCounts.from_status(figures))

    def add_totals(self, other: GridTotals) -> None:
        self.site_count += other.site_count
        self.queue_count += other.queue_count
        self.slot_count += other.slot_count
        self.jobs.add_counts(other.jobs)
        self.stale_sites |= other.stale_sites
        for site_name, jobs in other.jobs_by_site.items():
            self.jobs_by_site[site_name].add_counts(jobs)
        for vo, jobs in other.jobs_by_vo.items():
            self.jobs_by_vo[vo].add_counts(jobs)


_totals_by_site: WeakKeyDictionary[SiteQueues, GridTotals] = WeakKeyDictionary()


def compute_grid_totals(view: View, now: float) -> Steps[GridTotals]:
    """Return the totals of the sites in `view` at the time `now`. Only changed sites are counted again."""
    totals = GridTotals()
    model = yield from build_queue_model((yield from group_by_site(view)))
    for site, site_queues in model.items():
        if site_queues not in _totals_by_site:
            _totals_by_site[site_queues] = yield from _compute_site_totals(site, site_queues, now)
        totals.add_totals(_totals_by_site[site_queues])
        yield
    return totals


def _compute_site_totals(site: Site, site_queues: SiteQueues, now: float) -> Steps[GridTotals]:
    queues = yield from list_site_queues(site_queues, QueueQuery(), now)
    totals = GridTotals(queue_count=len(queues))
    counted_keys: set[Hashable] = set()
    # Of the CEs in front of one batch queue, one with current data is counted.
    for queue in sorted(queues, key=lambda queue: queue.state == UNKNOWN):
        keys = _get_batch_queue_keys(queue)
        if counted_keys.isdisjoint(keys):
            totals.add_jobs(queue)
        counted_keys.update(keys)
        yield
    totals.stale_sites = set(totals.jobs_by_site) - {queue.site for queue in queues if queue.state != UNKNOWN}
    if not queues and (site.find_by_class("GlueCE") or site.find_by_class("GLUE2ComputingShare")):
        return totals  # this is a copy of the node's own data, which is counted already
    totals.slot_count = _count_slots(site)
    # A GRIS and a GIIS are named in DNs as sites are, so only GLUE data makes a site.
    if queues or site.find_by_class("GlueSite") or site.find_by_class("GLUE2AdminDomain"):
        totals.site_count = 1
    return totals


def _get_batch_queue_keys(queue: QueueRecord) -> list[Hashable]:
    """Return keys of which at least one is equal for two CEs that publish the same batch queue.

    GLUE has no ID for a batch queue. Two CEs either refer to the same nodes, or report the same load.
    """
    identity = (queue.site, queue.name, queue.batch_system.lower(), queue.vos)
    keys: list[Hashable] = [(identity, queue.running_jobs, queue.waiting_jobs, queue.free_slots)]
    if queue.node_types:
        keys.append((identity, frozenset(node_type.id for node_type in queue.node_types)))
    return keys


def _count_slots(site: Site) -> int:
    for class_name, attribute in _SLOT_ATTRIBUTES.items():
        slot_count = sum(get_count(entry, attribute) or 0 for entry in site.find_by_class(class_name))
        if slot_count > 0:
            return slot_count
    return 0
