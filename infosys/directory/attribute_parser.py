"""Validates and encodes one LDIF line or one received attribute. The results are meant to be cached."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from infosys.cache import BoundedCache
from infosys.directory import value_validation
from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, quote_value
from infosys.directory.name_registrar import DefinedNames
from infosys.ldap import ldif, matching_rules, messages
from infosys.ldap.schema import AttributeType


class Irregular(NamedTuple):
    """The outcome for input that has diagnostics or is not an attribute."""

    diagnostics: Sequence[Diagnostic] = ()
    attribute_type: AttributeType | None = None
    encoded: bytes | None = None  # the valid or repaired values, if any
    starts_change_record: bool = False


# A type and its encoded attribute; or None and the details. Plain pairs let a record be transposed with one `zip`.
type ParsedAttribute = tuple[AttributeType, bytes] | tuple[None, Irregular]

IGNORED_LINE: ParsedAttribute = (None, Irregular())
CHANGE_RECORD_LINE: ParsedAttribute = (None, Irregular(starts_change_record=True))

# Skipping a value of these attributes would grant access to the entry, so a value that matches no caller replaces it.
_ACCESS_ATTRIBUTES = ("owner", "Mds-Access-rule")
_UNREADABLE = b"unreadable"
_END_OF_NAME = re.compile(rb"[:= ]")
_TEXT_SYNTAXES = (matching_rules.DIRECTORY_STRING, matching_rules.IA5_STRING)
_MAX_CACHED_NAMES = 1024
_MAX_CACHED_PREFIXES = 128
_MAX_PLAIN_DIGITS = 19


def _is_plain_integer(value: bytes) -> bool:
    return value.isdigit() and len(value) <= _MAX_PLAIN_DIGITS and (len(value) == 1 or value[:1] != b"0")


def _encode_value_prefix(name: bytes, value_size: int) -> bytes:
    """Return the bytes that precede the value in an attribute with `name` and one non-empty value of `value_size`."""
    return messages.encode_attribute(name, [bytes(value_size)])[:-value_size]


class _SimpleType(NamedTuple):
    """A text or integer type, whose usual values need no full validation."""

    attribute_type: AttributeType
    accepts_value: Callable[[bytes], bool]  # whether a non-empty value is certainly valid
    prefixes: BoundedCache[int, bytes]  # by value size; concatenation is ten times as fast as encode_attribute


def build_parsed_attribute(
    attribute_type: AttributeType | None, values: Sequence[bytes], diagnostics: Sequence[Diagnostic] = ()
) -> ParsedAttribute:
    """Return the outcome for the valid `values` of `attribute_type`, with the `diagnostics` of the input."""
    if not attribute_type or not values:
        return None, Irregular(diagnostics, attribute_type)
    encoded = messages.encode_attribute(attribute_type.canonical_name, values)
    if diagnostics:
        return None, Irregular(diagnostics, attribute_type, encoded)
    return attribute_type, encoded


class AttributeParser:
    def __init__(self, names: DefinedNames) -> None:
        self._names = names
        self._simple_types = BoundedCache[bytes, _SimpleType](None, _MAX_CACHED_NAMES)  # by name, as published

    def parse_line(self, line: bytes) -> ParsedAttribute:
        """Parse an unfolded LDIF `line` that follows a `dn:` line."""
        name, _, value = line.partition(b": ")
        simple_type = self._simple_types.get(name)
        value = value.strip()
        if simple_type and value:
            attribute_type, accepts_value, prefixes = simple_type
            if accepts_value(value):
                return attribute_type, prefixes[len(value)] + value
        return self._parse_unusual_line(line)

    def parse_encoded_attribute(self, encoded: bytes) -> ParsedAttribute:
        """Parse an `encoded` attribute that was received over LDAP. Raises BerError if it is malformed."""
        name, values = messages.decode_attribute(encoded)
        simple_type = self._simple_types.get(name)
        if simple_type and len(values) == 1:
            attribute_type, accepts_value, prefixes = simple_type
            (value,) = values
            if value and accepts_value(value):
                return attribute_type, prefixes[len(value)] + value
        return self._validate_attribute(name, values)

    def _parse_unusual_line(self, line: bytes) -> ParsedAttribute:
        if line.startswith((b" ", b"\t")) and line.strip():
            message = f"{quote_value(line)} is indented, but there is no line that it continues; it is skipped"
            return None, Irregular([Diagnostic(message, code=DiagnosticCode.STRAY_CONTINUATION)])
        try:
            name_and_value = ldif.parse_line(line)
        except ldif.LdifError as error:
            return self._report_malformed_line(line, error)
        if not name_and_value:
            return IGNORED_LINE
        name, value = name_and_value
        if name.lower() == b"version":
            return IGNORED_LINE
        if name.lower() == b"changetype":
            return IGNORED_LINE if value.lower() == b"add" else CHANGE_RECORD_LINE
        return self._validate_attribute(name, [value])

    def _report_malformed_line(self, line: bytes, error: ldif.LdifError) -> ParsedAttribute:
        name = _END_OF_NAME.split(line, maxsplit=1)[0]
        attribute_type = self._names.schema.find_attribute(name)
        values = [_UNREADABLE] if attribute_type and attribute_type.name in _ACCESS_ATTRIBUTES else []
        message = f"{error}; {quote_value(line)} is skipped"
        diagnostic = Diagnostic(message, code=value_validation.get_ldif_error_code(error))
        return build_parsed_attribute(attribute_type, values, [diagnostic])

    def _validate_attribute(self, name: bytes, values: list[bytes]) -> ParsedAttribute:
        diagnostics: list[Diagnostic] = []
        attribute_type = value_validation.resolve_attribute_type(self._names, name, diagnostics)
        if not attribute_type:
            return None, Irregular(diagnostics)
        simple_type = self._simple_types.get(name) or self._cache_if_simple(name, attribute_type)
        if not (simple_type and all(values) and all(map(simple_type.accepts_value, values))):
            values = self._validate_values(attribute_type, values, diagnostics)
        if len(values) > 1:
            values, excess_value = attribute_type.select_distinct_values(values)
            if excess_value is not None:
                diagnostics.append(value_validation.build_excess_value_diagnostic(attribute_type, excess_value))
        return build_parsed_attribute(attribute_type, values, diagnostics)

    def _validate_values(
        self, attribute_type: AttributeType, values: list[bytes], diagnostics: list[Diagnostic]
    ) -> list[bytes]:
        results = [value_validation.validate_value(self._names, attribute_type, value, diagnostics) for value in values]
        valid_values = [value for value in results if value is not None]
        if len(valid_values) < len(values) and attribute_type.name in _ACCESS_ATTRIBUTES:
            valid_values.append(_UNREADABLE)
        return valid_values

    def _cache_if_simple(self, name: bytes, attribute_type: AttributeType) -> _SimpleType | None:
        normalize = attribute_type.rule.normalize
        is_integer = normalize is matching_rules.parse_integer
        is_text = attribute_type.syntax in _TEXT_SYNTAXES and normalize in matching_rules.TEXT_NORMALIZERS
        if not (is_integer or is_text):
            return None
        accepts_value = _is_plain_integer if is_integer else bytes.isascii
        prefixes = BoundedCache(partial(_encode_value_prefix, attribute_type.canonical_name), _MAX_CACHED_PREFIXES)
        return self._simple_types.store(name, _SimpleType(attribute_type, accepts_value, prefixes))
