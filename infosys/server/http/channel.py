"""HTTP connections: limits on requests, back-pressure on responses, and clients that half-close."""

# mypy: allow-untyped-calls

import logging
import re
from dataclasses import replace
from http import HTTPStatus
from io import BytesIO
from typing import Any
from urllib.parse import parse_qs, unquote

import msgspec
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IHalfCloseableProtocol
from twisted.internet.protocol import Factory, connectionDone
from twisted.python.failure import Failure
from twisted.web import http
from zope.interface import implementer

from infosys.errors import escape_unprintable
from infosys.hostname import is_loopback
from infosys.runtime.timer import Timer
from infosys.server.address_counter import get_client_key
from infosys.server.context import ServerContext
from infosys.server.http.encoding import encode_response
from infosys.server.http.messages import Request
from infosys.server.http.routing import handle_request

log = logging.getLogger(__name__)

# Closing with unread input resets the connection, and a client that is still sending would not see the error.
_CLOSE_DELAY_SECONDS = 2
# Every response begins with these bytes, so they can be sent before its status is known.
_STATUS_LINE_PREFIX = b"HTTP/1."
_PROBE_INTERVAL_SECONDS = 0.25
# ARC sends absolute URIs, some with an empty path.
_REQUEST_TARGET = re.compile(
    r"(?:https?://(?P<host>[^/?]*))?(?P<path>[^?]*)\??(?P<query>.*)", re.IGNORECASE | re.DOTALL
)
_PROXY_HEADERS = frozenset({"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"})


def build_http_factory(context: ServerContext) -> Factory[Any]:
    """Return a factory for HTTP connections to the node of `context`."""
    return Factory.forProtocol(lambda: _HttpConnection(context))


class _HttpExchange(http.Request):
    """One request and its response."""

    def __init__(self, channel: _HttpConnection, queued: object = None) -> None:
        super().__init__(channel, parsePOSTFormSubmission=False)
        self._connection = channel  # Twisted clears `self.channel` when the exchange ends
        self._context = channel.context
        self._body = self.content = BytesIO()

    def gotLength(self, length: int | None) -> None:
        max_bytes = self._context.settings.limits.http_body_bytes
        if length is not None and length > max_bytes and not self._connection.is_rejected:
            self.requestHeaders.removeHeader(b"expect")
            self._context.record_rejection("http_body_bytes", self._connection.getPeer().host)
            message = f"the request body exceeds limits.http_body_bytes ({max_bytes})"
            self._connection.reject_request(HTTPStatus.CONTENT_TOO_LARGE, message)

    def handleContentChunk(self, data: bytes) -> None:
        self.gotLength(self._body.tell() + len(data))
        if not self._connection.is_rejected:
            self._body.write(data)

    def process(self) -> None:
        if not self._connection.is_rejected:
            finished = self.notifyFinish()
            responding = Deferred.fromCoroutine(self._send_response())
            finished.addErrback(lambda _: responding.cancel())

    async def _send_response(self) -> None:
        connection = self._connection
        scheduler = self._context.scheduler
        connection.is_responding = True
        try:
            await connection.wait_until_drained()
            request = self._build_request()
            if scheduler.is_iteration_overdue():
                await scheduler.wait_for_slice((request.client_key, "unread"))
            response = encode_response(request, await handle_request(request))
            self.setResponseCode(response.status)
            for name, value in response.headers.items():
                self.setHeader(name, value)
            for index, chunk in enumerate(() if self.method == b"HEAD" else response.chunks):
                if index > 0:
                    await connection.wait_until_drained()
                    await scheduler.wait_for_slice(request.client_key)
                self.write(chunk)
            if connection.is_open:
                connection.is_responding = False
                connection.start_timeout("idle_seconds")
                self.finish()
        except CancelledError:
            connection.abort_connection()
        except Exception:
            # The status may have been sent. Only a reset tells the client that the body is incomplete.
            log.exception("failed to send %s", escape_unprintable(self.path.decode(errors="replace")))
            connection.abort_connection()

    def _build_request(self) -> Request:
        target = _REQUEST_TARGET.fullmatch(self.uri.decode(errors="replace"))
        assert target
        headers = {
            name.decode().lower(): b", ".join(values).decode("latin-1")
            for name, values in self.requestHeaders.getAllRawHeaders()
        }
        # Only HTTP/1.0 tools send no host, and no browser is one of them.
        authority = target["host"] or headers.get("host") or "localhost"
        caller = self._context.identify_caller(self._connection.transport)
        # A proxy on this host forwards remote clients. So does a browser, for a page whose name resolves to loopback.
        if caller.local and (_PROXY_HEADERS & headers.keys() or not _is_loopback_authority(authority)):
            caller = replace(caller, local=False)
        is_secure = self._connection.isSecure() or headers.get("x-forwarded-proto") == "https"
        return Request(
            method="GET" if self.method == b"HEAD" else self.method.decode(),
            path="/" + "/".join(filter(None, unquote(target["path"]).split("/"))),
            root_url="../" * (target["path"].count("/") - 1) or "./",
            query=parse_qs(target["query"], keep_blank_values=True),
            headers=headers,
            body=self._body.getvalue(),
            origin=f"{'https' if is_secure else 'http'}://{authority}",
            caller=caller,
            client_key=get_client_key(self._connection.getPeer().host),
            context=self._context,
        )


@implementer(IHalfCloseableProtocol)
class _HttpConnection(http.HTTPChannel):
    """One timeout runs whenever the client has to send a request or to read. Received bytes do not restart it."""

    requestFactory: Any = _HttpExchange
    factory: Any
    transport: Any

    def __init__(self, context: ServerContext) -> None:
        super().__init__()
        self.context = context
        self.is_open = True
        self.is_responding = False
        self.is_rejected = False  # if so, all further input is discarded
        self._is_input_closed = False
        self._is_output_paused = False
        self._drained: Deferred[None] | None = None
        self._timeout = Timer(context.reactor)
        self._probe_timer = Timer(context.reactor)
        self._probe_byte_count = 0
        self._are_headers_sent = False

    def makeConnection(self, transport: Any) -> None:
        self.factory = None  # with a factory, Twisted writes an access log
        super().makeConnection(transport)
        self.start_timeout("handshake_seconds")

    def dataReceived(self, data: bytes) -> None:
        if self.is_rejected:
            return
        try:
            super().dataReceived(data)
        except ValueError:  # Twisted does not catch this for a Content-Length with thousands of digits
            self.reject_request(HTTPStatus.BAD_REQUEST, "invalid Content-Length header")

    def readConnectionLost(self) -> None:
        """Finish the requests that have arrived, and then close."""
        self._is_input_closed = True
        if self.is_responding:
            self._probe_timer.schedule(_PROBE_INTERVAL_SECONDS, self._probe_client)
        else:
            self.loseConnection()

    def _probe_client(self) -> None:
        """Send the next byte of the status line, to find out whether the client has closed in both directions.

        Both kinds of close look the same until data is sent. A closed socket answers with a reset, so the next write
        fails, and the request's work is cancelled.
        """
        next_byte = _STATUS_LINE_PREFIX[self._probe_byte_count : self._probe_byte_count + 1]
        if next_byte and self.is_responding and not self._are_headers_sent:
            self._probe_byte_count += 1
            self._probe_timer.schedule(_PROBE_INTERVAL_SECONDS, self._probe_client)
            self.transport.write(next_byte)

    def writeHeaders(self, version: bytes, code: bytes, reason: bytes, headers: Any) -> None:
        self._are_headers_sent = True
        super().writeHeaders(version[self._probe_byte_count :], code, reason, headers)

    def requestDone(self, request: Any) -> None:
        self._are_headers_sent = False
        self._probe_byte_count = 0
        super().requestDone(request)  # starts the next pipelined request, if there is one
        if self._is_input_closed:
            self.readConnectionLost()

    def writeConnectionLost(self) -> None:
        """Do nothing: IHalfCloseableProtocol requires this method, but the server never half-closes."""

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.is_open = False
        self._timeout.cancel()
        self._probe_timer.cancel()
        super().connectionLost(reason)

    def abort_connection(self) -> None:
        self.transport.abortConnection()

    def start_timeout(self, limit_name: str) -> None:
        """Abort the connection after the number of seconds in the setting `limits.<limit_name>`."""

        def expire_connection() -> None:
            self.context.record_rejection(limit_name, self.getPeer().host)
            self.abort_connection()

        self._timeout.schedule(getattr(self.context.settings.limits, limit_name), expire_connection)

    def reject_request(self, status: HTTPStatus, message: str) -> None:
        """Answer a request that has not been read completely with `status` and `message`, and close."""
        self.is_rejected = True
        body = msgspec.json.encode({"error": message})
        self.transport.write(
            b"HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
            % (status, status.phrase.encode(), len(body), body)
        )
        self._timeout.schedule(_CLOSE_DELAY_SECONDS, self.abort_connection)

    async def wait_until_drained(self) -> None:
        """Wait until the client has read the buffered output. No timeout runs after that, as the server is next."""
        if self._is_output_paused:
            self.start_timeout("slow_reader_seconds")
            self._drained = Deferred()
            await self._drained
        self._timeout.cancel()

    def pauseProducing(self) -> None:
        self._is_output_paused = True
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self._is_output_paused = False
        super().resumeProducing()
        if self._drained is not None and not self._drained.called:
            self._drained.callback(None)


def _is_loopback_authority(authority: str) -> bool:
    return is_loopback(re.sub(r":\d*$", "", authority).strip("[]").lower())
