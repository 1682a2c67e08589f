"""The web pages. They are read-only, and rendered on the server from the view that LDAP gives the same caller."""

from infosys.server.http.messages import Handler
from infosys.server.http.routing import reject_unknown_path
from infosys.server.web import matching, overview, queues, sources, tree
from infosys.server.web.rendering import STATIC_FILE_TYPES, get_static_file, render_errors

_PAGE_ROUTES: dict[str, Handler] = {
    "GET /": overview.show_overview,
    "GET /sources": sources.show_sources,
    "GET /source": sources.show_source,
    "GET /registrations": sources.show_registrations,
    "GET /queues": queues.show_queues,
    "GET /queue": queues.show_queue,
    "GET /tree": tree.show_tree,
    "GET /matching": matching.show_match,
    "POST /matching": matching.submit_job,
    "GET *": reject_unknown_path,
}
ROUTES: dict[str, Handler] = {
    **{route: render_errors(handler) for route, handler in _PAGE_ROUTES.items()},
    **{f"GET /static/{name}": get_static_file for name in STATIC_FILE_TYPES},
}
