"""Rendering of templates to responses. All values are escaped, and the Content-Security-Policy is a second guard."""

from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from infosys.errors import UserError, escape_unprintable
from infosys.server.http.messages import Handler, Request, Response, get_error_status, run_steps_in_body
from infosys.server.web import formatting
from infosys.steps import Steps

STATIC_FILE_TYPES = {"style.css": "text/css", "copy.js": "text/javascript", "icon.svg": "image/svg+xml"}

_HTML = "text/html; charset=utf-8"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_DEFERRED_MARKER = b"<!-- deferred -->"

_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(version=version("infosys"), banner="")
_environment.filters.update(
    printable=escape_unprintable,
    number=formatting.format_number,
    counted=formatting.format_count,
    duration=formatting.format_duration,
    timestamp=formatting.to_timestamp,
    utc=formatting.format_utc,
    unescape_dn=formatting.unescape_dn,
)


def set_banner(text: str) -> None:
    """Show `text` at the top of every page."""
    _environment.globals["banner"] = text


def compile_templates() -> Steps[None]:
    """Compile all templates, which the first use of each would otherwise do."""
    for name in _environment.list_templates():
        _environment.get_template(name)
        yield


def build_url(request: Request, path: str, /, **parameters: object) -> str:
    """Return the URL of `path` with the non-empty `parameters`.

    It is relative to the page of `request`, so that a proxy can serve the pages under any prefix.
    """
    url = request.root_url + path.removeprefix("/")
    query = urlencode({name: value for name, value in parameters.items() if value}, errors="replace")
    return f"{url}?{query}" if query else url


def _build_current_url(request: Request, /, **changed_parameters: object) -> str:
    parameters = {name: request.get_parameter(name) for name in request.query}
    return build_url(request, request.path, **parameters | changed_parameters)


def render_html(request: Request, template_name: str, /, **values: object) -> bytes:
    """Render the template `template_name` with `values`, for `request`."""
    html = _environment.get_template(f"{template_name}.html").render(
        request=request,
        url=partial(build_url, request),
        current_url=partial(_build_current_url, request),
        hostname=request.context.identity.hostname,
        is_ready=request.context.ready,
        now=request.context.reactor.seconds(),
        **values,
    )
    return html.encode(errors="replace")


def render_page(
    request: Request, template_name: str, status: HTTPStatus = HTTPStatus.OK, /, **values: object
) -> Response:
    """Return a response with `status` and the output of `render_html`."""
    return Response(render_html(request, template_name, **values), _HTML, status, _SECURITY_HEADERS)


def stream_page(html: bytes, deferred_html: Steps[bytes]) -> Response:
    """Send `html` up to its marker at once, so that it can be read while `deferred_html` is computed."""

    def generate_body() -> Iterator[bytes]:
        head, _, tail = html.partition(_DEFERRED_MARKER)
        yield head
        yield (yield from run_steps_in_body(deferred_html)) + tail

    return Response(generate_body(), _HTML, headers=_SECURITY_HEADERS)


def render_errors(handler: Handler) -> Handler:
    """Wrap `handler`, so that a UserError is reported as a page and not as JSON."""

    async def handle_page_request(request: Request) -> Response:
        try:
            return await handler(request)
        except UserError as error:
            status = get_error_status(error)
            return render_page(request, "error", status, error=error, status=status)

    return handle_page_request


async def get_static_file(request: Request) -> Response:
    """Return the file in STATIC_FILE_TYPES that the path of `request` names."""
    name = request.path.removeprefix("/static/")
    content = files(__package__).joinpath("static", name).read_bytes()
    return Response(content, f"{STATIC_FILE_TYPES[name]}; charset=utf-8")
