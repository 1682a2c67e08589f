"""Matches one job: which queues can run it, in what order, and which one a WMS would pick."""

import math
from functools import cache
from itertools import accumulate
from operator import itemgetter

from infosys.broker.candidate import Candidate, CloseStorage
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.values import UNDEFINED, Value
from infosys.broker.input_data import InputData
from infosys.broker.policy import LOWEST_RANK
from infosys.broker.report import Match
from infosys.broker.requirements import CompiledJob, Rank, RankedCandidate


class DataLocality:
    """How close the input of a job is to each CE."""

    def __init__(self, input_data: InputData, protocols: frozenset[str], context: EvaluationContext) -> None:
        self._input_data = input_data
        self._protocols = protocols
        self._context = context
        self._compute_cost = cache(input_data.compute_cost)
        self._count_local_files = cache(input_data.count_local_files)

    def _get_local_hosts(self, storage: CloseStorage) -> frozenset[str]:
        self._context.check_deadline()
        return storage.get_local_hosts(self._protocols) & self._input_data.hosts

    def get_cost(self, storage: CloseStorage) -> Value:
        """Return `other.DataAccessCost` at a CE with the close `storage`."""
        return self._compute_cost(self._get_local_hosts(storage)) if self._input_data.fragments else UNDEFINED

    def count_local_files(self, candidate: Candidate) -> float:
        """Return how many input files are local to `candidate`."""
        return self._count_local_files(self._get_local_hosts(candidate.storage))


class Selection:
    """The candidates that remain after each stage of matching one job."""

    def __init__(self, job: CompiledJob, input_data: InputData) -> None:
        self.job = job
        self.input_data = input_data
        self.locality = DataLocality(input_data, job.protocols, job.context)
        job.set_cost_function(self.locality.get_cost)
        self.eligible = job.filter_by_cost(job.shortlist)
        self.ranked = job.rank_rows(self.eligible)
        self.selected = self._filter_by_locality(self.ranked) if input_data.file_names else self.ranked

    def _filter_by_locality(self, ranked: list[RankedCandidate]) -> list[RankedCandidate]:
        if self.job.rank_uses_cost:
            return ranked if self.input_data.fragments else []
        counts = [self.locality.count_local_files(candidate) for _, candidate in ranked]
        minimum = 0 if self.job.lists_all_close_ces else max(counts, default=0)
        return [pair for pair, count in zip(ranked, counts, strict=True) if count and count >= minimum]

    def build_matches(self) -> list[Match]:
        """Return each queue once, the best first. The sort is stable, so equal ranks stay in key order."""
        matches: dict[str, Match] = {}
        for rank, candidate in sorted(self.selected, key=itemgetter(0), reverse=True):
            address = candidate.address
            if address.queue_id not in matches:
                matches[address.queue_id] = Match(rank, *address)
        return list(matches.values())


def compute_pick_weights(ranks: list[Rank], fuzzy_factor: float | None) -> list[float]:
    """Return the cumulative weights by which a WMS picks among the descending `ranks`. The rest have no chance."""
    if fuzzy_factor is not None:
        # The substitute for an undefined rank would dominate the mean.
        real_ranks = [rank for rank in ranks if rank != LOWEST_RANK] or ranks
        mean = sum(rank / len(real_ranks) for rank in real_ranks)
        weights = list(accumulate(math.atan((rank - mean) * fuzzy_factor) + math.pi / 2 for rank in ranks))
        if weights[-1] > 0:
            return weights
    return list(range(1, ranks.count(ranks[0]) + 1))
