"""Listening sockets, and the connection limits that LDAP and HTTP share."""

import errno
import os
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from twisted.python.failure import Failure

from infosys.config.settings import Address
from infosys.errors import UserError
from infosys.server.address_counter import AddressCounter
from infosys.server.context import ServerContext
from infosys.server.poller import SocketPoller
from infosys.server.transport import SocketTransport

LISTEN_BACKLOG = 4096
_MAX_ACCEPTS_PER_EVENT = 64
_OPEN_CONNECTIONS_PER_EXTRA_ACCEPT = 16
_MAX_DESCRIPTORS = 1 << 16
# The other descriptors are reserved for providers, pulls and state files.
_CLIENT_SHARE_OF_DESCRIPTORS = 0.75

# Creates the Twisted protocol for a new connection from the given IP address.
type ProtocolFactory = Callable[[str], Any]


class BoundSocket(NamedTuple):
    """A socket that has its address, but refuses connections until a `Listener` takes it."""

    socket: socket.socket
    address: Address
    is_http: bool
    is_tls: bool


def bind_address(address: Address, *, share_port: bool) -> list[socket.socket]:
    """Bind a socket to each IP address of `address`. `share_port` lets other processes bind the same port."""
    sockets = []
    try:
        for family, *_, socket_address in set(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)):
            server_socket = socket.socket(family, socket.SOCK_STREAM)
            sockets.append(server_socket)
            server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, share_port)
            # Accepted sockets inherit these two options.
            server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            if family == socket.AF_INET6:
                server_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            server_socket.bind(socket_address)
    except OSError as error:
        raise _create_listen_error(address, error) from None
    return sockets


def _create_listen_error(address: Address, error: OSError) -> UserError:
    message = f"cannot listen on {address}: {error.strerror}"
    if error.errno == errno.EADDRINUSE:
        message += "; stop the server that uses this port, or choose another port with --listen or --http"
    return UserError(message)


def _raise_descriptor_limit() -> int:
    """Set the soft limit on open files to the hard limit, but at most _MAX_DESCRIPTORS, and return it."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = _MAX_DESCRIPTORS if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _MAX_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
    return soft_limit


class ConnectionLimiter:
    """Counts the open connections of all ports, in total and by client address."""

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._counts_by_address = AddressCounter()
        self._max_client_descriptors = int(_raise_descriptor_limit() * _CLIENT_SHARE_OF_DESCRIPTORS)

    def try_acquire(self, host: str) -> bool:
        """Count a new connection from `host` and return True, or record the limit that it exceeds and return False."""
        counters = self._context.counters
        limits = self._context.settings.limits
        if counters.open_connections >= min(limits.connections, self._max_client_descriptors):
            self._context.record_rejection("connections", host)
            return False
        if self._counts_by_address.is_at_limit(host, limits.connections_per_address):
            self._context.record_rejection("connections_per_address", host)
            return False
        counters.accepted_connections += 1
        counters.open_connections += 1
        self._counts_by_address.add(host, 1)
        return True

    def release(self, host: str) -> None:
        """Stop counting a closed connection from `host`."""
        self._context.counters.open_connections -= 1
        self._counts_by_address.add(host, -1)


class Listener:
    """Accepts connections on one socket."""

    def __init__(
        self,
        context: ServerContext,
        poller: SocketPoller,
        limiter: ConnectionLimiter,
        bound_socket: BoundSocket,
        create_protocol: ProtocolFactory,
    ) -> None:
        """Start listening on `bound_socket`, and serve the connections that `limiter` allows with `create_protocol`."""
        self._context = context
        self._poller = poller
        self._limiter = limiter
        self._socket = bound_socket.socket
        self._is_tls = bound_socket.is_tls
        self._create_protocol = create_protocol
        try:
            self._socket.listen(LISTEN_BACKLOG)
        except OSError as error:
            raise _create_listen_error(bound_socket.address, error) from None
        self._socket.setblocking(False)
        self._spare_descriptor: int | None = os.open(os.devnull, os.O_RDONLY)
        poller.register(self._socket.fileno(), self)

    def handle_events(self, event_mask: int) -> None:
        """Accept waiting connections. `event_mask` is not used."""
        # An accept() that finds no connection costs as much as one that succeeds, and the poller reports the socket
        # again if more are waiting. With many open connections its batches are long, so more are accepted each time.
        extra_count = self._context.counters.open_connections // _OPEN_CONNECTIONS_PER_EXTRA_ACCEPT
        for _ in range(min(1 + extra_count, _MAX_ACCEPTS_PER_EVENT)):
            try:
                client_socket, peer_address = self._socket.accept()
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._reject_with_spare_descriptor()
                continue  # other errors belong to one connection, such as one that was reset in the backlog
            if self._limiter.try_acquire(peer_address[0]):
                self._serve_connection(client_socket, peer_address)
            else:
                client_socket.close()

    def _serve_connection(self, client_socket: socket.socket, peer_address: tuple[Any, ...]) -> None:
        protocol = self._create_protocol(peer_address[0])
        transport = SocketTransport(self._poller, client_socket, peer_address, protocol, self._limiter.release)
        try:
            if self._is_tls:
                context = self._context
                assert context.credentials
                transport.start_tls(context.credentials.create_server_tls(), context.reactor, context.scheduler)
            else:
                protocol.makeConnection(transport)
        except Exception:
            transport.abortConnection()
            raise

    def _reject_with_spare_descriptor(self) -> None:
        """Close a waiting connection when no descriptor is free. Otherwise the socket would stay readable."""
        self._close_spare_descriptor()
        with suppress(OSError):
            client_socket, peer_address = self._socket.accept()
            client_socket.close()
            self._context.record_rejection("connections", peer_address[0], "the process has no free file descriptor")
        with suppress(OSError):
            self._spare_descriptor = os.open(os.devnull, os.O_RDONLY)

    def _close_spare_descriptor(self) -> None:
        if self._spare_descriptor is not None:
            os.close(self._spare_descriptor)
            self._spare_descriptor = None

    def handle_failure(self, reason: Failure) -> None:
        """Keep listening: `reason` concerns one new connection, and only `close` ends a listener."""

    def close(self) -> None:
        """Stop listening. Open connections are not affected."""
        self._poller.unregister(self._socket.fileno())
        self._socket.close()
        self._close_spare_descriptor()
