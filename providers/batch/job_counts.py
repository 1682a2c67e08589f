"""Counts the jobs of the cluster, of each VO, of each queue, and of each VO in each queue."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from infosys.providers.batch.model import Job, Queue, get_lowest_limit
from infosys.providers.batch.report import History, Load
from infosys.providers.batch.settings import Settings
from infosys.providers.batch.vo_mapping import MAX_DISCOVERED_VOS, VoMapper

# A discovered VO stays published this long after its last job, so that its entries do not appear and disappear.
VO_RETENTION_SECONDS = 7 * 86_400

QueueNames = tuple[str, ...]


@dataclass(slots=True)
class JobTotals:
    load: Load = field(default_factory=Load)
    start_times: list[int] = field(default_factory=list)
    # The waiting jobs that are ahead of a new job, which excludes those that wait for their own limits.
    competing_job_count: int = 0
    oldest_submission_time: int | None = None
    # The waiting jobs which show that a new job of their VO would wait too.
    blocking_job_count: int = 0

    def add_totals(self, other: JobTotals) -> None:
        """Add the jobs in `other` to these totals."""
        self.load += other.load
        self.start_times += other.start_times
        self.competing_job_count += other.competing_job_count
        self.oldest_submission_time = get_lowest_limit(self.oldest_submission_time, other.oldest_submission_time)
        self.blocking_job_count += other.blocking_job_count


class JobCounts:
    def __init__(self, jobs: Iterable[Job], queues: list[Queue], settings: Settings, history: History, now: int):
        """Count `jobs` for `queues`, and update `history.active`."""
        totals_by_owner = _count_jobs_by_owner(jobs)
        self.vo_mapper = VoMapper(settings, (user for _, _, user in totals_by_owner))
        totals_by_vo: dict[tuple[QueueNames, str | None], JobTotals] = defaultdict(JobTotals)
        for (queue_names, group, user), totals in totals_by_owner.items():
            totals_by_vo[queue_names, self.vo_mapper.get_vo(group, user)].add_totals(totals)

        active_vos = {vo: seen for vo, seen in history.active.items() if now - seen < VO_RETENTION_SECONDS}
        active_vos |= {vo: now for _, vo in totals_by_vo if vo}
        history.active = dict(Counter(active_vos).most_common(MAX_DISCOVERED_VOS))

        self.cluster = JobTotals()
        self.by_vo: dict[str | None, Load] = defaultdict(Load)
        self.by_queue = {queue.name: JobTotals() for queue in queues}
        # By queue, then by each VO that may use the queue.
        self.by_share = {
            queue.name: {vo: JobTotals() for vo in self.vo_mapper.list_allowed_vos(queue, history.active)}
            for queue in queues
        }
        self._restricted_queues = {
            queue.name
            for queue in queues
            if queue.groups or queue.accounts or settings.get_queue_settings(queue.name).vos
        }
        self._denied_vos = {
            queue.name: {vo for vo in history.active if self.vo_mapper.covers_vo(queue.denied_groups, vo)}
            for queue in queues
        }
        for (queue_names, vo), totals in totals_by_vo.items():
            self._add_totals(queue_names, vo, totals)

    def _add_totals(self, queue_names: QueueNames, vo: str | None, totals: JobTotals) -> None:
        self.cluster.add_totals(totals)
        self.by_vo[vo] += totals.load
        for queue_name, shares in self.by_share.items():
            if self._counts_in_queue(queue_names, vo, queue_name):
                self.by_queue[queue_name].add_totals(totals)
                if vo in shares:
                    shares[vo].add_totals(totals)

    def _counts_in_queue(self, requested_queues: QueueNames, vo: str | None, queue_name: str) -> bool:
        if queue_name in requested_queues:
            return True
        is_open = queue_name not in self._restricted_queues and vo not in self._denied_vos[queue_name]
        if not (is_open or vo in self.by_share[queue_name]):
            return False
        return not requested_queues or any(fnmatchcase(queue_name, pattern) for pattern in requested_queues)


def _count_jobs_by_owner(jobs: Iterable[Job]) -> dict[tuple[QueueNames, str, str], JobTotals]:
    """Return the totals by queue names, group and user. This is the only loop whose length is the number of jobs."""
    totals_by_owner: dict[tuple[QueueNames, str, str], JobTotals] = defaultdict(JobTotals)
    for state, queue_names, user, group, slots, since, tasks, gpus, wait_reason in jobs:
        totals = totals_by_owner[queue_names, group, user]
        load = totals.load
        if state == "running":
            load.running += tasks
            load.used_slots += slots * tasks
            load.used_gpus += gpus * tasks
            if since:
                totals.start_times.append(since)
        elif state == "waiting":
            load.waiting += tasks
            load.requested_slots += slots * tasks
            if wait_reason == "own_limit":
                continue
            totals.competing_job_count += tasks
            if wait_reason == "vo":
                totals.blocking_job_count += tasks
            if since and (totals.oldest_submission_time is None or since < totals.oldest_submission_time):
                totals.oldest_submission_time = since
        elif state == "held":
            load.held += tasks
        else:
            load.suspended += tasks
    return totals_by_owner
