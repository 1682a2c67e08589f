"""Counts a resource for each client address, so that one client cannot use all of it."""

import socket

from infosys.hostname import is_loopback

type ClientKey = str | bytes

_IPV6_PREFIX_BYTES = 8


def get_client_key(host: str) -> ClientKey:
    """Return the key under which limits count the IP address `host`. For IPv6 it is the /64, which one client owns."""
    if ":" not in host:
        return host
    address_without_zone = host.partition("%")[0]
    return socket.inet_pton(socket.AF_INET6, address_without_zone)[:_IPV6_PREFIX_BYTES]


class AddressCounter:
    def __init__(self) -> None:
        self._counts: dict[ClientKey, int] = {}

    def is_at_limit(self, host: str, limit: int) -> bool:
        """Return whether the count of `host` has reached `limit`. Loopback addresses have no limit."""
        return self._counts.get(get_client_key(host), 0) >= limit and not is_loopback(host)

    def add(self, host: str, delta: int) -> None:
        """Add `delta`, which may be negative, to the count of `host`."""
        client_key = get_client_key(host)
        count = self._counts.pop(client_key, 0) + delta
        if count:
            self._counts[client_key] = count
