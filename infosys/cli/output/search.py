"""Prints the responses to a search as LDIF, JSON or a table."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from typing import BinaryIO

from infosys.cache import BoundedCache
from infosys.cli.output.table import format_table
from infosys.client.ldap import decode_entry, decode_text
from infosys.errors import escape_unprintable
from infosys.ldap import ber, messages
from infosys.ldap.ldif import format_line
from infosys.ldap.messages import LdapResult
from infosys.ldap.result import describe_result_code

# A grid repeats most of its attributes, so the LDIF of each is cached.
_CACHE_ENTRIES = 100_000
_CACHE_BYTES = 16 << 20
# The separator and attribute type before each RDN value of a DN, except the first.
_RDN_PREFIX = re.compile(rb",(?<!\\,) *[\w.-]+ *= *")
_UNPRINTABLE_BYTE = re.compile(rb"[^ -~]")
# The result codes for which ldapsearch, whose output scripts parse, prints another text than the code's name.
_LDAPSEARCH_RESULT_TEXTS = {
    7: "Authentication method not supported",
    10: "Referral",
    11: "Administrative limit exceeded",
    12: "Critical extension is unavailable",
    34: "Invalid DN syntax",
    50: "Insufficient access",
    51: "Server is busy",
    52: "Server is unavailable",
    53: "Server is unwilling to perform",
    80: "Other (e.g., implementation specific) error",
}


class LdifLevel(IntEnum):
    """The number of -L options."""

    EXTENDED = 0
    PLAIN = 1
    NO_COMMENTS = 2
    NO_VERSION = 3


class SearchPrinter(ABC):
    """Writes entries to `stream`. Unless a format can hold them, references and the result go to stderr."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    @abstractmethod
    def print_entry(self, content: bytes) -> None:
        """Print the encoded search result entry `content`."""

    def print_reference(self, content: bytes) -> None:
        """Print the URLs of the encoded continuation reference `content`."""
        for _, url in ber.decode_elements(content):
            print(f"Not followed: {escape_unprintable(decode_text(url))}", file=sys.stderr)

    def print_result(self, result: LdapResult, message_id: int) -> None:
        """End the output with the `result` of the search whose ID is `message_id`."""
        self._stream.flush()
        if result.code:
            print(f"{_get_result_text(result.code)} ({result.code})", file=sys.stderr)
        if result.matched_dn:
            print(f"Matched DN: {escape_unprintable(decode_text(result.matched_dn))}", file=sys.stderr)
        if result.message:
            print(f"Additional information: {result.message}", file=sys.stderr)


class LdifPrinter(SearchPrinter):
    """Prints LDIF as the ldapsearch of Globus did, folded at `line_width` (0 for no folding)."""

    def __init__(
        self, stream: BinaryIO, *, filter_text: str, attributes: Sequence[str], level: int, line_width: int
    ) -> None:
        super().__init__(stream)
        self._is_extended = level == LdifLevel.EXTENDED
        self._has_comments = level < LdifLevel.NO_COMMENTS
        self._line_width = line_width
        self._entry_count = 0
        self._reference_count = 0
        self._formatted_attributes = BoundedCache(
            self._format_attribute,
            _CACHE_ENTRIES,
            max_bytes=_CACHE_BYTES,
            get_size=lambda encoded, lines: len(encoded) + len(lines),
        )
        if level < LdifLevel.NO_VERSION:
            stream.write(b"version: 2\n\n" if self._is_extended else b"version: 1\n\n")
        if self._has_comments:
            requested = escape_unprintable(" ".join(attributes)) or "ALL"
            stream.write(f"#\n# filter: {escape_unprintable(filter_text)}\n# requesting: {requested}\n#\n\n".encode())

    def print_entry(self, content: bytes) -> None:
        dn, attributes = messages.split_entry(content)
        self._entry_count += 1
        if self._has_comments:
            rdn_values = _RDN_PREFIX.sub(b", ", dn.partition(b"=")[2])
            self._stream.write(self._format_comment(rdn_values))
        attribute_lines = [self._formatted_attributes[attribute] for attribute in attributes]
        self._stream.write(b"".join([format_line(b"dn", dn, self._line_width), *attribute_lines, b"\n"]))

    def print_reference(self, content: bytes) -> None:
        self._reference_count += 1
        if self._is_extended:
            lines = [format_line(b"ref", url, self._line_width) for _, url in ber.decode_elements(content)]
            self._stream.write(b"# search reference\n%b\n" % b"".join(lines))
        else:
            super().print_reference(content)

    def print_result(self, result: LdapResult, message_id: int) -> None:
        if self._has_comments:
            self._stream.write(b"# search result\n")
        if self._is_extended:
            self._print_result_record(result, message_id)
        else:
            super().print_result(result, message_id)
        if self._has_comments:
            self._print_counts()

    def _print_result_record(self, result: LdapResult, message_id: int) -> None:
        self._stream.write(f"search: {message_id}\nresult: {result.code} {_get_result_text(result.code)}\n".encode())
        if result.matched_dn:
            self._stream.write(format_line(b"matchedDN", result.matched_dn, self._line_width))
        if result.message:
            self._stream.write(format_line(b"text", result.message.encode(), self._line_width))

    def _print_counts(self) -> None:
        self._stream.write(b"\n# numResponses: %d\n" % (self._entry_count + self._reference_count + 1))
        if self._entry_count:
            self._stream.write(b"# numEntries: %d\n" % self._entry_count)
        if self._reference_count:
            self._stream.write(b"# numReferences: %d\n" % self._reference_count)

    def _format_attribute(self, encoded: bytes) -> bytes:
        name, values = messages.decode_attribute(encoded)
        return format_attribute_lines(name, values or [b""], self._line_width)

    def _format_comment(self, text: bytes) -> bytes:
        # The text is folded as the value of an attribute with an empty name, and "#" replaces the colon.
        return b"#" + format_line(b"", escape_bytes(text).strip(b" :<"), self._line_width)[1:]


class JsonPrinter(SearchPrinter):
    """Prints one array, with an entry on each line. The array is closed only if the server sent a result."""

    def __init__(self, stream: BinaryIO) -> None:
        import json  # LDIF output, the default, does not pay for this import

        super().__init__(stream)
        self._encoder = json.JSONEncoder()
        self._separator = b"\n"
        stream.write(b"[")

    def print_entry(self, content: bytes) -> None:
        self._stream.write(self._separator + self._encoder.encode(decode_entry(content)._asdict()).encode())
        self._separator = b",\n"

    def print_result(self, result: LdapResult, message_id: int) -> None:
        self._stream.write(b"\n]\n")
        super().print_result(result, message_id)


class TablePrinter(SearchPrinter):
    """Prints a column for each of `attributes`, in their order, and then the DN, which is the widest."""

    def __init__(self, stream: BinaryIO, attributes: Sequence[str]) -> None:
        super().__init__(stream)
        self._headings = {name.lower(): name for name in attributes if name.lower() not in ("*", "+", "1.1", "dn")}
        self._requested_names = set(self._headings)
        self._rows: list[dict[str, str]] = []

    def print_entry(self, content: bytes) -> None:
        entry = decode_entry(content)
        row = {}
        for name, values in entry.attributes.items():
            self._headings[name.lower()] = name
            row[name.lower()] = ", ".join(values) or "(present)"
        row["dn"] = entry.dn
        self._rows.append(row)

    def print_result(self, result: LdapResult, message_id: int) -> None:
        headings = self._headings
        # A server returns a requested alias or supertype under another name, which leaves the requested column empty.
        if headings.keys() - self._requested_names:
            headings = {key: name for key, name in headings.items() if any(key in row for row in self._rows)}
        headings["dn"] = "dn"
        rows = [[row.get(key, "-") for key in headings] for row in self._rows]
        for line in format_table(list(headings.values()), rows):
            self._stream.write(f"{line}\n".encode())
        super().print_result(result, message_id)


def format_attribute_lines(name: bytes, values: Sequence[bytes], line_width: int) -> bytes:
    """Return an LDIF line for each of `values`, folded at `line_width`. `name` comes from a server, and is escaped."""
    name = escape_bytes(name)
    return b"".join([format_line(name, value, line_width) for value in values])


def escape_bytes(raw: bytes) -> bytes:
    """Return `raw` with a backslash and two hex digits for each byte that is not printable ASCII."""
    return _UNPRINTABLE_BYTE.sub(lambda match: b"\\%02X" % ord(match[0]), raw)


def _get_result_text(code: int) -> str:
    return _LDAPSEARCH_RESULT_TEXTS.get(code) or describe_result_code(code).capitalize()
