"""The pages for the queue list and for one queue."""

from collections.abc import Callable
from http import HTTPStatus
from itertools import batched

from infosys.glue.access_rules import ANY_VO
from infosys.glue.queue_record import QueueQuery, QueueRecord
from infosys.server.http.messages import HttpError, Request, Response
from infosys.server.http.queues import QueueListing, build_queue_listing, parse_queue_query
from infosys.server.web.pagination import get_page, sort_rows
from infosys.server.web.rendering import render_page
from infosys.steps import Steps

# A longer menu is of no use, and slow to render. Any VO or site can still be given in the URL.
_MAX_MENU_ITEMS = 5000
_SITE_NAMES_PER_PAGE = 200
_QUEUES_PER_STEP = 500

_SORT_KEYS: dict[str, Callable[[QueueRecord], object]] = {
    "site": lambda queue: queue.site.lower(),
    "queue": lambda queue: queue.name.lower(),
    "system": lambda queue: queue.batch_system.lower(),
    "state": lambda queue: (queue.available, queue.state),
    "running": lambda queue: queue.running_jobs,
    "waiting": lambda queue: queue.waiting_jobs,
    "free": lambda queue: queue.free_slots,
    "wait": lambda queue: queue.estimated_wait_seconds,
    "wall": lambda queue: queue.max_wall_seconds,
}


async def _list_queues(request: Request, query: QueueQuery) -> QueueListing:
    view = await request.wait_for_view()
    return await request.run_steps(build_queue_listing(view, query, request.context.reactor.seconds()))


async def show_queues(request: Request) -> Response:
    """Show the queues that `request` selects, with the same parameters as `/api/queues`."""
    query = parse_queue_query({name: request.get_parameter(name) for name in QueueQuery.__struct_fields__})
    listing = await _list_queues(request, query)
    all_queues = (await _list_queues(request, QueueQuery())).records
    site_names = {queue.site for queue in all_queues} - {""}
    vo = (query.vo or "").lower()
    unsupporting_sites: set[str] = set()
    if vo and not query.site:
        vo_queues = (await _list_queues(request, QueueQuery(vo=query.vo, fqan=query.fqan))).records
        unsupporting_sites = site_names - {queue.site for queue in vo_queues}
    vo_names = await request.run_steps(_collect_vo_names(all_queues))
    return render_page(
        request,
        "queues",
        query=query,
        queues=get_page(request, sort_rows(request, listing.records, _SORT_KEYS)),
        vo=vo,
        vo_menu=_build_menu(vo_names, vo),
        site_menu=_build_menu(site_names, query.site or ""),
        unsupporting_sites=get_page(request, sorted(unsupporting_sites, key=str.lower), _SITE_NAMES_PER_PAGE, "sites"),
        truncated_sites=listing.truncated_sites,
    )


def _collect_vo_names(queues: list[QueueRecord]) -> Steps[set[str]]:
    names: set[str] = set()
    for batch in batched(queues, _QUEUES_PER_STEP, strict=False):
        names.update(figures.vo for queue in batch for figures in queue.vo_figures)
        yield
    return names - {ANY_VO}


def _build_menu(names: set[str], selected_name: str) -> list[str]:
    menu = sorted(names, key=str.lower)[:_MAX_MENU_ITEMS]
    if selected_name and selected_name not in menu:
        menu.insert(0, selected_name)
    return menu


async def show_queue(request: Request) -> Response:
    """Show the queue that the parameter `id` of `request` names."""
    queue_id = request.get_parameter("id")
    all_queues = (await _list_queues(request, QueueQuery())).records
    queue = next((queue for queue in all_queues if queue.id == queue_id), None)
    if queue is None:
        raise HttpError(HTTPStatus.NOT_FOUND, f"there is no queue with the ID {queue_id!r}")
    return render_page(
        request,
        "queue",
        queue=queue,
        node_types=get_page(request, queue.node_types, parameter="nodes"),
        vo_figures=get_page(request, queue.vo_figures),
    )
