"""Validates published names and values one at a time, so that an error skips only the value that has it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, quote_value
from infosys.directory.name_registrar import DefinedNames
from infosys.ldap import ldif, matching_rules
from infosys.ldap.schema import VALID_NAME, AttributeType, Schema

_PADDED_INTEGER = re.compile(rb" *[-+]?\d{1,999} *")
# For each syntax: the code of an invalid value, and a description of a valid one.
_SYNTAX_ERRORS = {
    matching_rules.INTEGER: (DiagnosticCode.INVALID_INTEGER, "a whole number"),
    matching_rules.BOOLEAN: (DiagnosticCode.INVALID_BOOLEAN, "TRUE or FALSE"),
    matching_rules.GENERALIZED_TIME: (DiagnosticCode.INVALID_TIME, "a time like 20270101120000Z"),
    matching_rules.OID: (DiagnosticCode.INVALID_CLASS_NAME, "a class name"),
    matching_rules.DN: (DiagnosticCode.INVALID_VALUE, "a DN like cn=name,o=grid"),
    matching_rules.NAME_AND_OPTIONAL_UID: (DiagnosticCode.INVALID_VALUE, "a DN like cn=name,o=grid"),
    matching_rules.NUMERIC_STRING: (DiagnosticCode.INVALID_VALUE, "a string of digits and spaces"),
}
_UNKNOWN_NAME_ADVICE = "is not defined in any schema; check its spelling or add a .schema file"


def get_ldif_error_code(error: ldif.LdifError) -> DiagnosticCode:
    """Return the code that reports `error`."""
    if isinstance(error, ldif.Base64Error):
        return DiagnosticCode.INVALID_BASE64
    if isinstance(error, ldif.UrlValueError):
        return DiagnosticCode.URL_VALUE
    return DiagnosticCode.MALFORMED_LINE


def _build_name_limit_diagnostic(name: bytes, attribute: str = "") -> Diagnostic:
    message = f"{quote_value(name)} is skipped: this source uses too many names that no .schema file defines"
    return Diagnostic(message, attribute=attribute, code=DiagnosticCode.TOO_MANY_NAMES)


def resolve_attribute_type(names: DefinedNames, name: bytes, diagnostics: list[Diagnostic]) -> AttributeType | None:
    """Return the type that `names` gives for `name`. If it may not be published, append to `diagnostics` instead."""
    attribute_type = names.resolve_attribute(name)
    if attribute_type and not attribute_type.is_operational:
        return attribute_type
    if attribute_type:
        message = "this is an operational attribute, which only the server sets; it is skipped"
        code = DiagnosticCode.OPERATIONAL_ATTRIBUTE
        diagnostics.append(Diagnostic(message, attribute=attribute_type.name, is_error=False, code=code))
    elif VALID_NAME.fullmatch(name):
        diagnostics.append(_build_name_limit_diagnostic(name))
    else:
        message = f"{quote_value(name)} is not a valid attribute name; the attribute is skipped"
        diagnostics.append(Diagnostic(message, code=DiagnosticCode.INVALID_ATTRIBUTE_NAME))
    return None


def validate_value(
    names: DefinedNames, attribute_type: AttributeType, value: bytes, diagnostics: list[Diagnostic]
) -> bytes | None:
    """Return `value` as it will be served, or None if it is skipped. Any error or repair is appended to `diagnostics`.

    `names` resolves the value if `attribute_type` is objectClass.
    """
    if attribute_type.name == "objectClass":
        return _validate_class_name(names, attribute_type, value.strip(), diagnostics)
    syntax = attribute_type.syntax
    if attribute_type.rule.normalize(value) is not None and (value or syntax != matching_rules.DIRECTORY_STRING):
        return value
    if syntax == matching_rules.INTEGER and _PADDED_INTEGER.fullmatch(value):
        message = f"{quote_value(value)} has padding or a sign; it is served as {int(value)}"
        code = DiagnosticCode.PADDED_INTEGER
        diagnostics.append(Diagnostic(message, attribute=attribute_type.name, is_error=False, code=code))
        return b"%d" % int(value)
    diagnostics.append(_build_syntax_diagnostic(attribute_type, value))
    return None


def _validate_class_name(
    names: DefinedNames, class_type: AttributeType, name: bytes, diagnostics: list[Diagnostic]
) -> bytes | None:
    object_class = names.resolve_class(name)
    if object_class:
        # Keep an alias, but in the case that the schema defines.
        aliases = (alias for alias in object_class.names if alias.lower().encode() == name.lower())
        return next(aliases, object_class.name).encode()
    if VALID_NAME.fullmatch(name):
        diagnostics.append(_build_name_limit_diagnostic(name, class_type.name))
    else:
        diagnostics.append(_build_syntax_diagnostic(class_type, name))
    return None


def _build_syntax_diagnostic(attribute_type: AttributeType, value: bytes) -> Diagnostic:
    if not value:
        message = "the value is empty; it is skipped"
        return Diagnostic(message, attribute=attribute_type.name, code=DiagnosticCode.EMPTY_VALUE)
    code, expected = _SYNTAX_ERRORS.get(attribute_type.syntax, (DiagnosticCode.INVALID_UTF8, "UTF-8 text"))
    message = f"{quote_value(value)} is not {expected}; the value is skipped"
    return Diagnostic(message, attribute=attribute_type.name, code=code)


def build_excess_value_diagnostic(attribute_type: AttributeType, value: bytes) -> Diagnostic:
    """Return the error for a second `value` of the single-valued `attribute_type`."""
    message = f"only one value is allowed; {quote_value(value)} is skipped"
    return Diagnostic(message, attribute=attribute_type.name, code=DiagnosticCode.MULTIPLE_VALUES)


class SchemaViolation(NamedTuple):
    """A warning, with the attribute and the value that identify its line."""

    diagnostic: Diagnostic
    attribute_type: AttributeType | None
    value: bytes | None = None


def find_schema_violations(
    schema: Schema, attribute_types: Sequence[AttributeType], class_names: list[bytes]
) -> list[SchemaViolation]:
    """Return how an entry with `attribute_types` and `class_names` departs from `schema`. It is served regardless."""
    violations = []
    for attribute_type in attribute_types:
        if attribute_type.is_auto_registered:
            message = f"this attribute {_UNKNOWN_NAME_ADVICE}"
            code = DiagnosticCode.UNKNOWN_ATTRIBUTE
            diagnostic = Diagnostic(message, attribute=attribute_type.name, is_error=False, code=code)
            violations.append(SchemaViolation(diagnostic, attribute_type))
    classes = list(filter(None, map(schema.find_class, class_names)))
    for object_class in classes:
        if object_class.is_auto_registered:
            message = f"the class {object_class.name} {_UNKNOWN_NAME_ADVICE}"
            diagnostic = Diagnostic(message, is_error=False, code=DiagnosticCode.UNKNOWN_CLASS)
            violations.append(SchemaViolation(diagnostic, schema["objectClass"], object_class.name.encode()))
    all_classes = (ancestor for object_class in classes for ancestor in object_class.get_superclass_chain())
    for object_class in dict.fromkeys(all_classes):
        for name in object_class.must:
            required_type = schema.find_attribute(name.encode())
            if required_type not in attribute_types:
                message = f"this attribute is missing, but the class {object_class.name} requires it"
                diagnostic = Diagnostic(message, attribute=name, is_error=False, code=DiagnosticCode.MISSING_ATTRIBUTE)
                violations.append(SchemaViolation(diagnostic, required_type))
    return violations
