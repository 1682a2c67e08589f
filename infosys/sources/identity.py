"""The names and addresses under which this node is reached."""

from dataclasses import dataclass

from infosys.config.settings import Address
from infosys.hostname import is_loopback


def get_vo_suffix(vo_name: str) -> str:
    """Return the DN of the GRIS, GIIS or site that is called `vo_name`."""
    return f"Mds-Vo-name={vo_name},o=grid"


@dataclass(frozen=True)
class NodeIdentity:
    hostname: str
    addresses: tuple[Address, ...]  # on which it serves LDAP

    def get_advertised_host(self, peer_host: str) -> str:
        """Return the host to name in a registration with `peer_host`, which must resolve to our source address."""
        if is_loopback(peer_host):
            return self.find_own_address("localhost", self.addresses[0].port) or ""
        return self.hostname

    def find_own_address(self, host: str, port: int) -> str | None:
        """Return the IP address to connect to if `host` and `port` refer to this node, or else None."""
        for address in self.addresses:
            own_names = (self.hostname.lower(), address.reachable_host, "localhost")
            if port == address.port and host.lower() in own_names:
                return address.reachable_host
        return None
