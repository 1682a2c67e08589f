"""Server-side TLS between a transport and its protocol."""

# mypy: allow-untyped-calls

from typing import Any

from twisted.internet.interfaces import ISSLTransport
from twisted.internet.protocol import Factory
from twisted.protocols.tls import TLSMemoryBIOFactory, TLSMemoryBIOProtocol
from zope.interface import classImplements

from infosys.runtime.scheduler import FairScheduler
from infosys.server.address_counter import get_client_key


class _TlsLayer(TLSMemoryBIOProtocol):
    """A handshake takes about a millisecond of CPU time, so under overload it waits for its client's time slice."""

    transport: Any

    def __init__(self, factory: TLSMemoryBIOFactory, protocol: Any, scheduler: FairScheduler) -> None:
        super().__init__(factory, protocol)
        self._scheduler = scheduler

    def dataReceived(self, data: bytes) -> None:
        if self._scheduler.is_iteration_overdue() and not self.getHandle().get_peer_finished():
            self.transport.pauseProducing()
            time_slice = self._scheduler.wait_for_slice((get_client_key(self.getPeer().host), "handshake"))
            time_slice.addCallback(lambda _: self._continue_handshake(data))
        else:
            super().dataReceived(data)

    def _continue_handshake(self, data: bytes) -> None:
        if not self.transport.disconnecting:
            self.transport.resumeProducing()
            super().dataReceived(data)


classImplements(_TlsLayer, ISSLTransport)  # by which protocols recognize an encrypted transport


def wrap_with_tls(protocol: Any, server_tls: Any, clock: Any, scheduler: FairScheduler) -> TLSMemoryBIOProtocol:
    """Return a protocol that runs `protocol` over a connection from `server_tls`, using `clock` and `scheduler`."""
    factory = TLSMemoryBIOFactory(server_tls, isClient=False, wrappedFactory=Factory(), clock=clock)
    return _TlsLayer(factory, protocol, scheduler)
