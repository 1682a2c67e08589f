"""Finds the errors and warnings that EGI's glue-validator 2.1 reports, so that a site can predict its certification.

glue-validator knows only GLUE 2.0, applies only the classes that an entry lists, and follows no foreign key.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from infosys.directory.diagnostics import DiagnosticCode
from infosys.directory.entry import Entry
from infosys.directory.loading import Loader
from infosys.glue.site import Site
from infosys.glue.validation.checks import Comparison, MissingField, SumMismatch
from infosys.glue.validation.classes import MANDATORY, UNDESIRABLE
from infosys.glue.validation.entries import OTHER_INFO_ATTRIBUTE, describe_violation
from infosys.glue.validation.findings import Finding, Problem, Severity
from infosys.glue.validation.other_info import find_other_info_violations
from infosys.glue.validation.parse_errors import build_finding
from infosys.glue.validation.references import DOMAIN_KEYS, find_domain_mismatch, find_missing_classes
from infosys.glue.validation.rules import RULES, ValueRule
from infosys.glue.validation.strict_types import get_strict_parser
from infosys.glue.validation.types import ValueParser, get_value_parser
from infosys.ldap.schema import AttributeType, ObjectClass, Schema

# These attributes get a code of their own in addition to W037.
_EXTRA_TYPE_CODES = {
    "GLUE2ExecutionEnvironmentPlatform": "W042",
    "GLUE2ExecutionEnvironmentOSFamily": "W043",
    "GLUE2ExecutionEnvironmentOSName": "W044",
}
_UNCHECKED = "GLUE2EntityName"  # missing from glue-validator's table
# The LDAP schema allows several values for these.
_SINGLE_VALUED = (
    "GLUE2ContactDomainForeignKey",
    "GLUE2ServiceAdminDomainForeignKey",
    "GLUE2ServiceServiceForeignKey",
    "GLUE2ApplicationEnvironmentBestBenchmark",
    "GLUE2StorageShareCapacityStorageShareForeignKey",
)
# The LDAP schema allows only one value for these.
_MULTI_VALUED = (
    "GLUE2EndpointHealthStateInfo",
    "GLUE2EndpointDowntimeStart",
    "GLUE2ComputingActivityOtherMessages",
    "GLUE2StorageShareExpirationMode",
)
# The attributes that the LDAP schema requires but the profile considers undesirable, and others of the same class.
_UNDESIRABLE_ACTIVITY_FIELDS = (
    "State Owner Type ComputingShareForeignKey ComputingEndpointForeignKey ExecutionEnvironmentForeignKey"
)
_UNDESIRABLE = {
    *(name for names in UNDESIRABLE.values() for name in names),
    *(f"GLUE2ComputingActivity{field}" for field in _UNDESIRABLE_ACTIVITY_FIELDS.split()),
}
_DIAGNOSTIC_CODES = {
    DiagnosticCode.MULTIPLE_VALUES: "W036",
    DiagnosticCode.EMPTY_VALUE: "W037",
    DiagnosticCode.INVALID_INTEGER: "W037",
    DiagnosticCode.INVALID_CLASS_NAME: "E021",
}


def _index_strict_rules() -> dict[str, list[ValueRule]]:
    rules_by_attribute = defaultdict(list)
    for rule in RULES:
        check = rule.check
        if isinstance(check, SumMismatch):
            check = replace(check, required_part_count=0)
        elif isinstance(check, Comparison) and rule.code in ("W032", "W033"):
            check = replace(check, relation=">=")  # a cluster that is exactly full is reported
        if not rule.code.startswith(Severity.INFO.value):
            rules_by_attribute[rule.attribute].append(rule._replace(check=check))
    return rules_by_attribute


_RULES_BY_ATTRIBUTE = _index_strict_rules()


def is_glue2(entry: Entry) -> bool:
    """Return whether `entry` is in `o=glue`, the subtree that certification checks."""
    return entry.normalized_dn.startswith(b"o=glue,")


def find_strict_problems(sites: list[Site], now: float) -> Iterator[tuple[Site, Entry, list[Problem]]]:
    """Yield each entry of `sites` that has errors or warnings at the time `now`."""
    class_problems: dict[Entry, list[Problem]] = defaultdict(list)
    for entry, problem in find_missing_classes(entry for site in sites for entry in filter(is_glue2, site.entries)):
        class_problems[entry].append(problem)
    for site in sites:
        for entry in filter(is_glue2, site.entries):
            problems = [*class_problems.get(entry, ()), *_check_classes(site.schema, entry), *_check_values(entry, now)]
            if problems:
                yield site, entry, problems


def convert_strict_diagnostics(loader: Loader) -> Iterator[Finding]:
    """Yield a finding for each value that `loader` skipped and glue-validator would report."""
    for source, diagnostics in loader.diagnostics.items():
        for diagnostic in diagnostics.listed:
            code = _DIAGNOSTIC_CODES.get(diagnostic.code)
            is_allowed = diagnostic.attribute == _UNCHECKED or (
                code == "W036" and diagnostic.attribute in _MULTI_VALUED
            )
            if code and not is_allowed:
                yield build_finding(code, diagnostic, source)


def _is_known_class(object_class: ObjectClass) -> bool:
    name = object_class.name
    is_glue20 = name.startswith("GLUE2") and "Accelerator" not in name and not object_class.is_auto_registered
    return is_glue20 or name == "organization"


def _check_classes(schema: Schema, entry: Entry) -> Iterator[Problem]:
    present_names = entry.layout.index_by_name
    for class_name in entry.get("objectClass"):
        object_class = schema.find_class(class_name.encode())
        if not object_class or not _is_known_class(object_class):
            yield Problem("E021", "objectClass", f"glue-validator does not know {class_name}")
            continue
        required = [name for name in object_class.must if not name.endswith("ForeignKey") and name not in _UNDESIRABLE]
        for name in *required, *MANDATORY.get(object_class.name, ()):
            if name.lower() not in present_names:
                yield Problem("W034", schema[name].name, "missing")
        for name in *object_class.must, *object_class.may:
            if name.lower() in present_names and name.startswith("GLUE2"):
                yield from _check_attribute(schema[name], entry.get(name))


_get_default_parser = lru_cache(1024)(lambda attribute_type: get_value_parser(attribute_type, {}))


def _check_attribute(attribute_type: AttributeType, texts: list[str]) -> Iterator[Problem]:
    name = attribute_type.name
    if name in _UNDESIRABLE:
        yield Problem("W034", name, "should not be published")
    if name in _SINGLE_VALUED and len(texts) > 1:
        yield Problem("W036", name, "glue-validator allows only one value")
    parser: ValueParser | None = get_strict_parser(name) or _get_default_parser(attribute_type)
    for text in texts:
        violation = parser(text).violation if parser else None
        if violation:
            yield Problem("W037", name, violation.text)
        elif not text and name not in (OTHER_INFO_ATTRIBUTE, _UNCHECKED):
            yield Problem("W037", name, "a value is empty")


def _check_values(entry: Entry, now: float) -> Iterator[Problem]:
    """Apply the checks that do not depend on the listed classes."""
    values = {attribute_type.name: _parse_first(attribute_type, texts) for attribute_type, texts in entry.items()}
    for name, value in values.items():
        for rule in _RULES_BY_ATTRIBUTE.get(name, ()):
            operands = [values.get(operand) for operand in rule.operands]
            if (value is not math.nan or isinstance(rule.check, MissingField)) and rule.check.is_violated(
                value, operands, now
            ):
                yield describe_violation(rule, entry)
    for name, code in _EXTRA_TYPE_CODES.items():
        parser = get_strict_parser(name)
        violation = parser(entry.get(name)[0]).violation if parser and name in values else None
        if violation:
            yield Problem(code, name, violation.text)
    for code, text in find_other_info_violations(entry.get(OTHER_INFO_ATTRIBUTE), {}):
        if not code.startswith(Severity.INFO.value):
            yield Problem(code, OTHER_INFO_ATTRIBUTE, text)
    for key_name in DOMAIN_KEYS:
        yield from (problem for _, problem in find_domain_mismatch(entry, key_name))


def _parse_first(attribute_type: AttributeType, texts: list[str]) -> Any:
    """Return the first of `texts` as a value of `attribute_type`, or NaN if it is malformed."""
    parser = _get_default_parser(attribute_type)
    value = parser(texts[0]).value if parser else texts[0]
    if value is not None:
        return value
    try:
        return float(texts[0])  # glue-validator compares any number, even one outside the range of its type
    except ValueError:
        return math.nan
