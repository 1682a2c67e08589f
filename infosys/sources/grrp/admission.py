"""Decides whether a GRRP message is accepted: it must match the policy, and name its own sender."""

import ipaddress
import re
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from twisted.internet.defer import DeferredSemaphore
from twisted.internet.threads import deferToThreadPool

from infosys.directory.entry import Entry
from infosys.directory.filter_compiler import FilterCompiler
from infosys.hostname import is_loopback
from infosys.ldap.filter_parser import encode_filter
from infosys.sources.grrp.messages import SUFFIX_ATTRIBUTE, RegistrationMessage, build_rejection
from infosys.sources.identity import NodeIdentity
from infosys.sources.spec import SourceContext

# Each DNS look-up blocks one of the reactor's ten threads, and pulls need some of them too.
MAX_CONCURRENT_LOOKUPS = 4
MAX_WAITING_LOOKUPS = 2000
_SUFFIX_ASSERTION = re.compile(rf"(?i)({SUFFIX_ATTRIBUTE}=)([^()]*)")


@dataclass(frozen=True)
class MessageOrigin:
    """The sender of a message."""

    address: str
    subject: str | None = None  # of its certificate
    is_certified_for: Callable[[str], bool] = lambda host: False


class Admission:
    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._compiler = FilterCompiler(context.tree, lambda normalized_dn: False)
        self._lookup_semaphore = DeferredSemaphore(MAX_CONCURRENT_LOOKUPS)

    def matches_policy(self, message: RegistrationMessage, policy: Iterable[str]) -> bool:
        """Return whether one of the filters in `policy` matches `message`."""
        attributes = message.build_service_attributes() | {SUFFIX_ATTRIBUTE: [_remove_dn_spaces(message.suffix)]}
        entry = Entry.from_attributes(self._context.tree.schema, "o=grid", attributes)
        return any(self._compiler.compile(_encode_policy(filter_text)).matches(entry) for filter_text in policy)

    async def verify_address(
        self,
        message: RegistrationMessage,
        origin: MessageOrigin,
        identity: NodeIdentity,
        third_parties: Iterable[str] = (),
    ) -> str:
        """Return the IP address of the host in `message`, if `origin` is that host or among `third_parties`.

        `identity` is this node. Connections go to the returned address, whatever the name resolves to later. Raises
        LdapError.
        """
        host = message.host
        own_address = identity.find_own_address(host, message.port)
        if own_address and (is_loopback(origin.address) or origin.address == own_address):
            return own_address
        if host == origin.address or (host == identity.hostname.lower() and is_loopback(origin.address)):
            return origin.address
        addresses = await self._resolve_host(host)
        if origin.address in addresses:
            return origin.address
        if not (origin.is_certified_for(host) or any(_is_third_party(origin, party) for party in third_parties)):
            raise build_rejection(f"{host} does not resolve to {origin.address}, the address of the sender")
        if not addresses:
            raise build_rejection(f"{host} does not resolve")
        return addresses[0]

    async def _resolve_host(self, host: str) -> list[str]:
        if len(self._lookup_semaphore.waiting) >= MAX_WAITING_LOOKUPS:
            raise build_rejection(f"{MAX_WAITING_LOOKUPS} messages are waiting for DNS look-ups; try again later")
        reactor = self._context.reactor
        try:
            async with self._lookup_semaphore:
                results = await deferToThreadPool(reactor, reactor.getThreadPool(), socket.getaddrinfo, host, None)
        except OSError, UnicodeError:
            return []
        return [str(socket_address[0]) for *_, socket_address in results]


def _remove_dn_spaces(dn: str) -> str:
    """A policy compares suffixes as text, but spaces around the separators of a DN have no meaning."""
    return re.sub(r" *([,=]) *", r"\1", dn)


def _encode_policy(filter_text: str) -> bytes:
    return encode_filter(_SUFFIX_ASSERTION.sub(lambda match: match[1] + _remove_dn_spaces(match[2]), filter_text))


def _is_third_party(origin: MessageOrigin, party: str) -> bool:
    """`party` is an address, a network or a certificate subject."""
    try:
        return ipaddress.ip_address(origin.address) in ipaddress.ip_network(party, strict=False)
    except ValueError:
        return party == origin.subject
