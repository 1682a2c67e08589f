"""The front page: first the failing sources, and then the size and load of the grid."""

from typing import NamedTuple

from infosys.directory.entry import Entry
from infosys.directory.view import View
from infosys.glue.conversion import batch_by_size
from infosys.server.http.messages import Request, Response
from infosys.server.web.pagination import Page, get_page, get_page_number
from infosys.server.web.rendering import render_html, render_page, stream_page
from infosys.server.web.sources import get_sources_by_severity, get_view_with_timeout
from infosys.server.web.totals import JobCounts, compute_grid_totals
from infosys.steps import Steps

_ROWS_PER_PAGE = 12
_MAX_LISTED_SOURCES = 5


class _JobChart(NamedTuple):
    bars: Page[tuple[str, JobCounts]]
    max_total: int  # the number of jobs that fills the width of a bar


async def show_overview(request: Request) -> Response:
    """Show the overview for `request`. The failing sources are sent first, because the totals can take seconds."""
    for parameter in ("sites", "vos", "hosts"):
        get_page_number(request, parameter)  # raises now; with the totals it would be too late for an error status
    view = await get_view_with_timeout(request)
    sources = get_sources_by_severity(request, view)
    unhealthy_sources = [source for source in sources if source.error or source.data_error_count]
    failing_count = len([source for source in unhealthy_sources if source.error])
    values = {
        "source_count": len(sources),
        "worst_sources": unhealthy_sources[:_MAX_LISTED_SOURCES],
        "failing_count": failing_count,
        "data_error_count": len(unhealthy_sources) - failing_count,
        "state_error": request.context.source_manager.state_error,
        "is_operator": view.is_operator,
    }
    if not request.context.ready:
        return render_page(request, "overview", **values)
    return stream_page(render_html(request, "overview", **values), _render_totals(request, view, len(sources)))


def _render_totals(request: Request, view: View, source_count: int) -> Steps[bytes]:
    totals = yield from compute_grid_totals(view, request.context.reactor.seconds())
    hosts = yield from _find_hosts(view)
    return render_html(
        request,
        "totals",
        source_count=source_count,
        entry_count=view.count_entries(),
        totals=totals,
        hosts=get_page(request, hosts, _ROWS_PER_PAGE, "hosts"),
        site_chart=_build_chart(request, totals.jobs_by_site, "sites"),
        vo_chart=_build_chart(request, totals.jobs_by_vo, "vos"),
    )


def _build_chart(request: Request, jobs_by_name: dict[str, JobCounts], page_parameter: str) -> _JobChart:
    names = sorted(jobs_by_name, key=lambda name: (-jobs_by_name[name].total, name))
    bars = [(name, jobs_by_name[name]) for name in names]
    max_total = max((jobs.total for jobs in jobs_by_name.values()), default=0)
    return _JobChart(get_page(request, bars, _ROWS_PER_PAGE, page_parameter), max(max_total, 1))


def _find_hosts(view: View) -> Steps[list[Entry]]:
    """Return the MDS-2 hosts, sorted by name. A node that is both a GRIS and its GIIS has two entries for one host."""
    result = yield from view.search_text(filter_text="(objectClass=MdsHost)")
    hosts_by_name: dict[str, Entry] = {}
    for batch in batch_by_size(result.entries):
        hosts_by_name |= {entry.get_first_value("Mds-Host-hn") or entry.dn: entry for entry in batch}
        yield
    return [hosts_by_name[name] for name in sorted(hosts_by_name)]
