"""Projects the queue model onto candidates. The gLite WMS calls the result its Information Supermarket."""

import weakref
from collections import ChainMap

from infosys.broker.candidate import Candidate, Candidates, StorageElement, StorageElements
from infosys.broker.candidate_builder.queues import QueueProjector
from infosys.broker.candidate_builder.storage import read_site_storage
from infosys.directory.view import View
from infosys.glue.compute import SiteQueues, build_queue_model
from infosys.glue.entities import batch_steps, compute_once
from infosys.glue.site import Site, group_by_site
from infosys.steps import Steps

# Callers who see different sites need different candidates.
_MAX_CACHED_RESULTS = 16
_cached_results: dict[tuple[weakref.ref[Site], ...], Candidates] = {}


class _SiteCandidates:
    """The candidates of one site, with the inputs from other sites that they were built from."""

    def __init__(self, site: Site) -> None:
        self._inputs: tuple[SiteQueues, StorageElements] | None = None
        self._candidates: list[Candidate] = []

    def get_candidates(self, site: Site, queues: SiteQueues, all_storage: StorageElements) -> Steps[list[Candidate]]:
        """A CE may be close to another site's storage, so a change of that storage rebuilds the candidates."""
        storage = yield from compute_once(site, read_site_storage)
        foreign_storage = {name: all_storage[name] for name in storage.foreign_ids if name in all_storage}
        if self._inputs != (queues, foreign_storage):
            projector = QueueProjector(site, ChainMap(storage.elements, foreign_storage))
            self._candidates = yield from batch_steps(projector.build_candidates(queues.queues))
            self._inputs = (queues, foreign_storage)
        return self._candidates


def _clear_cached_results(freed_site: object) -> None:
    _cached_results.clear()


def candidates(view: View) -> Steps[Candidates]:
    """Build the candidates that are visible in `view`. Only the sites that changed since the last call are read."""
    sites = yield from group_by_site(view)
    cache_key = tuple(weakref.ref(site, _clear_cached_results) for site in sites)
    cached_result = _cached_results.get(cache_key)
    if cached_result:
        return cached_result
    all_storage: dict[str, StorageElement] = {}
    for site in reversed(sites):
        all_storage |= (yield from compute_once(site, read_site_storage)).elements
        yield
    model = yield from build_queue_model(sites)
    by_site = []
    for site, queues in model.items():
        by_site.append((yield from site.get_derived(_SiteCandidates).get_candidates(site, queues, all_storage)))
        yield
    result = Candidates(
        by_site,
        downtime_boundaries=(time for queues in model.values() for time in queues.downtime_boundaries),
        truncated_sites=[site.name for site, queues in model.items() if queues.is_truncated],
    )
    if len(_cached_results) >= _MAX_CACHED_RESULTS:
        _cached_results.clear()
    return _cached_results.setdefault(cache_key, result)
