"""Errors and warnings about the data of a source."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from infosys.errors import escape_unprintable

# Enough to fix a provider with. Further diagnostics are counted but not listed.
MAX_LISTED = 100
_MAX_QUOTED_BYTES = 80


class DiagnosticCode(StrEnum):
    """Identifies the cause of a diagnostic. Code must test this, never the message."""

    # A line of LDIF
    BINARY_INPUT = auto()
    MALFORMED_LINE = auto()
    MALFORMED_DN_LINE = auto()
    STRAY_CONTINUATION = auto()
    TEXT_OUTSIDE_ENTRY = auto()
    INVALID_BASE64 = auto()
    URL_VALUE = auto()
    FAILED_SEARCH_OUTPUT = auto()
    TRUNCATED_RECORD = auto()

    # A value
    EMPTY_VALUE = auto()
    INVALID_INTEGER = auto()
    PADDED_INTEGER = auto()
    INVALID_BOOLEAN = auto()
    INVALID_TIME = auto()
    INVALID_UTF8 = auto()
    INVALID_CLASS_NAME = auto()
    INVALID_VALUE = auto()
    MULTIPLE_VALUES = auto()

    # An attribute or a class
    INVALID_ATTRIBUTE_NAME = auto()
    TOO_MANY_NAMES = auto()
    OPERATIONAL_ATTRIBUTE = auto()
    UNKNOWN_ATTRIBUTE = auto()
    UNKNOWN_CLASS = auto()
    MISSING_ATTRIBUTE = auto()
    MISSING_OBJECT_CLASS = auto()
    RDN_MISMATCH = auto()

    # An entry
    INVALID_DN = auto()
    DUPLICATE_DN = auto()
    OUTSIDE_SUBTREE = auto()
    ENTRY_TOO_LARGE = auto()
    SIZE_LIMIT_EXCEEDED = auto()
    UNEXPECTED_CHANGE_RECORD = auto()
    FORBIDDEN_PLUGIN_CHANGE = auto()

    # The relation between sources
    SHADOWED_ENTRY = auto()
    MISSING_PARENT = auto()
    MISSING_PLUGIN_TARGET = auto()

    # A pull
    OUTSIDE_SEARCH_BASE = auto()
    CONTINUATION_REFERENCE = auto()
    SITE_NAME_MISMATCH = auto()

    # A URL list
    INVALID_URL_LINE = auto()
    DUPLICATE_URL = auto()
    TOO_MANY_URLS = auto()


@dataclass(frozen=True, slots=True)
class Diagnostic:
    message: str  # the cause, and what happened to the data
    line: int = 0  # 0 for data that was received over LDAP
    dn: str = ""
    attribute: str = ""
    is_error: bool = True  # data was skipped; after a warning it is served unchanged or repaired
    code: DiagnosticCode = field(kw_only=True)

    def with_location(self, line: int, dn: bytes) -> Diagnostic:
        """Return a copy for `line` of the entry with the canonical `dn`."""
        return replace(self, line=line, dn=dn.decode())

    def __str__(self) -> str:
        location = f"line {self.line}" if self.line else ""
        return escape_unprintable(": ".join(filter(None, [location, self.dn, self.attribute, self.message])))


class DiagnosticLog:
    """Counts all diagnostics of a source, and lists the first MAX_LISTED errors and MAX_LISTED distinct warnings."""

    def __init__(self) -> None:
        self.listed: list[Diagnostic] = []
        self.error_count = 0
        self.warning_count = 0
        self._listed_warnings: set[tuple[str, str]] = set()

    def add(self, diagnostic: Diagnostic) -> None:
        """Count `diagnostic`. A warning is listed only for its first entry, because a provider repeats it for each."""
        if diagnostic.is_error:
            self.error_count += 1
            if self.error_count <= MAX_LISTED:
                self.listed.append(diagnostic)
            return
        self.warning_count += 1
        if self.is_new_warning(diagnostic):
            self._listed_warnings.add((diagnostic.attribute, diagnostic.message))
            self.listed.append(diagnostic)

    def is_new_warning(self, warning: Diagnostic) -> bool:
        """Return whether `add` would list `warning`."""
        is_full = len(self._listed_warnings) >= MAX_LISTED
        return not is_full and (warning.attribute, warning.message) not in self._listed_warnings

    def discard_for_dns(self, dns: Container[str]) -> None:
        """Remove the listed diagnostics of the entries with `dns`."""
        for diagnostic in [diagnostic for diagnostic in self.listed if diagnostic.dn in dns]:
            self.listed.remove(diagnostic)
            if diagnostic.is_error:
                self.error_count -= 1
            else:
                self.warning_count -= 1
                self._listed_warnings.discard((diagnostic.attribute, diagnostic.message))


def quote_value(value: bytes) -> str:
    """Return the start of `value` in quotes, for a message."""
    ellipsis = "..." if len(value) > _MAX_QUOTED_BYTES else ""
    return repr(value[:_MAX_QUOTED_BYTES].decode(errors="backslashreplace") + ellipsis)
