"""Loads LDIF files or a server's entries into a local directory."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from infosys.client.ldap import DEFAULT_FILTER, LdapConnection, build_search_request, connect
from infosys.directory.diagnostics import DiagnosticLog
from infosys.directory.loading import Loader, list_ldif_files
from infosys.directory.view import View
from infosys.errors import UserError
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.url import Url

# A top BDII sends a whole grid in less than a minute.
TIMEOUT_SECONDS = 300
# The bases that are searched if a URL has none. Most servers have only some of them.
DEFAULT_BASES = ("o=grid", "o=glue")
# Searched instead of o=grid where that entry does not exist, as on the servers of Globus and ARC.
GRIS_BASE = "Mds-Vo-name=local,o=grid"


class LoadedDirectory(NamedTuple):
    """The loaded entries, and the diagnostics of each file or URL."""

    view: View
    diagnostics: dict[str, DiagnosticLog]

    def get_warnings(self) -> list[str]:
        """Return a warning with the first error that caused data to be skipped, or nothing if there is no error."""
        for source_name, log in self.diagnostics.items():
            for diagnostic in log.listed:
                if diagnostic.is_error:
                    return [f"invalid data was skipped, first in {source_name}: {diagnostic}"]
        return []


def is_url(source: str) -> bool:
    """Return whether `source` starts with a URL scheme."""
    return re.match(r"[A-Za-z]+://", source) is not None


def build_class_filter(class_names: Iterable[str]) -> str:
    """Return a filter for the entries that have any of `class_names`."""
    return "(|" + "".join(f"(objectClass={name})" for name in class_names) + ")"


def load_directory(
    sources: Iterable[str],
    *,
    filter_text: str = DEFAULT_FILTER,
    bases: Sequence[str] = DEFAULT_BASES,
    timeout: float = TIMEOUT_SECONDS,
    loader: Loader | None = None,
) -> LoadedDirectory:
    """Load `sources` with `loader`. Each is an LDIF file, a directory of them, `-` for stdin, or an LDAP URL.

    `filter_text`, `bases` and `timeout` (seconds) apply to servers only; files are read whole.
    """
    loader = loader or Loader()
    for source in dict.fromkeys(sources):
        if source == "-":
            loader.add_ldif("standard input", sys.stdin.buffer.read())
        elif is_url(source):
            url = Url.parse(source)
            with connect(url, timeout=timeout) as connection:
                loader.add_search_entries(str(url), _fetch_entries(connection, url.base, bases, filter_text))
        elif list_ldif_files(Path(source)):
            loader.add_path(Path(source))
        else:
            raise UserError(f"{source}: this directory has no *.ldif file")
    return LoadedDirectory(loader.directory.view(), loader.diagnostics)


def _fetch_entries(
    connection: LdapConnection, url_base: str, default_bases: Sequence[str], filter_text: str
) -> Iterator[bytes]:
    """Yield the entries below `url_base`, or else below those `default_bases` that exist. At least one must exist."""
    requested_bases = [url_base] if url_base else default_bases
    pending_bases = list(requested_bases)
    has_found_base = False
    while pending_bases:
        base = pending_bases.pop(0)
        try:
            yield from connection.search_encoded(build_search_request(base, filter_text))
            has_found_base = True
        except LdapError as error:
            if base == "o=grid" and not url_base:
                pending_bases.append(GRIS_BASE)
            if error.code != ResultCode.NO_SUCH_OBJECT or not (has_found_base or pending_bases):
                raise UserError(f"{connection.url}: searching {' and '.join(requested_bases)}: {error}") from None
