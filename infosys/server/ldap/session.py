"""One LDAP connection: it reads requests no faster than it answers them, and passes each to its handler."""

# mypy: allow-untyped-calls

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.protocol import Protocol, connectionDone
from twisted.internet.task import LoopingCall
from twisted.python.failure import Failure

from infosys.directory.caller import Caller
from infosys.hostname import is_loopback
from infosys.ldap import ber, framing, messages
from infosys.ldap.ber import BerError
from infosys.ldap.framing import Control, Message, MessageFramer
from infosys.ldap.messages import LdapResult
from infosys.ldap.result import LdapError, ResultCode
from infosys.server.address_counter import get_client_key
from infosys.server.context import ServerContext
from infosys.server.ldap.bind_state import BindState
from infosys.server.ldap.operation import OperationSteps, SuspendedOperation, TimeLimit
from infosys.server.ldap.paging import PagedSearches
from infosys.server.transport import is_tls

log = logging.getLogger(__name__)

# A connection is closed at most this long after its certificate has expired or been revoked.
CREDENTIAL_RECHECK_SECONDS = 60
_REQUESTS_PER_SLICE = 16
_TICK_SECONDS = 1


class RequestHandler(NamedTuple):
    # Takes the session, the message ID, the content of the request, and those of its controls that are supported.
    handle: Callable[[Session, int, bytes, Sequence[Control]], OperationSteps | None]
    supported_controls: Sequence[bytes] = ()


class SessionGroup:
    """The open sessions of a node, with their request handlers, and one timer for the timeouts of all of them."""

    def __init__(self, context: ServerContext, handlers_by_tag: Mapping[int, RequestHandler]) -> None:
        self.context = context
        self.handlers_by_tag = handlers_by_tag
        self.sessions: set[Session] = set()
        self.now = 0  # seconds, counted in ticks: a request reads no clock, and a clock step has no effect
        self._ticker = LoopingCall(self._check_timeouts)
        self._ticker.clock = context.reactor

    def add(self, session: Session) -> None:
        """Check the timeouts of `session` until it is removed."""
        self.sessions.add(session)
        if not self._ticker.running:
            self._ticker.start(_TICK_SECONDS, now=False)

    def remove(self, session: Session) -> None:
        """Stop checking `session`."""
        self.sessions.discard(session)

    def _check_timeouts(self) -> None:
        self.now += _TICK_SECONDS
        for session in list(self.sessions):
            session.check_timeouts()
        if not self.sessions:
            self._ticker.stop()


class Session(Protocol):
    transport: Any

    def __init__(self, group: SessionGroup, host: str) -> None:
        """Create a session in `group` for a client at the IP address `host`."""
        self.group = group
        self.context = group.context
        self.host = host
        self.bind_state = BindState(self.context.directory, is_loopback(host))
        self.paged_searches = PagedSearches()
        self.subscription_count = 0
        self.is_output_paused = False  # the client has not read what was written
        self._operations: dict[int, SuspendedOperation] = {}  # by message ID
        self._framer = MessageFramer(self.context.settings.limits.request_bytes)
        self._deferred_requests: Iterator[Message] | None = None
        self._drain_waiters: list[Deferred[None]] = []
        self._has_received_request = False
        self._last_activity_time = group.now
        self._blocked_since = group.now  # when the wait for the client to read, or to complete a request, began
        self._is_closed = False

    def connectionMade(self) -> None:
        self.transport.registerProducer(self, True)
        self.group.add(self)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._stop_serving()
        self.group.remove(self)

    # Input

    def dataReceived(self, data: bytes) -> None:
        if self._deferred_requests:  # the TLS layer delivers buffered data even while it is paused
            self._deferred_requests = chain(self._deferred_requests, self._framer.feed(data))
        elif not self._is_closed:
            if self._framer.is_idle:
                self._blocked_since = self.group.now
            if self.context.scheduler.is_iteration_overdue():
                self._defer_requests(self._framer.feed(data))
            else:
                self._process_requests(self._framer.feed(data))

    def _process_requests(self, requests: Iterator[Message]) -> None:
        framer = self._framer
        try:
            for request_count, request in enumerate(requests, 1):
                self._dispatch_request(request)
                if self._is_closed or self._framer is not framer:  # StartTLS replaces the framer
                    return
                is_slice_over = request_count == _REQUESTS_PER_SLICE or (
                    request_count > 1 and self.context.scheduler.is_busy()
                )
                if is_slice_over or self.is_output_paused or (self._operations and self._is_at_operation_limit()):
                    self._defer_requests(requests)
                    return
        except BerError as error:
            self.context.record_rejection("malformed", self.host, str(error))
            self._disconnect_with_notice(str(error))

    def _is_at_operation_limit(self) -> bool:
        operation_count = len(self._operations) - self.subscription_count
        return operation_count >= self.context.settings.limits.operations_per_connection

    def _defer_requests(self, requests: Iterator[Message]) -> None:
        self._deferred_requests = requests
        self.transport.pauseProducing()
        self._schedule_deferred_requests()

    def _schedule_deferred_requests(self) -> None:
        if self._deferred_requests:
            # New requests have their own queue. Otherwise, behind a proxy, a lookup would wait for every large search.
            time_slice = self.context.scheduler.wait_for_slice((get_client_key(self.host), "unread"))
            time_slice.addCallback(lambda _: self._process_deferred_requests())

    def _process_deferred_requests(self) -> None:
        requests = self._deferred_requests
        if requests and not self.is_output_paused and not self._is_at_operation_limit():
            self._deferred_requests = None
            self.transport.resumeProducing()
            self._process_requests(requests)

    def _dispatch_request(self, request: Message) -> None:
        """Run the handler of `request` until it ends or first waits. Raise BerError if `request` is malformed."""
        message_id, tag, content, encoded_controls = request
        handler = self.group.handlers_by_tag.get(tag)
        if handler is None:
            raise BerError(f"the operation tag {tag:#04x} is not that of a request")
        if not 0 < message_id <= messages.MAX_INT or message_id in self._operations:
            raise BerError(f"the message ID {message_id} is out of range or in use")
        self._has_received_request = True
        self._last_activity_time = self._blocked_since = self.group.now
        try:
            controls = self._select_controls(tag, encoded_controls, handler) if encoded_controls else ()
            steps = handler.handle(self, message_id, content, controls)
            if steps is None:
                return
            time_limit = None
            for event in steps:
                if not isinstance(event, TimeLimit):
                    self._suspend_operation(message_id, tag, steps, time_limit).resume_after(event)
                    return
                time_limit = event
        except BerError:
            raise
        except Exception as error:
            self._send_error(message_id, tag, error)

    def _select_controls(self, tag: int, encoded_controls: bytes, handler: RequestHandler) -> list[Control]:
        """Return the controls that `handler` supports, or raise the error that the others call for."""
        controls = framing.decode_controls(encoded_controls)
        if controls and self.bind_state.ldap_version == 2:
            raise BerError("LDAPv2 has no controls")
        selected = []
        for control in controls:
            if control.oid in handler.supported_controls:
                selected.append(control)
            elif control.critical and tag in messages.RESPONSE_TAGS:
                message = "a critical control is not supported for this operation"
                raise LdapError(ResultCode.UNAVAILABLE_CRITICAL_EXTENSION, message)
        if len({control.oid for control in selected}) < len(selected):
            raise LdapError(ResultCode.PROTOCOL_ERROR, "the request has the same control twice")
        return selected

    # Operations that wait

    def _suspend_operation(
        self, message_id: int, tag: int, steps: OperationSteps, time_limit: TimeLimit | None
    ) -> SuspendedOperation:
        on_finish = partial(self._finish_operation, message_id, tag)
        operation = SuspendedOperation(self.context, get_client_key(self.host), tag, steps, on_finish)
        self._operations[message_id] = operation
        if time_limit is not None:
            operation.set_time_limit(time_limit)
        return operation

    def _finish_operation(self, message_id: int, tag: int, error: Exception | None) -> None:
        self.abandon_operation(message_id)
        if isinstance(error, BerError):
            self._disconnect_with_notice(str(error))
        elif error:
            self._send_error(message_id, tag, error)

    @property
    def has_operations(self) -> bool:
        return bool(self._operations)

    def get_request_tag(self, message_id: int) -> int | None:
        """Return the tag of the unfinished request with `message_id`, or None if there is none."""
        operation = self._operations.get(message_id)
        return operation.request_tag if operation else None

    def abandon_operation(self, message_id: int) -> None:
        """End the operation with `message_id`, if there is one, without a response."""
        operation = self._operations.pop(message_id, None)
        if operation:
            operation.cancel()
            self._last_activity_time = self.group.now
            self._schedule_deferred_requests()

    def abandon_all_operations(self) -> None:
        """End all operations and paged searches without a response."""
        while self._operations:
            self.abandon_operation(next(iter(self._operations)))
        self.paged_searches.clear()

    def count_subscription(self, delta: int) -> None:
        """Add `delta` to the number of subscriptions, which limits.operations_per_connection does not count."""
        self.subscription_count += delta

    # Output

    def send_response(self, message_id: int, operation: bytes, controls: Sequence[Control] = ()) -> None:
        """Write one message with `message_id`, the encoded `operation` and `controls`."""
        self.transport.write(framing.encode_message(message_id, operation, controls))

    def _send_error(self, message_id: int, request_tag: int, error: Exception) -> None:
        if not isinstance(error, LdapError):
            log.error("internal error in an LDAP operation", exc_info=error)
            error = LdapError(ResultCode.OTHER)
        if request_tag in messages.RESPONSE_TAGS:
            result = LdapResult(error.code, error.matched_dn, error.message)
            self.send_response(message_id, result.encode(messages.RESPONSE_TAGS[request_tag]))

    def wait_until_writable(self) -> OperationSteps:
        """Wait until the client has read the pending output or, if there is none, for the next time slice."""
        if not self.is_output_paused:
            yield None
        while self.is_output_paused:
            waiter = Deferred[None](canceller=self._drain_waiters.remove)
            self._drain_waiters.append(waiter)
            yield waiter

    def pauseProducing(self) -> None:
        if not self.is_output_paused:
            self.is_output_paused = True
            self._blocked_since = self.group.now

    def resumeProducing(self) -> None:
        self.is_output_paused = False
        self._last_activity_time = self.group.now
        # Requests go first. Otherwise a long result would delay the request that abandons it.
        self._process_deferred_requests()
        while self._drain_waiters and not self.is_output_paused:
            self._drain_waiters.pop(0).callback(None)

    def stopProducing(self) -> None:
        pass

    # TLS

    def start_tls(self, server_tls: object) -> None:
        """Start TLS with `server_tls`. Clear text after the request is discarded, so it cannot pass as encrypted."""
        self._framer = MessageFramer(self.context.settings.limits.request_bytes)
        self._has_received_request = False
        self.transport.unregisterProducer()
        self.is_output_paused = False  # the transport pauses the TLS layer if its buffer is still full
        self.transport.start_tls(server_tls, self.context.reactor, self.context.scheduler)

    def identify_certificate(self) -> Caller:
        """Return the caller that the client's certificate identifies now."""
        return replace(self.context.identify_caller(self.transport), local=self.bind_state.view.caller.local)

    # Timeouts and closing

    def check_timeouts(self) -> None:
        """Close the connection if a timeout has passed, or if the bound certificate is no longer valid."""
        now = self.group.now
        if self.paged_searches:
            self.paged_searches.remove_expired(now)
        exceeded_limit = self._find_exceeded_limit()
        caller = self.bind_state.view.caller
        if exceeded_limit:
            self.context.record_rejection(exceeded_limit, self.host)
            self.transport.abortConnection()
        elif (
            caller.subject and not self._is_closed and now - self.bind_state.verified_time > CREDENTIAL_RECHECK_SECONDS
        ):
            if self.identify_certificate() == caller:
                self.bind_state.set_caller(caller, now)
            else:
                self._disconnect_with_notice(
                    "the certificate has expired, has been revoked, or now has different rights"
                )

    def _find_exceeded_limit(self) -> str | None:
        if self.is_output_paused:
            limit_name = "slow_reader_seconds"
            start_time = self._blocked_since
        elif not self._framer.is_idle or (not self._has_received_request and is_tls(self.transport)):
            limit_name = "handshake_seconds"
            start_time = self._blocked_since
        elif not (self._operations or self.paged_searches):
            limit_name = "idle_seconds"
            start_time = self._last_activity_time
        else:
            return None
        elapsed_seconds = self.group.now - start_time - _TICK_SECONDS  # `start_time` is up to one tick early
        return limit_name if elapsed_seconds > getattr(self.context.settings.limits, limit_name) else None

    def _disconnect_with_notice(self, reason: str) -> None:
        """Send a notice of disconnection with `reason` (RFC 4511, 4.4.1), and close."""
        response_name = ber.encode_string(messages.NOTICE_OF_DISCONNECTION, messages.RESPONSE_NAME)
        result = LdapResult(ResultCode.PROTOCOL_ERROR, message=reason)
        self.send_response(framing.UNSOLICITED_MESSAGE_ID, result.encode(messages.EXTENDED_RESPONSE, response_name))
        self.close()

    def close(self) -> None:
        """Close the connection once the client has read the pending output, within limits.slow_reader_seconds."""
        self._stop_serving()
        self.pauseProducing()
        self.transport.unregisterProducer()
        self.transport.loseConnection()

    def _stop_serving(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._deferred_requests = None
            self.abandon_all_operations()
