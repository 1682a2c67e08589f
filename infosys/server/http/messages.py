"""The request that a handler receives, and the response that it returns."""

import hashlib
import os
import time
from collections.abc import Awaitable, Callable, Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec
from pyroaring import FrozenBitMap
from twisted.internet.defer import FirstError

from infosys.directory.caller import Caller
from infosys.directory.view import View
from infosys.errors import UserError
from infosys.ldap.messages import Scope
from infosys.ldap.result import LdapError, ResultCode
from infosys.runtime.scheduler import SLICE_SECONDS
from infosys.server.context import ServerContext
from infosys.steps import Steps, Task

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
XML = "text/xml; charset=utf-8"

# ETags are computed from source names and versions, which some callers may not see, so the hash is keyed.
_ETAG_KEY = os.urandom(16)
_RETRY_AFTER_SECONDS = 5
_STATUS_BY_RESULT_CODE: dict[int, HTTPStatus] = {
    ResultCode.NO_SUCH_OBJECT: HTTPStatus.NOT_FOUND,
    ResultCode.INSUFFICIENT_ACCESS_RIGHTS: HTTPStatus.FORBIDDEN,
    ResultCode.BUSY: HTTPStatus.SERVICE_UNAVAILABLE,
    ResultCode.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
}


class HttpError(UserError):
    """An error with its own status and response headers."""

    def __init__(self, status: HTTPStatus, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


class BusyError(HttpError):
    """A temporary rejection, after which the client should repeat the request."""

    def __init__(self, reason: str) -> None:
        message = f"{reason}; try again in {_RETRY_AFTER_SECONDS} seconds"
        super().__init__(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": str(_RETRY_AFTER_SECONDS)})


def get_error_status(error: UserError) -> HTTPStatus:
    """Return the HTTP status that reports `error`."""
    if isinstance(error, HttpError):
        return error.status
    if isinstance(error, LdapError):
        return _STATUS_BY_RESULT_CODE.get(error.code, HTTPStatus.BAD_REQUEST)
    return HTTPStatus.BAD_REQUEST


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    method: str  # GET for a HEAD request
    path: str  # decoded, without repeated or trailing slashes
    root_url: str  # the relative URL of `/`, such as `./` or `../`
    query: dict[str, list[str]]
    headers: dict[str, str]  # by lowercase name
    body: bytes
    origin: str  # the scheme, host and port that the client used
    caller: Caller
    client_key: Hashable  # the scheduler charges the request's work to this client
    context: ServerContext

    async def wait_for_view(self, base: str = "", scope: Scope = Scope.SUB) -> View:
        """Return the caller's view, after refreshing the on-demand sources that a search of `base` would read."""
        try:
            return await self.context.wait_for_view(self.caller, base, scope)
        except FirstError as error:  # a wait for several sources wraps its cancellation in this
            error.subFailure.raiseException()

    async def run_steps[T](self, steps: Steps[T]) -> T:
        """Run `steps` in this client's time slices, and return their result."""
        return await self.context.scheduler.run_steps(steps, self.client_key)

    def get_parameter(self, name: str, default: str = "") -> str:
        """Return the last value of the query parameter `name`, or `default`."""
        return self.query.get(name, [default])[-1]

    def reject_unknown_parameters(self, *known_names: str) -> None:
        """Raise UserError for a parameter that is not in `known_names`, so that a misspelled filter is not ignored."""
        unknown_names = self.query.keys() - set(known_names)
        if unknown_names:
            raise UserError(f"unknown parameter {min(unknown_names)!r}; expected one of {', '.join(known_names)}")

    def choose_preferred(self, header: str, *choices: str) -> str:
        """Return the one of `choices` with the highest weight in the Accept-style `header`. The first wins a tie."""
        weights = {}
        for item in self.headers.get(header, "").lower().replace(" ", "").split(","):
            try:
                weights[item.partition(";")[0]] = float(item.partition(";q=")[2] or 1)
            except ValueError:
                continue
        return max(choices, key=lambda choice: weights.get(choice, 0))

    def has_cached(self, etag: str) -> bool:
        """Return whether If-None-Match says that the client has the response with `etag`."""
        cached_etags = self.headers.get("if-none-match", "")
        return cached_etags == "*" or etag.removeprefix("W/") in cached_etags


@dataclass(frozen=True, slots=True)
class Response:
    """An iterable `body` is consumed as the client reads.

    Each item should take a few milliseconds at most to produce. An empty item ends the client's time slice.
    """

    body: bytes | Iterable[bytes]
    content_type: str = TEXT
    status: HTTPStatus = HTTPStatus.OK
    headers: Mapping[str, str] = field(default_factory=dict)
    etag: str = ""  # from `compute_etag`; computed from the body if that is bytes

    @classmethod
    def from_json(cls, value: object) -> Response:
        return cls(msgspec.json.encode(value), JSON)

    @classmethod
    def from_error(cls, error: UserError) -> Response:
        headers = error.headers if isinstance(error, HttpError) else {}
        return cls(msgspec.json.encode({"error": str(error)}), JSON, get_error_status(error), headers)


Handler = Callable[[Request], Awaitable[Response]]


def run_steps_in_body[T](steps: Steps[T]) -> Generator[bytes, None, T]:
    """Run `steps` inside a response body. Yield an empty item after the first step, and after each time slice."""
    task = Task(steps)
    slice_end = 0.0
    while not task.advance():
        if time.perf_counter() >= slice_end:
            yield b""
            slice_end = time.perf_counter() + SLICE_SECONDS
    return task.result


def compute_etag(content: bytes | Hashable) -> str:
    """Return an ETag for `content`: a body, or the cache keys of the data from which a body is built."""
    if not isinstance(content, bytes):
        content = msgspec.msgpack.encode(content, enc_hook=FrozenBitMap.serialize)
    return f'W/"{hashlib.blake2b(content, digest_size=12, key=_ETAG_KEY).hexdigest()}"'
