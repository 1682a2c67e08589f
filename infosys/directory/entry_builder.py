"""Builds an entry from the parsed attributes of a record, and reports what concerns the record as a whole."""

from collections.abc import Sequence

from msgspec import Struct

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, DiagnosticLog, quote_value
from infosys.directory.entry import Entry, EntryLayout, decode_values
from infosys.directory.parser_caches import ParserCaches, RecordPlan
from infosys.directory.value_validation import SchemaViolation, build_excess_value_diagnostic
from infosys.ldap.dn import ParsedDn, parse_rdns
from infosys.ldap.schema import AttributeType, Schema

# Half of the largest message that the infosys client accepts, so that another node can always pull the entry.
MAX_ENTRY_BYTES = 8 << 20


class ParsedRecord(Struct, gc=False):
    """The valid attributes of a record: one for each LDIF line, or for each attribute received over LDAP."""

    dn: ParsedDn
    line: int  # of the `dn:` line; 0 if the record was received over LDAP
    attribute_types: Sequence[AttributeType]
    attributes: Sequence[bytes]  # encoded
    line_offsets: Sequence[int]  # of each attribute from `line`
    input_hash: int = 0  # see Entry
    skipped_types: frozenset[AttributeType] = frozenset()  # these have a value that was already reported as invalid

    def find_line(self, attribute_type: AttributeType | None, value: bytes | None = None) -> int:
        """Return the first line with `attribute_type`, and with `value` if given. The default is the `dn:` line."""
        for line_type, attribute, offset in zip(self.attribute_types, self.attributes, self.line_offsets, strict=False):
            if line_type is attribute_type and (value is None or value in decode_values(attribute)):
                return self.line + offset
        return self.line


class EntryBuilder:
    """Builds the entries of one run of a source under `schema`."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.diagnostics = DiagnosticLog()
        # Entries with the same attribute types and classes have the same violations, so only the first is reported.
        self._conformance_by_structure: dict[tuple[EntryLayout, bytes, frozenset[AttributeType]], bool] = {}

    def build_entry(self, record: ParsedRecord, plan: RecordPlan, caches: ParserCaches) -> Entry | None:
        """Return the entry for `record`, whose types have `plan`, or None if it is too large."""
        layout, select_first_lines, repeated_types, class_index, repeats_single_valued_type = plan
        dn, normalized_dn = record.dn
        attributes = list(select_first_lines(record.attributes))
        for index, attribute_type, select_lines in repeated_types:
            attributes[index], excess_value = caches.merged_attributes[attribute_type, select_lines(record.attributes)]
            if excess_value is not None:
                diagnostic = build_excess_value_diagnostic(attribute_type, excess_value)
                self._add_diagnostic(record, diagnostic, record.find_line(attribute_type, excess_value))
        entry = Entry.from_encoded_attributes(dn, normalized_dn, layout, attributes)
        if len(entry.encoded) > MAX_ENTRY_BYTES:
            message = f"the entry is larger than {MAX_ENTRY_BYTES >> 20} MiB; it is skipped"
            self._add_diagnostic(record, Diagnostic(message, code=DiagnosticCode.ENTRY_TOO_LARGE), record.line)
            return None
        if not _ends_with_rdn_value(dn, layout, attributes):
            entry = self._add_rdn_values(entry, record)
        entry.line = record.line
        structure = entry.layout, attributes[class_index], record.skipped_types
        conforms = self._conformance_by_structure.get(structure)
        if conforms is None:
            violations = caches.schema_violations[entry.layout, attributes[class_index]]
            self._report_violations(record, violations)
            conforms = self._conformance_by_structure[structure] = not violations
        # A new creation time could contradict a second one that was equal to the old one.
        if conforms and not repeats_single_valued_type:
            entry.input_hash = record.input_hash
        return entry

    def _add_rdn_values(self, entry: Entry, record: ParsedRecord) -> Entry:
        """Return `entry` with each value of its RDN that it lacks."""
        values_by_type = entry.decode_attributes()
        is_changed = False
        (rdn,) = parse_rdns(record.dn.canonical.partition(b",")[0])
        for name, rdn_value in rdn:
            attribute_type = self.schema[name.decode()]
            rule = attribute_type.rule
            values = values_by_type.get(attribute_type, [])
            if attribute_type.is_operational or rule.normalize(rdn_value) in rule.normalize_all(values):
                continue
            if values and attribute_type.is_single_valued:
                message = f"{quote_value(values[0])} differs from the value in the DN, {quote_value(rdn_value)}"
                code = DiagnosticCode.RDN_MISMATCH
                diagnostic = Diagnostic(message, attribute=attribute_type.name, is_error=False, code=code)
                self._add_diagnostic(record, diagnostic, record.find_line(attribute_type))
            else:
                values_by_type[attribute_type] = [*values, rdn_value]
                is_changed = True
        return entry.replace_attributes(values_by_type) if is_changed else entry

    def _report_violations(self, record: ParsedRecord, violations: list[SchemaViolation]) -> None:
        for violation in violations:
            if violation.diagnostic.code != DiagnosticCode.MISSING_ATTRIBUTE:
                # Finding a line takes a scan of the record, so it is skipped for a warning that is only counted.
                is_listed = self.diagnostics.is_new_warning(violation.diagnostic)
                line = record.find_line(violation.attribute_type, violation.value) if is_listed else record.line
                self._add_diagnostic(record, violation.diagnostic, line)
            elif violation.attribute_type not in record.skipped_types:
                self._add_diagnostic(record, violation.diagnostic, record.line)

    def _add_diagnostic(self, record: ParsedRecord, diagnostic: Diagnostic, line: int) -> None:
        record.input_hash = 0  # so that the next run reports it again
        self.diagnostics.add(diagnostic.with_location(line, record.dn.canonical))


def _ends_with_rdn_value(dn: bytes, layout: EntryLayout, attributes: list[bytes]) -> bool:
    """Return whether the last value of the naming attribute is exactly that in `dn`. This is the usual case."""
    name, _, value = dn.partition(b",")[0].partition(b"=")
    index = layout.index_by_canonical_name.get(name)
    return index is not None and attributes[index].endswith(b"%c%b" % (len(value) & 0xFF, value))
