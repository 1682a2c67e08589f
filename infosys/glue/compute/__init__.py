"""The queue model: the one definition of a queue, of who may submit to it, and of whether it is available.

The queue list, the matchmaker, SQL, the web pages and the validator are projections of it. It is built site by site,
in short steps, and cached with each `Site`.
"""

from infosys.glue.compute.builder import build_site_queues
from infosys.glue.compute.model import ComputeQueue, Route, SiteQueues
from infosys.glue.entities import batch_steps, compute_once
from infosys.glue.site import Site
from infosys.steps import Steps

__all__ = ["ComputeQueue", "Route", "SiteQueues", "build_queue_model", "get_site_queues"]


def get_site_queues(site: Site) -> Steps[SiteQueues]:
    """Return the queues of `site`, which are built on first use."""
    return compute_once(site, _build_in_batches)


def _build_in_batches(site: Site) -> Steps[SiteQueues]:
    return batch_steps(build_site_queues(site))


def build_queue_model(sites: list[Site]) -> Steps[dict[Site, SiteQueues]]:
    """Return the queues of each of `sites`, sorted by site name.

    A node that is also its own GIIS or site BDII has its own queues a second time, under a site's name. Those copies
    are omitted, because the node's own data is fresher.
    """
    model: dict[Site, SiteQueues] = {}
    own_addresses: frozenset[tuple[str, str]] = frozenset()
    for site in sorted(sites, key=lambda site: site.name.lower()):
        site_queues = yield from get_site_queues(site)
        if not site.name:
            own_addresses = site_queues.addresses
        elif not own_addresses.isdisjoint(site_queues.addresses):
            site_queues = site_queues.omit_addresses(own_addresses)
        model[site] = site_queues
        yield
    return model
