"""A deterministic event loop, and the reactor and TCP connections that one simulated process gets from it."""

import heapq
import itertools
from typing import NamedTuple

from twisted.internet.address import IPv4Address
from twisted.internet.error import ConnectionDone, ConnectionRefusedError, TimeoutError
from twisted.python.failure import Failure

EPOCH = 1_800_000_000
LATENCY_SECONDS = 0.002


class DelayedCall:
    def __init__(self, reactor, due_time, function, arguments):
        self.reactor = reactor
        self.due_time = due_time
        self.function = function
        self.arguments = arguments
        self.is_pending = True

    def getTime(self):
        return self.due_time + self.reactor.host.clock_offset

    def active(self):
        return self.is_pending

    def cancel(self):
        self.is_pending = False


class EventLoop:
    """`now` is monotonic. Each host adds its own offset, so a clock step moves no timer, as in the real reactor."""

    def __init__(self):
        self.now = 0.0
        self.hosts_by_address = {}
        self._calls = []
        self._sequence_numbers = itertools.count()

    def schedule_call(self, call):
        heapq.heappush(self._calls, (call.due_time, next(self._sequence_numbers), call))

    def advance_time(self, seconds, after_each_call):
        end_time = self.now + seconds
        while self._calls and self._calls[0][0] <= end_time:
            self.now, _, call = heapq.heappop(self._calls)
            if call.is_pending and call.reactor.is_running:
                call.is_pending = False
                call.function(*call.arguments)
                after_each_call()
        self.now = end_time


class Host:
    def __init__(self, loop, address):
        self.loop = loop
        self.address = address
        self.clock_offset = EPOCH
        self.create_protocol = None  # set while a process listens
        self.is_partitioned = False  # packets to and from its port are dropped
        self.server_transports = []
        loop.hosts_by_address[address] = self

    def set_partitioned(self, is_partitioned):
        """A connection that has lost packets does not recover, so its client must time out."""
        self.is_partitioned = is_partitioned
        for transport in self.server_transports:
            transport.drops_packets = transport.peer.drops_packets = True


class Connector(NamedTuple):
    call: DelayedCall

    def stopConnecting(self):
        self.call.cancel()

    def getDestination(self):
        return None


class ProcessReactor:
    def __init__(self, host):
        self.host = host
        self.is_running = True
        self.transports = set()

    def seconds(self):
        return self.host.loop.now + self.host.clock_offset

    def callLater(self, delay_seconds, function, *arguments):
        loop = self.host.loop
        # Rounding at the magnitude of EPOCH must not make a timer fire before its time.
        call = DelayedCall(self, loop.now + delay_seconds + 1e-6, function, arguments)
        loop.schedule_call(call)
        return call

    def callFromThread(self, function, *arguments):
        self.callLater(0, function, *arguments)

    def addReader(self, reader):
        pass

    def connectTCP(self, address, port, factory, timeout=30, bindAddress=None):
        server = self.host.loop.hosts_by_address[address]
        if server.is_partitioned:
            call = self.callLater(timeout, factory.clientConnectionFailed, None, Failure(TimeoutError()))
        else:
            call = self.callLater(LATENCY_SECONDS, self._complete_connection, server, factory)
        factory.startedConnecting(Connector(call))
        return Connector(call)

    def _complete_connection(self, server, factory):
        if not server.create_protocol:
            factory.clientConnectionFailed(None, Failure(ConnectionRefusedError()))
            return
        server_reactor, server_protocol = server.create_protocol(self.host.address)
        server_transport = Transport(server_reactor, server_protocol)
        client_transport = Transport(self, factory.buildProtocol(None))
        server_transport.drops_packets = client_transport.drops_packets = server.is_partitioned
        server_transport.peer = client_transport
        client_transport.peer = server_transport
        server.server_transports.append(server_transport)
        server_protocol.makeConnection(server_transport)
        client_transport.protocol.makeConnection(client_transport)

    def kill_process(self):
        self.is_running = False
        self.host.create_protocol = None
        self.host.server_transports.clear()
        for transport in sorted(self.transports, key=lambda transport: transport.peer.reactor.host.address):
            transport.loseConnection()


class Transport:
    def __init__(self, reactor, protocol):
        self.reactor = reactor
        self.protocol = protocol
        self.peer = None
        self.drops_packets = False
        self.disconnecting = False
        self._is_closed = False
        reactor.transports.add(self)

    def write(self, data):
        if not (self.disconnecting or self.drops_packets):
            self.peer.reactor.callLater(LATENCY_SECONDS, self.peer._receive_data, bytes(data))

    def writeSequence(self, chunks):
        self.write(b"".join(chunks))

    def _receive_data(self, data):
        if not self.disconnecting:
            self.protocol.dataReceived(data)

    def loseConnection(self):
        if not self.disconnecting:
            self.disconnecting = True
            self.reactor.callLater(0, self._close)
            if not self.drops_packets:
                self.peer.reactor.callLater(LATENCY_SECONDS, self.peer._close)

    abortConnection = loseConnection

    def _close(self):
        if not self._is_closed:
            self._is_closed = self.disconnecting = True
            self.reactor.transports.discard(self)
            self.protocol.connectionLost(Failure(ConnectionDone()))

    def getPeer(self):
        return IPv4Address("TCP", self.peer.reactor.host.address, 2170)

    def _ignore_call(self, *arguments):
        """Buffers are unlimited, so there is no flow control."""

    setTcpNoDelay = registerProducer = unregisterProducer = pauseProducing = resumeProducing = _ignore_call
