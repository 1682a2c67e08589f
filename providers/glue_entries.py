"""Builders of GLUE 1.3 and GLUE 2 entries, for every publisher in the package."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from infosys.ldap import dn, ldif


class GlueEntry(NamedTuple):
    dn: str
    # A list stands for several values, and None or an empty string for no value.
    attributes: dict[str, object]

    def to_ldif(self) -> bytes:
        """Return the LDIF record, with its closing blank line."""
        return ldif.format_record(self.dn, self.attributes)


def build_glue1_entry(parent_dn: str, object_classes: Iterable[str], attributes: Mapping[str, object]) -> GlueEntry:
    """Return a GLUE 1.3 entry below `parent_dn`, with `object_classes` and the schema version.

    The names in `attributes` lack the prefix "Glue". The first of them is the naming attribute.
    """
    prefixed = {f"Glue{name}": value for name, value in attributes.items()}
    naming_attribute, naming_value = next(iter(prefixed.items()))
    return GlueEntry(
        build_child_dn(naming_attribute, str(naming_value), parent_dn),
        {
            "objectClass": [*object_classes, "GlueSchemaVersion"],
            **prefixed,
            "GlueSchemaVersionMajor": 1,
            "GlueSchemaVersionMinor": 3,
        },
    )


def build_glue2_entry(
    parent_dn: str,
    entity_id: str,
    fields_by_class: Mapping[str, Mapping[str, object]],
    *,
    creation_time: float,
    name: str | None = None,
    other_info: Iterable[str] = (),
) -> GlueEntry:
    """Return the GLUE 2 entry `entity_id` below `parent_dn`.

    `fields_by_class` maps each object class, without the prefix "GLUE2", to its attributes, without the class name as
    a prefix. The first class gives the naming attribute. `creation_time` is in seconds since the epoch.
    """
    naming_attribute = f"GLUE2{next(iter(fields_by_class))}ID"
    attributes: dict[str, object] = {
        "objectClass": ["GLUE2Entity", *(f"GLUE2{class_name}" for class_name in fields_by_class)],
        naming_attribute: entity_id,
        "GLUE2EntityName": name,
        "GLUE2EntityCreationTime": format_glue2_time(creation_time),
        "GLUE2EntityOtherInfo": list(other_info),
    }
    for class_name, fields in fields_by_class.items():
        for field_name, value in fields.items():
            attributes[f"GLUE2{class_name}{field_name}"] = value
    return GlueEntry(build_child_dn(naming_attribute, entity_id, parent_dn), attributes)


def build_child_dn(naming_attribute: str, value: str, parent_dn: str) -> str:
    """Return the DN of the child of `parent_dn` whose `naming_attribute` has `value`."""
    return f"{naming_attribute}={dn.escape_text(value)},{parent_dn}"


def format_glue2_time(seconds: float) -> str:
    """Return `seconds` since the epoch as a GLUE 2 DateTime."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
