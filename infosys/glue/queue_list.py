"""The queue list: the queue model as flat records, selected by user and by job size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from infosys.glue.access_rules import ANY_VO, MAX_NAME_CHARACTERS, Principal, PrincipalSet, User
from infosys.glue.compute import ComputeQueue, Route, SiteQueues, build_queue_model
from infosys.glue.compute.figures import Figures, apply_highest_limits, read_figures, sum_loads
from infosys.glue.compute.model import UNKNOWN_NODES, WorkBudget
from infosys.glue.entities import batch_steps
from infosys.glue.queue_record import NodeType, QueueQuery, QueueRecord, VoFigures
from infosys.glue.site import Site
from infosys.glue.values import get_time
from infosys.steps import Steps

# The VOs and FQANs whose figures are listed for one queue. Real queues have up to 200. The others are still matched.
MAX_LISTED_PRINCIPALS = 500
# Of the VO figures of one site, in names and access tests. A large real site needs about 50,000.
_MAX_SUMMARY_COST = 200_000
_ANY_JOB = QueueQuery()
_get_principal_user = lru_cache(4096)(User)


class _QueueSummary(NamedTuple):
    """The parts of a record that do not depend on the query."""

    figures: Figures
    vos: tuple[str, ...]
    denied: tuple[str, ...]
    vo_figures: tuple[VoFigures, ...]


class _SiteSummaries(NamedTuple):
    passed_boundaries: int
    by_queue: dict[ComputeQueue, _QueueSummary]
    budget: WorkBudget


_summaries: WeakKeyDictionary[SiteQueues, _SiteSummaries] = WeakKeyDictionary()


def list_queues(sites: list[Site], query: QueueQuery, now: float) -> Steps[list[QueueRecord]]:
    """List the queues of `sites` that `query` selects, by site, host and name, with their availability at `now`.

    Raise UserError if the user in `query` is malformed.
    """
    _get_user(query)  # raises even if there is no site
    if query.site:
        # A node's own data has no site in its DNs, but its queues may declare one.
        sites = [site for site in sites if site.name.lower() in ("", query.site.lower())]
    records = []
    for site_queues in (yield from build_queue_model(sites)).values():
        records += yield from list_site_queues(site_queues, query, now)
    return records


def list_site_queues(site_queues: SiteQueues, query: QueueQuery, now: float) -> Steps[list[QueueRecord]]:
    """List those of `site_queues` that `query` selects, with their availability at `now`."""
    return batch_steps(_build_records(site_queues, query, now))


def get_data_age(published_at: datetime | None, now: float) -> int | None:
    """Return the seconds from `published_at` to `now`, or None if no time was published."""
    return max(0, int(now - published_at.timestamp())) if published_at else None


def _get_user(query: QueueQuery) -> User | None:
    return User(query.vo, query.fqan, query.dn) if query.vo or query.fqan or query.dn else None


def _build_records(site_queues: SiteQueues, query: QueueQuery, now: float) -> Steps[list[QueueRecord]]:
    user = _get_user(query)
    passed_boundaries = site_queues.count_passed_boundaries(now)
    summaries = _summaries.get(site_queues)
    if summaries is None or summaries.passed_boundaries != passed_boundaries:
        summaries = _summaries[site_queues] = _SiteSummaries(passed_boundaries, {}, WorkBudget(_MAX_SUMMARY_COST))
    records = []
    for queue in site_queues.queues:
        if query.site and query.site.lower() != queue.site.lower():
            continue
        routes = yield from _select_routes(queue.routes, user, query)
        if not routes:
            continue
        if queue not in summaries.by_queue:
            summaries.by_queue[queue] = yield from _summarize_queue(queue, now, summaries.budget)
        records.append(_build_record(queue, summaries.by_queue[queue], routes, user, now))
    return records


def _select_routes(routes: Iterable[Route], user: User | None, query: QueueQuery) -> Steps[list[Route]]:
    selected = []
    for route in routes:
        if (user is None or route.policy.admits_user(user)) and _can_run_job(route, query):
            selected.append(route)
        yield
    return selected


def _can_run_job(route: Route, query: QueueQuery) -> bool:
    """Return whether one node type of `route` has all the resources in `query`, within the limits of `route`."""
    if query.wall_seconds and query.wall_seconds > (route.figures.max_wall_seconds or query.wall_seconds):
        return False
    if not (query.cores or query.memory_mb or query.gpus):
        return True
    for group in route.node_groups:
        limits = route.get_job_limits(group.node_type)
        has_memory = (query.memory_mb or 0) <= (limits.memory_mb or 0)
        if has_memory and (query.cores or 1) <= (limits.cores or 1) and (query.gpus or 0) <= limits.gpus:
            return True
    return False


def _choose_route(routes: Sequence[Route], user: User | None, now: float) -> Route:
    """Choose the one of `routes` that represents the queue: an available one that names `user` most specifically."""
    if len(routes) == 1:
        return routes[0]
    routes = [route for route in routes if not route.availability.get_reason(now)] or routes
    if user is None:
        return routes[0]
    return min(routes, key=lambda route: min(users.get_breadth(user) for users in route.policy.required))


def _build_record(
    queue: ComputeQueue, summary: _QueueSummary, routes: list[Route], user: User | None, now: float
) -> QueueRecord:
    route = _choose_route(routes, user, now)
    availability = route.availability
    reason = availability.get_reason(now)
    share = route.share or next(iter(queue.shares), None)
    published_at = get_time(share.entry, "GLUE2EntityCreationTime") if share else None
    sources = {"1.3": queue.ce, "2.0": queue.shares}
    figures = route.figures if user else summary.figures
    return QueueRecord(
        id=queue.id,
        site=queue.site,
        host=queue.host,
        name=queue.name,
        endpoint=route.url,
        interface=route.interface,
        batch_system=queue.batch_system,
        glue=tuple(version for version, source in sources.items() if source),
        vos=summary.vos,
        denied=summary.denied,
        available=reason is None,
        reason=reason,
        state=route.state,
        health=route.endpoint.health if route.endpoint else None,
        downtime=availability.get_downtime(now),
        published_at=published_at,
        data_age_seconds=get_data_age(published_at, now),
        node_types=_get_node_types([route] if user else routes),
        vo_figures=summary.vo_figures,
        **figures._asdict(),
    )


def _get_node_types(routes: list[Route]) -> tuple[NodeType, ...]:
    distinct_groups = dict.fromkeys(route.node_groups for route in routes)
    groups = (group for groups in distinct_groups if groups is not UNKNOWN_NODES for group in groups)
    return tuple(dict.fromkeys(group.node_type for group in groups))


def _summarize_queue(queue: ComputeQueue, now: float, budget: WorkBudget) -> Steps[_QueueSummary]:
    principal_sets: dict[PrincipalSet, None] = {}
    routes_by_vo: dict[str, list[Route]] = defaultdict(list)
    route_figures = []
    for route in queue.routes:
        route_figures.append(route.figures)
        principal_sets |= dict.fromkeys(route.policy.required + route.policy.excluded)
        for vo in route.policy.possible_vos:
            routes_by_vo[vo].append(route)
        yield
    names: dict[Principal, str] = {}
    for users in principal_sets:
        if len(names) < MAX_LISTED_PRINCIPALS and not budget.is_exceeded:
            names.update(islice(users.names.items(), MAX_LISTED_PRINCIPALS))
    vo_figures = []
    denied = []
    # By VO: whether its members need no role or group. The sort order puts ANY_VO first, and a VO before its FQANs.
    is_vo_admitted = {ANY_VO: False}
    for principal, name in sorted(names.items(), key=_get_sort_key)[:MAX_LISTED_PRINCIPALS]:
        if principal.dn or len(name) >= MAX_NAME_CHARACTERS or not name.isprintable():
            continue
        fqan = "/" + name.removeprefix("/") if principal.fqan else None
        user = _get_principal_user(principal.vo, fqan)
        possible_routes = dict.fromkeys([*routes_by_vo[principal.vo], *routes_by_vo[ANY_VO]])
        if not budget.try_spend(1 + len(possible_routes)):
            break
        routes = yield from _select_routes(possible_routes, user, _ANY_JOB)
        if routes:
            vo_figures.append(_build_vo_figures(principal.vo, fqan, _choose_route(routes, user, now), now))
        elif is_vo_admitted.get(principal.vo, is_vo_admitted[ANY_VO]):
            denied.append(fqan or principal.vo)
        if fqan is None:
            is_vo_admitted[principal.vo] = bool(routes)
    return _QueueSummary(
        figures=apply_highest_limits(_get_queue_load(queue), route_figures),
        vos=tuple(figures.vo for figures in vo_figures if figures.fqan is None),
        denied=tuple(denied),
        vo_figures=tuple(vo_figures),
    )


def _get_sort_key(item: tuple[Principal, str]) -> tuple[str, bool, str]:
    principal, name = item
    return principal.vo, principal.fqan is not None, name


def _build_vo_figures(vo: str, fqan: str | None, route: Route, now: float) -> VoFigures:
    reason = route.availability.get_reason(now)
    # The job counts are those of the share, or else of the VO view, or else of the whole CE.
    if route.share and route.share.rules:
        counted_vos = route.share.rules.grants.vos
    elif route.view and route.view.entry and not route.share:
        counted_vos = route.view.rules.grants.vos
    elif route.ce:
        counted_vos = route.ce.rules.grants.vos
    else:
        counted_vos = route.policy.required[0].vos
    return VoFigures(
        vo=vo,
        fqan=fqan,
        exclusive=vo != ANY_VO and counted_vos == {vo},
        available=reason is None,
        reason=reason,
        state=route.state,
        **route.figures._asdict(),
    )


def _get_queue_load(queue: ComputeQueue) -> Figures:
    """Return the load of the CE, or else of a share that covers the whole queue, or else of all shares together."""
    if queue.ce:
        return read_figures(ce=queue.ce.entry)
    principal_count = len({principal for share in queue.shares for principal in share.rules.grants.names})
    for share in sorted(queue.shares, key=lambda share: bool(share.rules)):
        if not share.rules or len(share.rules.grants.names) == principal_count:
            return read_figures(share=share.entry)
    return sum_loads([read_figures(share=share.entry) for share in queue.shares])
