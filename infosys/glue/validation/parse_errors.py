"""Findings about data that does not reach the directory, which keeps only what it can serve."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, DiagnosticLog
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.loading import Loader, build_duplicate_diagnostic
from infosys.errors import escape_unprintable
from infosys.glue.site import get_site_name
from infosys.glue.validation.entries import is_glue
from infosys.glue.validation.findings import Finding

# Any other diagnostic is E031 if it is an error, and W047 if it is a warning.
_FINDING_CODES = {
    DiagnosticCode.DUPLICATE_DN: "E030",
    DiagnosticCode.MULTIPLE_VALUES: "W036",
    DiagnosticCode.EMPTY_VALUE: "W038",
    DiagnosticCode.INVALID_CLASS_NAME: "E021",
    DiagnosticCode.INVALID_INTEGER: "W037",
    DiagnosticCode.PADDED_INTEGER: "W037",
    DiagnosticCode.INVALID_BOOLEAN: "W037",
    DiagnosticCode.INVALID_TIME: "W037",
    DiagnosticCode.INVALID_UTF8: "W037",
    DiagnosticCode.INVALID_VALUE: "W037",
}
# These problems are visible in the entries, and EntryValidator reports them.
_REDUNDANT_CODES = frozenset(
    {
        DiagnosticCode.UNKNOWN_ATTRIBUTE,
        DiagnosticCode.UNKNOWN_CLASS,
        DiagnosticCode.MISSING_ATTRIBUTE,
        DiagnosticCode.MISSING_OBJECT_CLASS,
    }
)


class _UnlimitedDiagnosticLog(DiagnosticLog):
    def add(self, diagnostic: Diagnostic) -> None:
        super().add(diagnostic)
        if not self.listed or self.listed[-1] is not diagnostic:
            self.listed.append(diagnostic)


class ValidatingLoader(Loader):
    """Lists every diagnostic, and every duplicate DN, even between files and where the records are equal."""

    def __init__(self, schema_files: Iterable[Path] = ()) -> None:
        super().__init__(schema_files)
        self._loaded_dns: set[bytes] = set()

    def _add_source(self, name: str, parser: EntryParser, records: Iterator[Entry | None]) -> None:
        name = escape_unprintable(name)
        diagnostics = parser.diagnostics = self.diagnostics[name] = _UnlimitedDiagnosticLog()
        entries = []
        for entry in filter(None, records):
            if entry.normalized_dn not in self._loaded_dns:
                self._loaded_dns.add(entry.normalized_dn)
                entries.append(entry)
            # Several files may each define the containers of their entries.
            elif is_glue(entry) and "GLUE2Group" not in entry.get("objectClass"):
                diagnostics.add(build_duplicate_diagnostic(entry))
        self.directory.tree.update(Layer(name, rank=(0, len(self.diagnostics))), now=0, put=entries)


def convert_diagnostics(loader: Loader) -> Iterator[Finding]:
    """Yield a finding for each diagnostic of `loader` that the entries do not show."""
    for source, diagnostics in loader.diagnostics.items():
        for diagnostic in diagnostics.listed:
            if diagnostic.code not in _REDUNDANT_CODES:
                default_code = "E031" if diagnostic.is_error else "W047"
                yield build_finding(_FINDING_CODES.get(diagnostic.code, default_code), diagnostic, source)


def build_finding(code: str, diagnostic: Diagnostic, source: str) -> Finding:
    """Return `diagnostic`, which comes from `source`, as a finding with `code`."""
    site = get_site_name(Entry.from_values(diagnostic.dn.encode(), b"", {}))
    return Finding(code, site, diagnostic.dn, diagnostic.attribute, diagnostic.message, source, diagnostic.line)
