"""The pages for the list of sources, for one source, and for the GRRP registrations."""

from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from twisted.internet import defer

from infosys.directory.view import View
from infosys.server.http.messages import HttpError, Request, Response
from infosys.server.web.hints import DIAGNOSTIC_HINTS, SOURCE_ERROR_HINTS
from infosys.server.web.pagination import get_page, sort_rows
from infosys.server.web.rendering import render_page
from infosys.sources.status import SourceStatus

# Long enough for a healthy provider to run, and short enough that the page about a hung provider still loads.
_REFRESH_TIMEOUT_SECONDS = 2

_SORT_KEYS: dict[str, Callable[[SourceStatus], object]] = {
    "name": lambda source: source.name.lower(),
    "state": lambda source: source.state,
    "age": lambda source: None if source.last_success is None else -source.last_success,
    "entries": lambda source: source.entry_count,
    "duration": lambda source: source.runs[-1].duration_seconds if source.runs else None,
    "faults": lambda source: (source.data_error_count, source.data_warning_count),
}


async def get_view_with_timeout(request: Request) -> View:
    """Return the view of the caller of `request`. Wait briefly for on-demand sources, and not at all for readiness."""
    context = request.context
    if context.ready:
        with suppress(defer.TimeoutError):
            refresh = defer.Deferred.fromCoroutine(request.wait_for_view())
            await refresh.addTimeout(_REFRESH_TIMEOUT_SECONDS, context.reactor)
    return context.directory.view(request.caller)


def get_sources_by_severity(request: Request, view: View) -> list[SourceStatus]:
    """Return the sources that the caller of `view` may see at the node of `request`, with the worst first."""
    return sorted(request.context.get_source_statuses(view), key=_get_severity_key)


def _get_severity_key(source: SourceStatus) -> tuple[object, ...]:
    return (
        source.state != "failed",
        not source.error,
        source.data_error_count == 0,
        source.data_warning_count == 0,
        source.name.lower(),
    )


async def show_sources(request: Request) -> Response:
    """Show the sources whose names contain the parameter `name` of `request`."""
    view = await get_view_with_timeout(request)
    substring = request.get_parameter("name").strip().lower()
    sources = [source for source in get_sources_by_severity(request, view) if substring in source.name.lower()]
    page = get_page(request, sort_rows(request, sources, _SORT_KEYS))
    state_error = request.context.source_manager.state_error
    return render_page(request, "sources", sources=page, state_error=state_error, is_operator=view.is_operator)


async def show_source(request: Request) -> Response:
    """Show the source that the parameter `name` of `request` names."""
    view = await get_view_with_timeout(request)
    name = request.get_parameter("name")
    source = next((source for source in request.context.get_source_statuses(view) if source.name == name), None)
    if source is None:
        raise HttpError(HTTPStatus.NOT_FOUND, f"this node has no source named {name!r}")
    diagnostics = sorted(source.diagnostics, key=lambda diagnostic: (not diagnostic.is_error, diagnostic.line))
    return render_page(
        request,
        "source",
        source=source,
        error_hints=SOURCE_ERROR_HINTS,
        diagnostics=get_page(request, diagnostics),
        diagnostic_hints=DIAGNOSTIC_HINTS,
        is_operator=view.is_operator,
    )


async def show_registrations(request: Request) -> Response:
    """Show the registrations that the caller of `request` may see, with the expired ones first."""
    context = request.context
    registrations = context.get_registration_statuses(context.directory.view(request.caller))
    registrations.sort(key=lambda status: (status.status == "VALID", status.giis, status.host, status.port))
    return render_page(request, "registrations", registrations=get_page(request, registrations))
