"""The replica catalogue: the locations of the copies of each logical file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from infosys import yamlfile
from infosys.errors import UserError

Size = Annotated[float, Meta(gt=0)]


class Replica:
    __slots__ = ("host", "url")

    def __init__(self, host: str, url: str) -> None:
        self.host = host
        self.url = url

    @classmethod
    def parse(cls, url: str) -> Replica:
        """Parse `url`. Raise ValueError if it has no host."""
        host = urlsplit(url.strip()).hostname
        if not host:
            raise ValueError(f"{url!r} is not a URL like srm://se.example.org/path")
        return cls(host, url.strip())


class Fragment(Struct, frozen=True):
    replicas: tuple[Replica, ...]
    size: Size = 1.0


class File(Struct):
    """A logical file. It has either `replicas` and a `size`, or `fragments`."""

    replicas: tuple[Replica, ...] = ()
    size: Size = 1.0
    fragments: tuple[Fragment, ...] = ()
    aliases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.replicas and self.fragments:
            raise ValueError("a file has either replicas or fragments, not both")
        self.fragments = self.fragments or (Fragment(self.replicas, self.size),)


class _Document(Struct):
    files: dict[str, tuple[Replica, ...] | File]


type Catalogue = Mapping[str, File]


def load_catalogue(path: Path) -> Catalogue:
    """Load the YAML file at `path`. The result has each file under its name and its aliases."""
    catalogue: dict[str, File] = {}
    for name, definition in yamlfile.load_file(path, _Document).files.items():
        file = definition if isinstance(definition, File) else File(definition)
        for alias in (name, *file.aliases):
            if catalogue.setdefault(alias, file) is not file:
                raise UserError(f"{path}: {alias!r} names two files")
    return catalogue
