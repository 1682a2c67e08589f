"""Builds the queues of one site, so that a queue that is published in both GLUE versions exists once."""

from collections import defaultdict
from typing import NamedTuple

from infosys.glue.access_rules import TOO_MANY_RULES
from infosys.glue.addresses import get_port
from infosys.glue.compute.glue1 import read_computing_elements
from infosys.glue.compute.glue2 import ShareWithEndpoints, read_shares
from infosys.glue.compute.model import (
    MAX_SITE_COST,
    QUEUE_COST,
    RULES_PER_COST_UNIT,
    ComputeQueue,
    ComputingElement,
    ComputingService,
    SiteQueues,
    WorkBudget,
)
from infosys.glue.compute.routes import ShareAtEndpoint, generate_routes
from infosys.glue.site import Site
from infosys.glue.values import get_text
from infosys.steps import Steps

# Of one queue. Its access policies grow with this number, and a real queue has one share for each of up to 200 VOs.
MAX_SHARES_PER_QUEUE = 2000


class _Glue2QueueKey(NamedTuple):
    service: ComputingService
    host: str
    name: str
    ce_id: str  # the CREAMCEId of the shares, if they have one


type _SharesByQueue = dict[_Glue2QueueKey, list[ShareAtEndpoint]]


def build_site_queues(site: Site) -> Steps[SiteQueues]:
    """Build the queues of `site` from its own entries alone."""
    yield from site.build_class_index()
    elements = yield from read_computing_elements(site)
    shares = yield from read_shares(site)
    grouping_budget = WorkBudget(MAX_SITE_COST)
    shares_by_queue = yield from _group_shares(shares, grouping_budget)
    ce_by_queue = yield from _pair_with_elements(shares_by_queue, elements)
    shares_by_ce: dict[ComputingElement, list[ShareAtEndpoint]] = {ce: [] for ce in elements}
    for key, ce in ce_by_queue.items():
        shares_by_ce[ce] += shares_by_queue.pop(key)
    builder = _QueueBuilder(site.name)
    for ce, ce_shares in shares_by_ce.items():
        yield from builder.add_queue(ce, ce_shares)
    for queue_shares in shares_by_queue.values():
        yield from builder.add_queue(None, queue_shares)
    return SiteQueues(
        sorted(builder.queues.values(), key=lambda queue: (queue.host, queue.name)),
        sorted(builder.downtime_boundaries),
        is_truncated=grouping_budget.is_exceeded or builder.is_truncated,
    )


def _group_shares(shares: list[ShareWithEndpoints], budget: WorkBudget) -> Steps[_SharesByQueue]:
    """Group `shares` into queues. A share with endpoints on several hosts is part of one queue on each."""
    shares_by_queue: _SharesByQueue = defaultdict(list)
    for share, endpoints in shares:
        for endpoint in endpoints or (None,):
            if not budget.try_spend(1):
                return shares_by_queue
            host = endpoint.host if endpoint else share.service.host
            key = _Glue2QueueKey(share.service, host, share.queue_name, share.ce_id)
            shares_by_queue[key].append(ShareAtEndpoint(share, endpoint))
        yield
    return shares_by_queue


def _pair_with_elements(
    shares_by_queue: _SharesByQueue, elements: list[ComputingElement]
) -> Steps[dict[_Glue2QueueKey, ComputingElement]]:
    """Find the CE of each GLUE 2 queue: the one that its shares name, or else one with the same host and queue name.

    Where several CEs have that host and name, the port decides. No CE is paired by name with two queues.
    """
    by_id = {ce.id: ce for ce in elements}
    by_address: dict[tuple[str, str, int | None], list[ComputingElement]] = defaultdict(list)
    for ce in reversed(elements):
        for host in {ce.host, get_text(ce.entry, "GlueCEInfoHostName").lower()} - {""}:
            for name in {ce.name, ce.id_parts.queue if ce.id_parts else ce.name}:
                for port in {get_port(ce.id), None}:
                    by_address[host, name, port].append(ce)
        yield
    ce_by_queue = {key: by_id[key.ce_id] for key in shares_by_queue if key.ce_id in by_id}
    paired = set(ce_by_queue.values())
    for must_match_port in True, False:
        for key, shares in shares_by_queue.items():
            share, endpoint = shares[0]
            port = get_port(endpoint.url) if endpoint else None
            if key in ce_by_queue or (must_match_port and port is None):
                continue
            for host in key.host, share.provider_host:
                unpaired = by_address.get((host, key.name, port if must_match_port else None), [])
                while unpaired and unpaired[-1] in paired:
                    unpaired.pop()
                if unpaired and key not in ce_by_queue:
                    ce_by_queue[key] = unpaired[-1]
                    paired.add(unpaired[-1])
            yield
    return ce_by_queue


def _has_too_many_rules(ce: ComputingElement | None, shares: list[ShareAtEndpoint]) -> bool:
    rule_sets = [source.rules for share_at_endpoint in shares for source in share_at_endpoint if source]
    if ce:
        rule_sets += [ce.rules, *(view.rules for view in ce.views)]
    return TOO_MANY_RULES in rule_sets


class _QueueBuilder:
    def __init__(self, site_name: str) -> None:
        self._site_name = site_name
        self._budget = WorkBudget(MAX_SITE_COST)
        self.queues: dict[str, ComputeQueue] = {}  # by ID
        self.downtime_boundaries: set[float] = set()
        self.is_truncated = False

    def add_queue(self, ce: ComputingElement | None, shares: list[ShareAtEndpoint]) -> Steps[None]:
        """Add the queue that consists of `ce` and `shares`, unless it exceeds a limit."""
        if (
            len(shares) > MAX_SHARES_PER_QUEUE
            or _has_too_many_rules(ce, shares)
            or not self._budget.try_spend(QUEUE_COST)
        ):
            self.is_truncated = True
            return
        routes = []
        for route in generate_routes(ce, shares):
            rule_count = len(route.policy.possible_vos) + len(route.policy.excluded)
            if not self._budget.try_spend(len(route.node_groups) + rule_count // RULES_PER_COST_UNIT):
                self.is_truncated = True
                return
            routes.append(route)
            yield
        for _, endpoint in shares:
            downtime = endpoint.availability.downtime if endpoint else None
            if downtime:
                self.downtime_boundaries.update(time.timestamp() for time in (downtime.start, downtime.end) if time)
        service = shares[0].share.service if shares else ComputingService()
        # Only a node's own data, which has no site in its DNs, may declare its site.
        site_name = self._site_name or get_text(service.entry, "GLUE2ServiceAdminDomainForeignKey")
        if ce:
            site_name = site_name or ce.cluster.declared_site
            host = ce.host
            name = ce.name
            queue_id = f"{site_name}:{ce.id}"
        else:
            share, endpoint = shares[0]
            host = endpoint.host if endpoint else service.host
            name = share.queue_name
            queue_id = f"{site_name}:{host}/{name}"
        if queue_id in self.queues:
            queue_id += f"@{get_text(service.entry, 'GLUE2ServiceID')}"
        if queue_id in self.queues:
            queue_id += f"#{len(self.queues)}"
        self.queues[queue_id] = ComputeQueue(
            id=queue_id,
            site=site_name,
            host=host,
            name=name,
            batch_system=(ce and ce.batch_system) or get_text(service.manager, "GLUE2ManagerProductName"),
            ce=ce,
            shares=list(dict.fromkeys(share for share, _ in shares)),
            routes=routes,
        )
