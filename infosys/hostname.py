"""The name of this host, and the test for its loopback addresses."""

import ipaddress
import socket
from functools import lru_cache


def get_fully_qualified_hostname() -> str:
    """Return the same name as `hostname -f`. socket.getfqdn does a reverse look-up, which often gives "localhost"."""
    name = socket.gethostname()
    try:
        return socket.getaddrinfo(name, None, flags=socket.AI_CANONNAME)[0][3] or name
    except OSError:
        return name


@lru_cache(1024)
def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or the name "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.")
