"""Changes to a published entry before it is served: the modifications of plugins, and the marking of stale data."""

from collections.abc import Iterable
from typing import NamedTuple

from infosys.directory.entry import Entry
from infosys.ldap import messages
from infosys.ldap.schema import AttributeType

UNKNOWN_STATE = b"Unknown"
STATE_ATTRIBUTES = frozenset(
    {
        *("GlueServiceStatus", "GlueServiceStatusInfo", "GlueCEStateStatus", "GlueSEStatus"),
        *("GLUE2ServiceStatusInfo", "GLUE2EndpointHealthState", "GLUE2EndpointHealthStateInfo"),
        *("GLUE2EndpointServingState", "GLUE2ComputingShareServingState", "GLUE2StorageShareServingState"),
        *("GLUE2ApplicationEnvironmentState", "GLUE2ComputingActivityState", "GLUE2ComputingActivityRestartState"),
        "Mds-Gram-Job-Queue-status",
    }
)
ADD = b"add"
DELETE = b"delete"
REPLACE = b"replace"


class Modification(NamedTuple):
    operation: bytes  # ADD, DELETE or REPLACE
    attribute_type: AttributeType
    values: list[bytes]


def mark_stale(entry: Entry) -> Entry:
    """Return `entry` with UNKNOWN_STATE as the value of each of its STATE_ATTRIBUTES."""
    layout = entry.layout
    if STATE_ATTRIBUTES.isdisjoint(layout.index_by_name):
        return entry
    attributes = entry.get_attributes_at(range(len(layout.attribute_types)))
    for attribute_type, index in layout.index_by_type.items():
        if attribute_type.name in STATE_ATTRIBUTES:
            attributes[index] = messages.encode_attribute(attribute_type.canonical_name, [UNKNOWN_STATE])
    return Entry.from_encoded_attributes(entry.raw_dn, entry.normalized_dn, layout, attributes)


def apply_modifications(entry: Entry, modifications: Iterable[Modification]) -> Entry:
    """Return `entry` after `modifications`. As in BDII, only ADD creates an attribute, and REPLACE needs a value."""
    values_by_type = entry.decode_attributes()
    for operation, attribute_type, operands in modifications:
        values = values_by_type.get(attribute_type, [])
        if operation == ADD:
            values = values + operands
        elif operation == DELETE:
            values = [value for value in values if value not in operands] if operands else []
        elif values and operands:
            values = operands
        if values:
            values_by_type[attribute_type] = attribute_type.select_distinct_values(values).values
        elif attribute_type.name != "objectClass":
            values_by_type.pop(attribute_type, None)
    return entry.replace_attributes(values_by_type)
