"""What the remote feeds share, without importing twisted.web: endpoints, timeouts and the limit on concurrent pulls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.abstract import isIPAddress, isIPv6Address
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint, TCP6ClientEndpoint

from infosys.runtime.timer import Timer
from infosys.sources.spec import SourceContext, SourceError, SourceErrorCode

# A pull that waits longer for its server lets the next one start, so that slow servers do not delay the others.
ACTIVE_PULL_SECONDS = 0.5


@dataclass
class ResponseCache:
    """The latest HTTP response from one URL, if it had validators for a conditional request."""

    conditional_headers: dict[bytes, list[bytes]] = field(default_factory=dict)
    compressed_body: bytes = b""


def build_tcp_endpoint(reactor: Any, host: str, port: int, timeout_seconds: float) -> Any:
    """Return a client endpoint for `host` and `port`. An IP address needs no thread to resolve it."""
    if isIPAddress(host):
        return TCP4ClientEndpoint(reactor, host, port, timeout_seconds)
    if isIPv6Address(host):
        return TCP6ClientEndpoint(reactor, host, port, timeout_seconds)
    return HostnameEndpoint(reactor, host, port, timeout_seconds)


def build_timeout_error(timeout_seconds: float) -> SourceError:
    """Return the error for a response that was not complete after `timeout_seconds`."""
    return SourceError(f"no complete response within {timeout_seconds:g} s", code=SourceErrorCode.RESPONSE_TIMEOUT)


@asynccontextmanager
async def acquire_pull_permit(context: SourceContext) -> AsyncIterator[Timer]:
    """Hold a permit from each pull semaphore of `context`.

    The permit for active pulls is released after ACTIVE_PULL_SECONDS, unless the yielded timer is cancelled. Cancel it
    when the response has arrived: that bounds the number of responses in memory.
    """
    is_held = True

    def release_active_permit() -> None:
        nonlocal is_held
        if is_held:
            is_held = False
            context.active_pull_semaphore.release()

    async with context.open_pull_semaphore:
        await context.active_pull_semaphore.acquire()
        release_timer = Timer(context.reactor)
        release_timer.schedule(ACTIVE_PULL_SECONDS, release_active_permit)
        try:
            yield release_timer
        finally:
            release_timer.cancel()
            release_active_permit()
