"""Parses the output of a source, as LDIF or as entries received over LDAP, into entries and diagnostics."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

from infosys.directory.attribute_parser import CHANGE_RECORD_LINE, Irregular, ParsedAttribute
from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, quote_value
from infosys.directory.entry import Entry
from infosys.directory.entry_builder import EntryBuilder, ParsedRecord
from infosys.directory.layer import Layer
from infosys.directory.name_registrar import NameRegistrar, UndefinedNameError
from infosys.directory.parser_caches import ParserCaches, get_shared_caches
from infosys.directory.record_reuse import HashedInput, hash_record, index_by_input_hash
from infosys.directory.value_validation import get_ldif_error_code
from infosys.ldap import ldif, messages
from infosys.ldap.dn import ParsedDn, format_normalized_dn
from infosys.ldap.result import LdapError
from infosys.ldap.schema import AttributeType, Schema
from infosys.steps import Steps, Task

# The entries of the node itself. A source may publish there only if one of these is among its subtrees.
RESERVED_SUBTREES = (b"o=infosys,", b"cn=subschema,")

# A record of up to this size is parsed in one step, and a larger one in steps of so many lines.
_MAX_SINGLE_STEP_BYTES = 64 << 10
_LINES_PER_STEP = 2000
_CONSECUTIVE_LINE_OFFSETS = range(1, sys.maxsize)
_MAX_REPORTED_DN_BYTES = 500
# Without -L, ldapsearch ends its output, and each page of it, with a block that starts with these two lines.
_SEARCH_RESULT_BLOCK = re.compile(
    rb"\n[ \t]*+\n(?:#.*\n)*+search: \d++[ \t]*+\n(?P<result>result: (?P<code>\d+).*)(?:\n[ \t]*+\S.*)*+"
)


class _IrregularRecord(Exception):
    """A record needs the general parser."""


class EntryParser(EntryBuilder):
    """Parses one run of one source, which may publish under the normalized `subtrees`.

    Names that `schema` does not define are auto-registered for `layer`. Without a layer they are never released.

    Input that is unchanged since it gave an entry of `layer`, without diagnostics, is not parsed but gives that entry.
    """

    def __init__(self, schema: Schema, subtrees: Sequence[bytes] = (b"",), layer: Layer | None = None) -> None:
        super().__init__(schema)
        self.dn_normalizer = schema.lenient_dn_normalizer
        self.names = NameRegistrar(schema, layer, subtrees)
        self._caches = get_shared_caches(schema)
        self._subtrees = tuple(subtrees)
        self._reserved_subtrees = tuple(subtree for subtree in RESERVED_SUBTREES if subtree not in subtrees)
        self._has_folded_lines = False
        self._published_entries = layer.entries if layer else {}

    def parse_ldif(self, text: bytes) -> Iterator[Entry | None]:
        """Yield the entry of each record in `text`.

        Yield None for a skipped record, and between the steps of a large one, so that the caller can pause.
        """
        return self.parse_ldif_chunks([text])

    def parse_ldif_chunks(self, chunks: Iterable[bytes]) -> Iterator[Entry | None]:
        """Like `parse_ldif` for the concatenation of `chunks`, which are consumed as they are needed."""
        for line, record in ldif.split_record_stream(chunks):
            try:
                entry = self._parse_regular_record(line, record)
            except _IrregularRecord:
                entry = yield from self._parse_irregular_record(line, record)
            yield entry

    def parse_record(self, line: int, record: bytes) -> Entry | None:
        """Return the entry of the LDIF `record` that starts at `line`, or None if it is skipped."""
        return Task(self._parse_irregular_record(line, record)).run()

    def find_unchanged_ldap_entry(self, hashed_input: HashedInput) -> Entry | None:
        """Return the published entry that was parsed with `hashed_input`, with its new creation time, if there is one.

        The first call indexes all entries of the layer.
        """
        return self._find_unchanged_entry(hashed_input, self._caches.encoded_attributes)

    def parse_ldap_entry(
        self, dn: bytes, attributes: list[bytes], hashed_input: HashedInput = (0, b"")
    ) -> Entry | None:
        """Return the entry with `dn` and the encoded `attributes`, or None if it is skipped. Raises BerError.

        With `hashed_input`, a later run can find the entry with `find_unchanged_ldap_entry`.
        """
        parsed_dn = self.validate_dn(dn, 0)
        if not parsed_dn:
            return None
        try:
            parsed_attributes = list(map(self._caches.encoded_attributes.__getitem__, attributes))
        except UndefinedNameError:
            self._switch_to_private_caches()
            return self.parse_ldap_entry(dn, attributes, hashed_input)
        line_offsets = [0] * len(attributes)
        attribute_types, encoded = _transpose_attributes(parsed_attributes)
        plan = self._caches.plans[attribute_types]
        if plan:
            input_hash, creation_time = hashed_input
            if creation_time and creation_time not in attributes:
                input_hash = 0
            record = ParsedRecord(parsed_dn, 0, attribute_types, encoded, line_offsets, input_hash)
            return self.build_entry(record, plan, self._caches)
        return Task(self._build_repaired_entry(parsed_dn, 0, parsed_attributes, line_offsets)).run()

    def register_attribute(self, name: bytes) -> AttributeType | None:
        """Return the attribute type `name`, auto-registering it for this source. None if that is not possible."""
        return self.names.resolve_attribute(name)

    def parse_dn_line(self, line: int, first_line: bytes, other_lines: list[bytes]) -> bytes | None:
        """Return the DN in `first_line` of the record at `line`, or report why there is none and return None."""
        if first_line.partition(b":")[0].rstrip().lower() != b"dn":
            self._report_preamble(line, [first_line, *other_lines])
            return None
        try:
            _, dn = ldif.parse_line(first_line) or (b"", b"")
        except ldif.LdifError as error:
            message = f"{error}; the entry is skipped"
            self.diagnostics.add(Diagnostic(message, line, attribute="dn", code=get_ldif_error_code(error)))
            return None
        return dn

    def validate_dn(self, dn: bytes, line: int) -> ParsedDn | None:
        """Parse `dn`. If it is invalid or outside the subtrees of this source, report it at `line` and return None."""
        try:
            parsed_dn = self._caches.dn_normalizer.parse_uncached(dn)
        except UndefinedNameError:
            self._switch_to_private_caches()
            return self.validate_dn(dn, line)
        except LdapError as error:
            code = DiagnosticCode.INVALID_DN
            cause = f"invalid DN: {error.message}"
        else:
            normalized = parsed_dn.normalized
            is_reserved = not normalized or normalized.startswith(self._reserved_subtrees)
            if normalized.startswith(self._subtrees) and not is_reserved:
                return parsed_dn
            code = DiagnosticCode.OUTSIDE_SUBTREE
            subtrees = " or ".join(map(format_normalized_dn, self._subtrees))
            reason = "this DN is reserved for the node itself" if is_reserved else f"its 'subtree' is {subtrees}"
            cause = f"this source may not publish here: {reason}"
        reported_dn = dn[:_MAX_REPORTED_DN_BYTES].decode(errors="replace")
        self.diagnostics.add(Diagnostic(f"{cause}; the entry is skipped", line, reported_dn, code=code))
        return None

    def add_diagnostics(self, diagnostics: Iterable[Diagnostic], line: int, dn: bytes) -> None:
        """Report `diagnostics` at `line` of the entry with `dn`."""
        for diagnostic in diagnostics:
            self.diagnostics.add(diagnostic.with_location(line, dn))

    def _switch_to_private_caches(self) -> None:
        """Stop using the shared caches. A hit there would let this source use a name without being charged for it."""
        self._caches = ParserCaches(self.names)

    @cached_property
    def _published_entries_by_hash(self) -> dict[int, Entry]:
        return index_by_input_hash(self._published_entries.values())

    def _find_unchanged_entry(
        self, hashed_input: HashedInput, parsed_attributes: Mapping[bytes, ParsedAttribute]
    ) -> Entry | None:
        input_hash, creation_time = hashed_input
        entry = self._published_entries_by_hash.get(input_hash)
        if not (entry and creation_time):
            return entry
        parsed = parsed_attributes[creation_time]
        return None if parsed[0] is None else entry.patch_attribute(parsed[0], parsed[1])

    def _parse_regular_record(self, line: int, record: bytes) -> Entry | None:
        """Return the entry of a small `record` in which every line is a valid attribute.

        Otherwise raise _IrregularRecord. Searching for comments and folded lines first would cost more.
        """
        hashed_input = hash_record(record)
        entry = self._find_unchanged_entry(hashed_input, self._caches.lines)
        if entry:
            entry.line = line
            return entry
        if self._has_folded_lines or len(record) > _MAX_SINGLE_STEP_BYTES or not record.startswith(b"dn: "):
            raise _IrregularRecord
        lines = record.rstrip(b"\n").split(b"\n")
        dn_line = lines.pop(0)
        attribute_types, encoded = _transpose_attributes(self._parse_lines(lines))
        plan = self._caches.plans[attribute_types]
        if not plan:
            raise _IrregularRecord
        dn = self.validate_dn(dn_line.removeprefix(b"dn: ").strip(), line)
        if not dn:
            return None
        input_hash, _ = hashed_input
        parsed_record = ParsedRecord(dn, line, attribute_types, encoded, _CONSECUTIVE_LINE_OFFSETS, input_hash)
        return self.build_entry(parsed_record, plan, self._caches)

    def _parse_lines(self, lines: Sequence[bytes]) -> list[ParsedAttribute]:
        try:
            return list(map(self._caches.lines.__getitem__, lines))
        except UndefinedNameError:
            self._switch_to_private_caches()
            return self._parse_lines(lines)

    def _parse_irregular_record(self, line: int, record: bytes) -> Steps[Entry | None]:
        record, next_record = ldif.split_at_malformed_dn(self._remove_search_results(line, record))
        if any(text.strip() and not text.startswith(b"#") for text in ldif.unfold_lines(next_record)):
            quoted_line = quote_value(next_record.partition(b"\n")[0])
            message = f"{quoted_line} is not a valid 'dn:' line; the record that starts there is skipped"
            self.diagnostics.add(Diagnostic(message, line + record.count(b"\n"), code=DiagnosticCode.MALFORMED_DN_LINE))
        dn_line, *lines = ldif.unfold_lines(record)
        _, *line_offsets = ldif.get_line_offsets(record)
        if line_offsets and line_offsets[-1] > len(line_offsets):
            self._has_folded_lines = True
        dn = self.parse_dn_line(line, dn_line, lines)
        parsed_dn = None if dn is None else self.validate_dn(dn, line)
        if not parsed_dn:
            return None
        first_blank = next((index for index, text in enumerate(lines) if not text.strip()), len(lines))
        parsed_attributes: list[ParsedAttribute] = []
        for batch in batched(lines[:first_blank], _LINES_PER_STEP, strict=False):
            if parsed_attributes:
                yield
            parsed_attributes += self._parse_lines(batch)
        for count, text in enumerate(lines[first_blank:], 1):
            parsed_attributes.append(self._parse_line_after_blank(text))
            if count % _LINES_PER_STEP == 0:
                yield
        return (yield from self._build_repaired_entry(parsed_dn, line, parsed_attributes, line_offsets))

    def _remove_search_results(self, line: int, record: bytes) -> bytes:
        """Return `record` with blank lines in place of ldapsearch's result blocks. Report those of failed searches."""

        def replace_block(block: re.Match[bytes]) -> bytes:
            if block["code"] != b"0":
                message = f"ldapsearch ended with {quote_value(block['result'])}, so its output is incomplete"
                result_line = line + record.count(b"\n", 0, block.start("result"))
                self.diagnostics.add(Diagnostic(message, result_line, code=DiagnosticCode.FAILED_SEARCH_OUTPUT))
            return b"\n" * block[0].count(b"\n")

        return _SEARCH_RESULT_BLOCK.sub(replace_block, record)

    def _report_preamble(self, line: int, lines: list[bytes]) -> None:
        """Report the first of the `lines` before the first entry that is not a comment or a version."""
        stray_lines = (text for text in lines if text.strip() and not text.lower().startswith((b"#", b"version:")))
        stray_line = next(stray_lines, None)
        if stray_line is None:
            return
        if b"\0" in stray_line:
            message = "the input is not UTF-8 text; it may be UTF-16 or compressed"
            self.diagnostics.add(Diagnostic(message, line, code=DiagnosticCode.BINARY_INPUT))
        else:
            message = f"{quote_value(stray_line)} is before the first 'dn:' line; the line is skipped"
            self.diagnostics.add(Diagnostic(message, line, code=DiagnosticCode.TEXT_OUTSIDE_ENTRY))

    def _parse_line_after_blank(self, text: bytes) -> ParsedAttribute:
        """An attribute may follow a blank line, but an undefined name there is taken to be a program's log output."""
        name = text.partition(b":")[0].strip().lower()
        if name and name != b"version" and not name.startswith(b"#"):
            attribute_type = self.schema.find_attribute(name)
            if not attribute_type or attribute_type.is_auto_registered:
                message = f"{quote_value(text)} is outside any entry; the line is skipped"
                return None, Irregular([Diagnostic(message, code=DiagnosticCode.TEXT_OUTSIDE_ENTRY)])
        (parsed,) = self._parse_lines([text])
        return parsed

    def _build_repaired_entry(
        self, dn: ParsedDn, line: int, parsed_attributes: list[ParsedAttribute], line_offsets: list[int]
    ) -> Steps[Entry | None]:
        """Report the irregular `parsed_attributes`, and build an entry from the valid values."""
        if CHANGE_RECORD_LINE in parsed_attributes:
            message = "only a plugin may print a change record; the record is skipped"
            diagnostic = Diagnostic(message, code=DiagnosticCode.UNEXPECTED_CHANGE_RECORD)
            self.add_diagnostics([diagnostic], line, dn.canonical)
            return None
        valid_attributes: list[tuple[AttributeType, bytes, int]] = []
        skipped_types = set()
        for count, (parsed, offset) in enumerate(zip(parsed_attributes, line_offsets, strict=False), 1):
            if count % _LINES_PER_STEP == 0:
                yield
            if parsed[0] is not None:
                valid_attributes.append((parsed[0], parsed[1], offset))
                continue
            irregular = parsed[1]
            self.add_diagnostics(irregular.diagnostics, line + offset, dn.canonical)
            if irregular.attribute_type and irregular.encoded:
                valid_attributes.append((irregular.attribute_type, irregular.encoded, offset))
            elif irregular.attribute_type and irregular.diagnostics:
                skipped_types.add(irregular.attribute_type)
        class_type = self.schema["objectClass"]
        if not any(attribute_type is class_type for attribute_type, _, _ in valid_attributes):
            valid_attributes.insert(0, (class_type, messages.encode_attribute(class_type.canonical_name, [b"top"]), 0))
            if class_type not in skipped_types:
                code = DiagnosticCode.MISSING_OBJECT_CLASS
                message = "this attribute is missing; the entry is served with the class 'top'"
                diagnostic = Diagnostic(message, attribute="objectClass", is_error=False, code=code)
                self.add_diagnostics([diagnostic], line, dn.canonical)
        attribute_types, encoded, offsets = zip(*valid_attributes, strict=True)
        plan = self._caches.plans[attribute_types]
        if len(encoded) > _LINES_PER_STEP:
            yield
        record = ParsedRecord(dn, line, attribute_types, encoded, offsets, skipped_types=frozenset(skipped_types))
        return self.build_entry(record, plan, self._caches) if plan else None


def _transpose_attributes(parsed_attributes: list[ParsedAttribute]) -> tuple[Any, ...]:
    """Return a tuple of the types in `parsed_attributes`, and a tuple of their encoded attributes."""
    return tuple(zip(*parsed_attributes, strict=True)) or ((), ())
