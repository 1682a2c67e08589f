"""Builds a directory in one call, for commands that read files or a server and do not serve."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from infosys import paths
from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, DiagnosticLog
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.view import Directory
from infosys.ldap import messages
from infosys.ldap.schema_parser import load_schema


def list_ldif_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the `*.ldif` files in that directory in order of precedence."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.suffix == ".ldif" and not paths.is_backup_file(file.name))


def build_duplicate_diagnostic(entry: Entry) -> Diagnostic:
    """Return the error for `entry`, whose DN an earlier record of its source has."""
    message = "duplicate DN; only its first record is served"
    return Diagnostic(message, entry.line, entry.dn, code=DiagnosticCode.DUPLICATE_DN)


class Loader:
    """Add sources in order of precedence, then read `directory.view()`. `schema_files` extend the bundled schemas."""

    def __init__(self, schema_files: Iterable[Path] = ()) -> None:
        self.directory = Directory(load_schema(schema_files))
        self.diagnostics: dict[str, DiagnosticLog] = {}  # by source name

    def add_path(self, path: Path) -> None:
        """Add the LDIF file at `path`, or each `*.ldif` file if it is a directory."""
        for file in list_ldif_files(path):
            self.add_ldif(str(file), file.read_bytes())

    def add_ldif(self, name: str, text: bytes) -> None:
        """Add the LDIF `text` as the source `name`."""
        parser = EntryParser(self.directory.schema)
        self._add_source(name, parser, parser.parse_ldif(text))

    def add_search_entries(self, name: str, entries: Iterable[bytes]) -> None:
        """Add `entries`, the contents of a server's search result entries, as the source `name`."""
        parser = EntryParser(self.directory.schema)
        self._add_source(name, parser, (parser.parse_ldap_entry(*messages.split_entry(content)) for content in entries))

    def _add_source(self, name: str, parser: EntryParser, records: Iterator[Entry | None]) -> None:
        entries: dict[bytes, Entry] = {}
        for entry in filter(None, records):
            first_entry = entries.setdefault(entry.normalized_dn, entry)
            if first_entry.encoded != entry.encoded:
                parser.diagnostics.add(build_duplicate_diagnostic(entry))
        layer = Layer(name, rank=(0, len(self.diagnostics)))
        self.directory.tree.update(layer, now=0, put=entries.values())
        self.diagnostics[name] = parser.diagnostics
