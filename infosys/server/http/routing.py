"""Dispatch of a request to its handler, and conversion of errors to responses."""

import logging
from http import HTTPStatus
from importlib import import_module

from twisted.internet.defer import CancelledError

from infosys.errors import UserError, escape_unprintable
from infosys.server.http.messages import Handler, HttpError, Request, Response

log = logging.getLogger(__name__)

# By the first segment of the path. A module is imported by its first request, which keeps an idle node small.
_ROUTE_MODULES = {
    "health": __name__,
    "ready": __name__,
    "arex": "infosys.server.http.arex",
    "api": "infosys.server.http.api",
    "match": "infosys.server.http.match",
    "metrics": "infosys.server.http.metrics",
}
_DEFAULT_ROUTE_MODULE = "infosys.server.web"


async def handle_request(request: Request) -> Response:
    """Return the response to `request`. An unexpected exception is logged, and its text is not sent."""
    try:
        return await _find_handler(request)(request)
    except UserError as error:
        return Response.from_error(error)
    except CancelledError:
        raise
    except Exception:
        log.exception("failed to handle %s %s", request.method, escape_unprintable(request.path))
        return Response.from_error(HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "internal error"))


def _find_handler(request: Request) -> Handler:
    """Find the route of `request`. The route `METHOD *` of a module takes the paths that have no other route."""
    module_name = _ROUTE_MODULES.get(request.path.split("/")[1], _DEFAULT_ROUTE_MODULE)
    routes: dict[str, Handler] = import_module(module_name).ROUTES
    route = f"{request.method} {request.path}"
    if route in routes:
        return routes[route]
    allowed_methods = [method for method, path in map(str.split, routes) if path == request.path]
    if allowed_methods:
        message = f"method {request.method[:20]} is not allowed for this path; use {' or '.join(allowed_methods)}"
        raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, message, {"Allow": ", ".join(allowed_methods)})
    return routes.get(f"{request.method} *", reject_unknown_path)


async def reject_unknown_path(request: Request) -> Response:
    """Raise the error 404 for the path of `request`."""
    raise HttpError(HTTPStatus.NOT_FOUND, f"nothing is served at {request.path[:200]!r}")


async def _get_health(request: Request) -> Response:
    return Response(b"up\n")


async def _get_readiness(request: Request) -> Response:
    if request.context.ready:
        return Response(b"ready\n")
    return Response(b"not ready\n", status=HTTPStatus.SERVICE_UNAVAILABLE)


ROUTES: dict[str, Handler] = {"GET /health": _get_health, "GET /ready": _get_readiness}
