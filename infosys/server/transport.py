"""A TCP server transport for Twisted protocols that costs less for each connection than Twisted's own."""

# mypy: allow-untyped-calls

import socket
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from select import EPOLLIN, EPOLLOUT
from typing import Any

from twisted.internet.address import IPv4Address, IPv6Address
from twisted.internet.error import ConnectionAborted, ConnectionDone, ConnectionLost
from twisted.internet.interfaces import IHalfCloseableProtocol, IPushProducer, ISSLTransport, ITransport
from twisted.python.failure import Failure
from zope.interface import implementer

from infosys.runtime.scheduler import FairScheduler
from infosys.server.poller import SocketPoller

_READ_BYTES = 64 * 1024
# Less output than this is sent after the current batch of events. Waking a client costs more than a one-entry search,
# and a client with several connections is then woken once. With more than this unsent, the producer is paused.
_OUTPUT_BUFFER_BYTES = 64 * 1024
# A flag for each call costs less than the system call that would make each socket non-blocking.
_NON_BLOCKING = int(socket.MSG_DONTWAIT)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # SO_LINGER, with a timeout of zero

_CLOSED_CLEANLY = Failure(ConnectionDone())
_LOST = Failure(ConnectionLost())
_ABORTED = Failure(ConnectionAborted())


@implementer(ITransport, IPushProducer)
class SocketTransport:
    """An accepted socket. It is also a consumer for one streaming producer."""

    def __init__(
        self,
        poller: SocketPoller,
        client_socket: socket.socket,
        peer_address: tuple[Any, ...],
        protocol: Any,
        on_close: Callable[[str], None],
    ) -> None:
        """Serve `protocol` on `client_socket`. `on_close` is called once, with the host in `peer_address`."""
        self.disconnecting = False
        self._poller = poller
        self._socket = client_socket
        self._descriptor = client_socket.fileno()
        self._peer_address = peer_address
        self._protocol = protocol
        self._on_close = on_close
        self._output: list[bytes | memoryview] = []
        self._output_bytes = 0
        self._producer: Any = None
        self._is_producer_paused = False
        self._is_input_paused = False
        self._is_input_finished = False
        self._is_output_blocked = False  # the kernel's send buffer is full
        self._close_reason: Failure | None = None  # once it is set, nothing more is read or written
        poller.register(self._descriptor, self)

    # Called by the poller

    def handle_events(self, event_mask: int) -> None:
        """Read and write as the epoll events in `event_mask` allow."""
        if event_mask & EPOLLOUT:
            self._is_output_blocked = False
            self._send_output()
            self._update_event_mask()
            self._poller.schedule_flush(self)
        if event_mask & EPOLLIN:
            self._read_input()
        elif event_mask != EPOLLOUT:
            self._close_soon(_LOST)

    def flush(self) -> None:
        """Send buffered output. Once all is sent, resume a paused producer or complete a pending close."""
        if self._output:
            self._send_output()
        if self._close_reason:
            self._close(self._close_reason)
        elif self._output:
            return
        elif self._is_producer_paused:
            self._is_producer_paused = False
            if self.disconnecting:
                self._poller.schedule_flush(self)
            self._producer.resumeProducing()
        elif self.disconnecting:
            self._close(_CLOSED_CLEANLY)

    def handle_failure(self, reason: Failure) -> None:
        """Close the connection at once, and pass `reason` to the protocol."""
        self._close(reason)

    def _read_input(self) -> None:
        if self.disconnecting or self._is_input_paused:
            self._update_event_mask()
            return
        try:
            data = self._socket.recv(_READ_BYTES, _NON_BLOCKING)
        except BlockingIOError:
            return
        except OSError:
            self._close_soon(_LOST)
            return
        if data:
            self._protocol.dataReceived(data)
        elif IHalfCloseableProtocol.providedBy(self._protocol):
            self._is_input_finished = True
            self._update_event_mask()
            self._protocol.readConnectionLost()
        else:
            self._send_output()
            self._close_soon(_CLOSED_CLEANLY)

    def _send_output(self) -> None:
        output = self._output
        if self._is_output_blocked or not output:
            return
        data = output[0] if len(output) == 1 else b"".join(output)
        output.clear()
        try:
            sent_bytes = self._socket.send(data, _NON_BLOCKING)
        except BlockingIOError:
            sent_bytes = 0
        except OSError:
            self._close_soon(_LOST)
            return
        self._output_bytes -= sent_bytes
        if self._output_bytes:
            output.append(memoryview(data)[sent_bytes:])
            self._is_output_blocked = True
            self._update_event_mask()

    def _update_event_mask(self) -> None:
        if self._close_reason:
            return
        event_mask = EPOLLOUT if self._is_output_blocked else 0
        if not (self._is_input_paused or self._is_input_finished or self.disconnecting):
            event_mask |= EPOLLIN
        self._poller.set_event_mask(self._descriptor, event_mask)

    def _pause_producer_if_full(self) -> None:
        is_full = self._output_bytes > _OUTPUT_BUFFER_BYTES or self._close_reason is not None
        if is_full and self._producer is not None:
            self._is_producer_paused = True
            self._producer.pauseProducing()

    def _close_soon(self, reason: Failure) -> None:
        """Discard the output and close in `flush`: a protocol does not expect `connectionLost` during its own call."""
        if self._close_reason is None:
            self._close_reason = reason
            self.disconnecting = True
            self._output.clear()
            self._poller.schedule_flush(self)

    def _close(self, reason: Failure) -> None:
        protocol = self._protocol
        if protocol is None:
            return
        self._protocol = None
        self._close_reason = reason
        self.disconnecting = True
        self._output.clear()
        self._poller.unregister(self._descriptor)
        self._socket.close()
        self._on_close(self._peer_address[0])
        producer = self._producer
        if producer is not None:
            self.unregisterProducer()
            producer.stopProducing()
        protocol.connectionLost(reason)

    def start_tls(self, server_tls: Any, clock: Any, scheduler: FairScheduler) -> None:
        """Encrypt all further traffic with `server_tls`, and connect the protocol to the TLS layer.

        The protocol must have no registered producer. `clock` is the reactor, and `scheduler` gives the handshake its
        time slices.
        """
        from infosys.server.tls_transport import wrap_with_tls  # a node without TLS does not load OpenSSL

        self._protocol = wrap_with_tls(self._protocol, server_tls, clock, scheduler)
        self._protocol.makeConnection(self)

    # ITransport

    def write(self, data: bytes) -> None:
        if self._close_reason is None:
            self._output.append(data)
            self._output_bytes += len(data)
            if self._output_bytes <= _OUTPUT_BUFFER_BYTES:
                if len(self._output) == 1:
                    self._poller.schedule_flush(self)
                return
            self._send_output()
        self._pause_producer_if_full()

    def writeSequence(self, data: Iterable[bytes]) -> None:
        self.write(b"".join(data))

    def loseConnection(self) -> None:
        if not self.disconnecting:
            self.disconnecting = True
            self._poller.schedule_flush(self)

    def abortConnection(self) -> None:
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._close_soon(_ABORTED)

    def getPeer(self) -> IPv4Address | IPv6Address:
        return _create_address(self._peer_address)

    def getHost(self) -> IPv4Address | IPv6Address:
        return _create_address(self._socket.getsockname())

    def setTcpNoDelay(self, enabled: bool) -> None:
        """Twisted's HTTP channel calls this through the TLS layer."""
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, enabled)

    # IConsumer

    def registerProducer(self, producer: Any, streaming: bool) -> None:
        assert streaming, "pull producers are not supported"
        self._producer = producer
        if self._output:
            self._pause_producer_if_full()

    def unregisterProducer(self) -> None:
        self._producer = None
        self._is_producer_paused = False

    # IPushProducer

    def pauseProducing(self) -> None:
        self._is_input_paused = True  # the event mask changes only if input arrives before `resumeProducing`

    def resumeProducing(self) -> None:
        if self._is_input_paused:
            self._is_input_paused = False
            self._update_event_mask()

    def stopProducing(self) -> None:
        self.loseConnection()


def is_tls(transport: Any) -> bool:
    """Return whether `transport` is encrypted."""
    return bool(ISSLTransport.providedBy(transport))


def _create_address(socket_address: tuple[Any, ...]) -> IPv4Address | IPv6Address:
    host, port, *ipv6_fields = socket_address
    if ipv6_fields:
        return IPv6Address("TCP", host, port, *ipv6_fields)
    return IPv4Address("TCP", host, port)
