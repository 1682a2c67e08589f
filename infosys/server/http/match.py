"""`POST /match`: the body is a JDL or ADL job, and the query parameters are the options."""

import logging
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from twisted.internet.defer import DeferredSemaphore
from twisted.internet.threads import deferToThreadPool

from infosys.broker import Options, Policy, Report, candidates
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.matchmaker import match_jobs, read_jobs
from infosys.config.settings import Matchmaking
from infosys.errors import UserError
from infosys.file_changes import FileSignature, get_file_signature
from infosys.server.http.messages import BusyError, Handler, HttpError, Request, Response

log = logging.getLogger(__name__)

# Matching runs in threads, so that a costly job delays neither the reactor nor a cheap job. The reactor's pool has
# ten threads, and the other four are for resolving host names.
MAX_RUNNING_JOBS = 6
MAX_WAITING_JOBS = 200
_thread_semaphore = DeferredSemaphore(MAX_RUNNING_JOBS)
# These parameters are true when they have no value.
_FLAG_PARAMETERS = ("explain", "plan")


class _PolicyResult(NamedTuple):
    policy: Policy | None
    error: str = ""


@lru_cache(maxsize=1)
def _load_policy(settings: Matchmaking, catalogue_signature: FileSignature | None) -> _PolicyResult:
    """Load the policy. A failure is cached too, so it is logged once for each `catalogue_signature`."""
    try:
        return _PolicyResult(Policy(settings))
    except (UserError, OSError) as error:
        log.error("cannot match jobs: %s", error)
        return _PolicyResult(None, str(error))


def _get_policy(settings: Matchmaking, is_operator: bool) -> Policy:
    """Return the policy of `settings`, which is loaded again when the catalogue file changes."""
    policy, error = _load_policy(settings, get_file_signature(settings.catalogue) if settings.catalogue else None)
    if policy is None:
        message = error if is_operator else "the matchmaking settings of this node are invalid; see its log"
        raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, message)
    return policy


async def match_description(request: Request, description: bytes, options: Options) -> Report:
    """Match the job `description` against the queues that the caller of `request` may see. No job can read a file."""
    if len(_thread_semaphore.waiting) >= MAX_WAITING_JOBS:
        raise BusyError(f"{MAX_WAITING_JOBS} jobs are already waiting to be matched")
    view = await request.wait_for_view()
    reactor = request.context.reactor
    thread_pool = reactor.getThreadPool()
    settings = request.context.settings.matchmaking
    async with _thread_semaphore:
        visible_candidates = await request.run_steps(candidates(view))
        policy = await deferToThreadPool(reactor, thread_pool, _get_policy, settings, view.is_operator)
        evaluation = EvaluationContext(options.seed)

        def parse_and_match() -> Report:
            jobs = read_jobs(description, "job", evaluation)
            return match_jobs(jobs, visible_candidates, options, policy, evaluation)

        try:
            return await deferToThreadPool(reactor, thread_pool, parse_and_match)
        finally:
            evaluation.cancel()  # stops the thread if the client has disconnected


def _parse_options(request: Request) -> Options:
    values = {}
    for name in request.query:
        value = request.get_parameter(name)
        if value or name in _FLAG_PARAMETERS:
            values[name] = value or "true"
    try:
        return msgspec.convert(values, Options, strict=False)
    except msgspec.ValidationError as error:
        known_names = ", ".join(Options.__struct_fields__)
        raise UserError(f"invalid query parameter: {error}; the parameters are {known_names}") from None


async def _match_posted_job(request: Request) -> Response:
    return Response.from_json(await match_description(request, request.body, _parse_options(request)))


ROUTES: dict[str, Handler] = {"POST /match": _match_posted_job}
