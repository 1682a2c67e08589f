"""Parses the output of a BDII plugin: LDIF records that modify the entries of other sources, or add entries."""

from typing import NamedTuple

from infosys.directory import value_validation
from infosys.directory.diagnostics import Diagnostic, DiagnosticCode
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.name_registrar import NameRegistrar
from infosys.directory.overlays import ADD, DELETE, REPLACE, Modification
from infosys.ldap import ldif
from infosys.ldap.schema import AttributeType

# By changing these, a plugin could give a caller access to the entries of another source.
_ACCESS_ATTRIBUTES = frozenset({"owner", "member", "Mds-Access-rule"})
_OPERATIONS = (DELETE, REPLACE, ADD)  # in the order in which BDII applies them


class PluginChange(NamedTuple):
    normalized_dn: bytes  # in lowercase, because BDII matches the DNs of plugins without regard to case
    modifications: list[Modification]


class _Line(NamedTuple):
    name: bytes  # in lowercase; empty if the line is malformed
    value: bytes


def parse_plugin_record(parser: EntryParser, line: int, record: bytes) -> Entry | PluginChange | None:
    """Return the entry that the `record` at `line` adds or the change that it makes, or None if it is skipped.

    Diagnostics are reported to `parser`.
    """
    dn_line, *texts = ldif.unfold_lines(record)
    diagnostics: list[Diagnostic] = []
    lines = _parse_lines(texts, diagnostics)
    change_type = dict(lines).get(b"changetype", b"").lower()
    if change_type == b"add":
        return parser.parse_record(line, record)
    dn = parser.parse_dn_line(line, dn_line, texts)
    parsed_dn = None if dn is None else parser.validate_dn(dn, line)
    if not parsed_dn:
        return None
    modifications = []
    if change_type in (b"", b"modify"):
        modifications = _parse_modifications(parser.names, lines, diagnostics)
    else:
        message = "a plugin cannot remove or rename an entry; the record is ignored"
        diagnostics.append(Diagnostic(message, is_error=False, code=DiagnosticCode.FORBIDDEN_PLUGIN_CHANGE))
    parser.add_diagnostics(diagnostics, line, parsed_dn.canonical)
    return PluginChange(parsed_dn.normalized.lower(), modifications)


def _parse_lines(texts: list[bytes], diagnostics: list[Diagnostic]) -> list[_Line]:
    lines = []
    for text in texts:
        if text.strip() == b"-":
            continue
        try:
            name_and_value = ldif.parse_line(text)
        except ldif.LdifError as error:
            diagnostics.append(
                Diagnostic(f"{error}; the line is skipped", code=value_validation.get_ldif_error_code(error))
            )
            name_and_value = b"", b""
        if name_and_value:
            name, value = name_and_value
            lines.append(_Line(name.lower(), value))
    return lines


def _parse_modifications(names: NameRegistrar, lines: list[_Line], diagnostics: list[Diagnostic]) -> list[Modification]:
    """A value without a preceding `add:`, `delete:` or `replace:` line for its attribute is a replacement."""
    modifications: list[Modification] = []
    latest_by_type: dict[AttributeType, Modification] = {}
    with_skipped_values: list[Modification] = []
    for name, value in lines:
        if name in (b"changetype", b"version"):
            continue
        if not name:
            with_skipped_values += modifications[-1:]
            continue
        is_operation = name in _OPERATIONS
        attribute_type = _resolve_modifiable_type(names, value if is_operation else name, diagnostics)
        if not attribute_type:
            continue
        if is_operation or attribute_type not in latest_by_type:
            latest_by_type[attribute_type] = Modification(name if is_operation else REPLACE, attribute_type, [])
            modifications.append(latest_by_type[attribute_type])
        if is_operation:
            continue
        valid_value = value_validation.validate_value(names, attribute_type, value, diagnostics)
        if valid_value is None:
            with_skipped_values.append(latest_by_type[attribute_type])
        else:
            latest_by_type[attribute_type].values.append(valid_value)
    # A DELETE whose values were all skipped must not become one without values, which deletes the whole attribute.
    usable = [change for change in modifications if change.values or change not in with_skipped_values]
    return sorted(usable, key=lambda modification: _OPERATIONS.index(modification.operation))


def _resolve_modifiable_type(names: NameRegistrar, name: bytes, diagnostics: list[Diagnostic]) -> AttributeType | None:
    attribute_type = value_validation.resolve_attribute_type(names, name, diagnostics)
    if attribute_type and attribute_type.name in _ACCESS_ATTRIBUTES:
        message = "a plugin cannot change who may read an entry; the change is ignored"
        code = DiagnosticCode.FORBIDDEN_PLUGIN_CHANGE
        diagnostics.append(Diagnostic(message, attribute=attribute_type.name, code=code))
        return None
    return attribute_type
