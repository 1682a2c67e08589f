"""Where a client gets grid data: a node that computes the answer, or entries that are loaded and evaluated locally."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from infosys.client.http import is_http_url
from infosys.errors import UserError

type WarningHandler = Callable[[str], None]


@dataclass(frozen=True)
class DataSource:
    """Either `node_url`, the HTTP URL of an infosys node, or `inputs`: one LDAP URL, or paths of LDIF."""

    node_url: str | None = None
    inputs: tuple[str, ...] = ()

    @classmethod
    def from_location(cls, location: str | Path) -> DataSource:
        """Return the source at `location`: an HTTP or LDAP URL, or the `Path` of an LDIF file or directory."""
        if isinstance(location, Path):
            return cls(inputs=(str(location),))
        if is_http_url(location):
            return cls(node_url=location)
        if location.lower().startswith(("ldap://", "ldaps://")):
            return cls(inputs=(location,))
        raise UserError(f"{location!r} is not a URL like http://host:8135 or ldap://host:2170")

    @classmethod
    def from_options(cls, url: str | None, ldif_paths: Sequence[Path], default_url: str | None = None) -> DataSource:
        """Return the source that `url` (--url) or `ldif_paths` (--ldif) names, or else the one at `default_url`."""
        if ldif_paths and not url:
            return cls(inputs=tuple(map(str, ldif_paths)))
        url = url or default_url
        if ldif_paths or not url:
            raise UserError("give either --url or --ldif")
        return cls.from_location(url)

    def __str__(self) -> str:
        return self.node_url or ", ".join(self.inputs)
