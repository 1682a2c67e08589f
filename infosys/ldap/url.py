"""LDAP URLs (RFC 4516), limited to scheme, host, port and base DN."""

from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from infosys.errors import UserError

DEFAULT_PORTS = {"ldap": 389, "ldaps": 636}
# RFC 3986 allows these in a path without percent-encoding.
_SAFE_IN_BASE = "!$&'()*+,;=:@/"


class Url(NamedTuple):
    host: str
    port: int
    base: str = ""
    tls: bool = False

    @classmethod
    def parse(cls, text: str) -> Url:
        """Parse `text`. Raises UserError unless it is an ldap or ldaps URL with a host."""
        with suppress(ValueError):
            parts = urlsplit(text.strip())
            if parts.scheme in DEFAULT_PORTS and parts.hostname:
                port = parts.port or DEFAULT_PORTS[parts.scheme]
                base = unquote(parts.path.removeprefix("/"))
                return cls(parts.hostname, port, base, tls=parts.scheme == "ldaps")
        raise UserError(f"{text!r} is not a URL like ldap://host:2170/base")

    def __str__(self) -> str:
        """Return the text that `parse` turns back into this URL."""
        scheme = "ldaps" if self.tls else "ldap"
        host = f"[{self.host}]" if ":" in self.host else self.host
        server = f"{scheme}://{host}:{self.port}"
        if not self.base:
            return server
        return f"{server}/{quote(self.base, safe=_SAFE_IN_BASE, errors='surrogateescape')}"
