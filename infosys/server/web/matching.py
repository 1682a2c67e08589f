"""The page that shows where a pasted job could run, and why it could not run elsewhere. It submits nothing."""

from dataclasses import replace
from http import HTTPStatus
from urllib.parse import parse_qs

import msgspec

from infosys.broker import Options
from infosys.errors import UserError
from infosys.server.http.match import match_description
from infosys.server.http.messages import Request, Response, get_error_status
from infosys.server.web.pagination import get_page
from infosys.server.web.rendering import build_url, render_page

# Many proxies reject a request line of more than 8 KiB.
_MAX_URL_LENGTH = 7000
_MATCHES_PER_PAGE = 25
_OPTION_NAMES = ("vo", "fqan", "ce")
# The VO is in the job and not in the form's field, where it would override the VO of a job that replaces this one.
_EXAMPLE_JOB = """\
Executable = "/bin/hostname";
VirtualOrganisation = "ops";
Requirements = other.GlueCEPolicyMaxObtainableWallClockTime >= 720;
Rank = other.GlueCEStateFreeJobSlots;
"""


async def show_match(request: Request) -> Response:
    """Show the form, and the result for the parameter `job` of `request` if there is one."""
    job = request.get_parameter("job")
    options = {name: request.get_parameter(name).strip() for name in _OPTION_NAMES}
    if not job.strip():
        return render_page(request, "matching", job=_EXAMPLE_JOB, **options, error=None, report=None)
    try:
        report = await match_description(request, job.encode(), _parse_options(options))
    except UserError as error:
        return render_page(request, "matching", get_error_status(error), job=job, **options, error=error, report=None)
    answers = get_page(request, report.nodes or [report], page_size=1, parameter="node")
    matches = get_page(request, answers.rows[0].matches, _MATCHES_PER_PAGE)
    return render_page(
        request, "matching", job=job, **options, error=None, report=report, answers=answers, matches=matches
    )


def _parse_options(options: dict[str, str]) -> Options:
    try:
        return msgspec.convert({name: text for name, text in options.items() if text} | {"explain": True}, Options)
    except msgspec.ValidationError as error:
        raise UserError(error) from None


async def submit_job(request: Request) -> Response:
    """Redirect the form in `request` to a URL that can be saved and shared. A longer job is answered directly."""
    form_request = replace(request, query=parse_qs(request.body.decode(errors="replace")) | request.query)
    parameters = {name: form_request.get_parameter(name) for name in ("job", *_OPTION_NAMES, "node", "page")}
    url = build_url(request, request.path, **parameters)
    if len(url) > _MAX_URL_LENGTH:
        return await show_match(form_request)
    return Response(b"", status=HTTPStatus.SEE_OTHER, headers={"Location": url})
