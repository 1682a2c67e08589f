"""Plans many jobs at once, and spreads them over the replicas of their input files."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, partial
from itertools import compress
from operator import eq
from typing import NamedTuple
from weakref import WeakKeyDictionary

from infosys.broker.candidate import Candidate, CloseStorage
from infosys.broker.classad.values import UNDEFINED, Value
from infosys.broker.input_data import SUM_DECIMALS, InputData, InputFragment
from infosys.broker.report import Match, Placement, Plan, Read
from infosys.broker.requirements import CompiledJob, Rank, RankedCandidate, to_rank

type Hosts = frozenset[str]
type JobCounts = defaultdict[str, int]  # the planned jobs by queue ID
_NO_HOSTS: Hosts = frozenset()
# There is a pool for each distinct access cost. This many pooled candidates take about 8 MB.
_MAX_POOLED_CANDIDATES = 250_000


def _choose_preferred(choices: Iterator[RankedCandidate], job_counts: JobCounts) -> RankedCandidate | None:
    """Return the one of `choices` with the highest rank, then the fewest planned jobs, then the lowest key."""

    def get_sort_key(choice: RankedCandidate) -> tuple[Rank, int, str]:
        rank, candidate = choice
        return -rank, job_counts[candidate.address.queue_id], candidate.key

    return min(choices, key=get_sort_key, default=None)


class _RankedPool:
    """Ranked candidates in key order. Those with the top rank are chosen round-robin."""

    def __init__(self, ranks: Sequence[Rank | None], rows: list[Candidate]) -> None:
        self._ranks = ranks
        self._rows = rows
        self._top_rank = max((rank for rank in set(ranks) if rank is not None), default=0)
        self._top_rows = list(compress(rows, map(partial(eq, self._top_rank), ranks)))
        self._top_ids = [candidate.address.queue_id for candidate in self._top_rows]
        # Counts only increase. No top row has fewer than `_min_count` jobs, and those before `_next_index` have more.
        self._next_index = 0
        self._min_count = 0

    def __iter__(self) -> Iterator[RankedCandidate]:
        return ((rank, row) for rank, row in zip(self._ranks, self._rows, strict=True) if rank is not None)

    def find_preferred(self, job_counts: JobCounts) -> RankedCandidate | None:
        """Return what `_choose_preferred` would, in amortized constant time."""
        queue_ids = self._top_ids
        while queue_ids:
            for index in range(self._next_index, len(queue_ids)):
                if job_counts[queue_ids[index]] == self._min_count:
                    self._next_index = index
                    return self._top_rank, self._top_rows[index]
            self._next_index = 0
            self._min_count = min(map(job_counts.__getitem__, queue_ids))
        return None


class _CandidateGroups:
    """The shortlist of one compiled job, grouped by local hosts. The CEs of a group always have the same score.

    The methods take the job as an argument, so that this object does not keep it alive.
    """

    def __init__(
        self, job: CompiledJob, job_counts: JobCounts, get_local_hosts: Callable[[CloseStorage, Hosts], Hosts]
    ) -> None:
        self._job_counts = job_counts
        self._get_local_hosts = get_local_hosts
        self._rows_by_group: dict[Hosts | None, list[Candidate]] = {None: job.shortlist}
        self._groups_by_host: dict[str, list[Hosts]] = defaultdict(list)
        self._pools: dict[tuple[Hosts | None, Value], _RankedPool] = {}
        self._pooled_count = 0

    def find_near_groups(self, job: CompiledJob, hosts: set[str]) -> set[Hosts]:
        """Return the groups to which any of `hosts` is local. The groups are built for the first job with input."""
        if hosts and not self._groups_by_host:
            for candidate in job.shortlist:
                local_hosts = self._get_local_hosts(candidate.storage, job.protocols)
                self._rows_by_group.setdefault(local_hosts, []).append(candidate)
            for group in filter(None, self._rows_by_group):
                for host in group:
                    self._groups_by_host[host].append(group)
        return {group for host in hosts for group in self._groups_by_host.get(host, ())}

    def find_best(
        self, job: CompiledJob, group: Hosts | None, cost: Value, excluded_groups: Container[Hosts] = ()
    ) -> RankedCandidate | None:
        """Return the preferred candidate in `group` (None for all) when reading the input costs `cost`."""

        def is_excluded(choice: RankedCandidate) -> bool:
            _, candidate = choice
            return self._get_local_hosts(candidate.storage, job.protocols) in excluded_groups

        job.set_cost_function(lambda storage: cost)
        # If the rank depends on the cost alone, all candidates tie at any cost, so one pool serves every cost.
        pool = self._get_pool(job, group, None if job.ranks_by_cost_alone else cost)
        best = pool.find_preferred(self._job_counts)
        if best and excluded_groups and is_excluded(best):
            best = _choose_preferred((choice for choice in pool if not is_excluded(choice)), self._job_counts)
        if best and job.ranks_by_cost_alone:
            _, candidate = best
            rank = to_rank(job.rank.compiled.evaluate(candidate))
            return None if rank is None else (rank, candidate)
        return best

    def _get_pool(self, job: CompiledJob, group: Hosts | None, cost: Value | None) -> _RankedPool:
        pool = self._pools.get((group, cost))
        if pool is None:
            if self._pooled_count > _MAX_POOLED_CANDIDATES:
                self._pools.clear()
                self._pooled_count = 0
            rows = job.filter_by_cost(self._rows_by_group[group])
            ranks = [0] * len(rows) if cost is None else job.compute_ranks(rows)
            if group is None:
                job.warn_of_unranked(rows, ranks)
            pool = self._pools[group, cost] = _RankedPool(ranks, rows)
            self._pooled_count += len(rows) + 1
        return pool


class _ReplicaChoice(NamedTuple):
    cost: float
    host: str


class Planner:
    """Places jobs one after another, and keeps the load that they put on each replica host."""

    def __init__(self) -> None:
        self.plan = Plan(jobs=[], files={})
        self._host_loads: dict[str, float] = defaultdict(float)
        self._job_counts: JobCounts = defaultdict(int)
        self._get_local_hosts = cache(CloseStorage.get_local_hosts)
        self._groups_by_job: WeakKeyDictionary[CompiledJob, _CandidateGroups] = WeakKeyDictionary()

    def place_job(self, node: str, job: CompiledJob, input_data: InputData) -> Placement:
        """Choose a CE for `job`, which is named `node` and reads `input_data`, and add it to the plan."""
        groups = self._groups_by_job.get(job)
        if groups is None:
            groups = self._groups_by_job[job] = _CandidateGroups(job, self._job_counts, self._get_local_hosts)
        placement = Placement(node, match=None)
        if input_data.fragments or not input_data.file_names:
            for score, choice in self._generate_choices(groups, job, input_data):
                if choice:
                    placement = self._record_placement(node, job, input_data, score, choice)
                    break
        self.plan.jobs.append(placement)
        return placement

    def _generate_choices(
        self, groups: _CandidateGroups, job: CompiledJob, input_data: InputData
    ) -> Iterator[tuple[float, RankedCandidate | None]]:
        """Yield each score, the lowest first, with the preferred candidate among those that have it."""
        near_groups = groups.find_near_groups(job, input_data.hosts)
        groups_by_local_hosts: dict[Hosts, list[Hosts]] = defaultdict(list)
        for group in near_groups:
            groups_by_local_hosts[group & input_data.hosts].append(group)
        remote_costs = [self._choose_replica(fragment, _NO_HOSTS).cost for fragment in input_data.fragments]
        local_hosts_by_score: dict[float, list[Hosts]] = defaultdict(list)
        for local_hosts in (*groups_by_local_hosts, _NO_HOSTS):
            job.context.check_deadline()
            local_hosts_by_score[self._compute_score(input_data, local_hosts, remote_costs)].append(local_hosts)
        for score in sorted(local_hosts_by_score):
            choices = []
            for local_hosts in local_hosts_by_score[score]:
                cost = input_data.compute_cost(local_hosts) if job.uses_cost and input_data.fragments else UNDEFINED
                if local_hosts:
                    choices += [groups.find_best(job, group, cost) for group in groups_by_local_hosts[local_hosts]]
                else:
                    choices.append(groups.find_best(job, None, cost, near_groups if job.uses_cost else ()))
            yield score, _choose_preferred(filter(None, choices), self._job_counts)

    def _choose_replica(self, fragment: InputFragment, local_hosts: Hosts) -> _ReplicaChoice:
        choices = []
        for host in fragment.hosts:
            distance_factor = 1 if host in local_hosts else fragment.remote_factor
            choices.append((distance_factor * (1 + self._host_loads[host]), host))
        return _ReplicaChoice(*min(choices))

    def _compute_score(self, input_data: InputData, local_hosts: Hosts, remote_costs: list[float]) -> float:
        total = 0.0
        for fragment, remote_cost in zip(input_data.fragments, remote_costs, strict=True):
            is_remote = local_hosts.isdisjoint(fragment.hosts)
            cost = remote_cost if is_remote else self._choose_replica(fragment, local_hosts).cost
            total += fragment.job_fraction * cost
        return round(total, SUM_DECIMALS)

    def _record_placement(
        self, node: str, job: CompiledJob, input_data: InputData, score: float, choice: RankedCandidate
    ) -> Placement:
        rank, candidate = choice
        self._job_counts[candidate.address.queue_id] += 1
        local_hosts = self._get_local_hosts(candidate.storage, job.protocols)
        # All replicas are chosen before any load changes, as they were for the score.
        hosts = [self._choose_replica(fragment, local_hosts).host for fragment in input_data.fragments]
        for fragment, host in zip(input_data.fragments, hosts, strict=True):
            self._host_loads[host] += fragment.job_fraction
            replica = next(replica for replica in fragment.replicas if replica.host == host)
            read = Read(node, candidate.address.id, fragment.number, replica.url, local=host in local_hosts)
            self.plan.files.setdefault(fragment.file_name, []).append(read)
        return Placement(node, Match(rank, *candidate.address), score if input_data.fragments else None)
