"""The structure of the host tree: devices in groups, where each parent repeats the values of its descendants."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from infosys.errors import UserError
from infosys.providers.glue_entries import build_child_dn

# A list stands for several values, and None for no value.
Attributes = dict[str, object]

DEVICE_NAME = "Mds-Device-name"
GROUP_NAME = "Mds-Device-Group-name"
SOFTWARE_NAME = "Mds-Software-deployment"
_HOST_CLASSES = {
    "Mds-Host-hn": "MdsHost",
    "Mds-Host-NetNode-hn": "MdsHostNetNode",
    "Mds-Host-Node-name": "MdsHostNode",
}
# The structural object class for each naming attribute.
_STRUCTURAL_CLASSES = {
    DEVICE_NAME: "MdsDevice",
    GROUP_NAME: "MdsDeviceGroup",
    SOFTWARE_NAME: "MdsSoftware",
    **_HOST_CLASSES,
}


class HostTreeEntry(NamedTuple):
    naming_attribute: str
    name: str
    auxiliary_classes: list[str]
    values: Attributes

    @property
    def is_software(self) -> bool:
        return self.naming_attribute == SOFTWARE_NAME

    def build_dn(self, parent_dn: str) -> str:
        """Return the DN of this entry as a child of `parent_dn`."""
        return build_child_dn(self.naming_attribute, self.name, parent_dn)

    def build_attributes(self) -> Attributes:
        """Return `values` with the object classes and the naming attribute."""
        object_classes = [_STRUCTURAL_CLASSES[self.naming_attribute], *self.auxiliary_classes]
        return {"objectClass": object_classes, self.naming_attribute: self.name, **self.values}


class ProbeResult(NamedTuple):
    """A probe's contribution to the host entry, its own entry below the host, and the devices below that entry."""

    host_classes: list[str]
    host_values: Attributes
    entry: HostTreeEntry | None = None
    devices: Sequence[HostTreeEntry] = ()


def add_prefix(prefix: str, values: Mapping[str, object]) -> Attributes:
    """Return `values` with `prefix` and a hyphen before each name."""
    return {f"{prefix}-{name}": value for name, value in values.items()}


def build_device_group(
    name: str, classes: list[str], devices: Sequence[HostTreeEntry], totals: Attributes, excluded_attribute: str = ""
) -> ProbeResult:
    """Return the group `name` of `devices`, with `totals` and every device value except `excluded_attribute`."""
    values = _merge_values([*(device.values for device in devices), totals])
    values.pop(excluded_attribute, None)
    return ProbeResult(classes, values, HostTreeEntry(GROUP_NAME, name, classes, values), devices)


def build_host_entry(host_dn: str, results: Sequence[ProbeResult]) -> HostTreeEntry:
    """Return the entry of `host_dn`, with the classes and values of all `results`."""
    naming_attribute, hostname = parse_host_rdn(host_dn)
    classes = [name for result in results for name in result.host_classes]
    return HostTreeEntry(naming_attribute, hostname, classes, _merge_values(result.host_values for result in results))


def parse_host_rdn(host_dn: str) -> tuple[str, str]:
    """Return the naming attribute and the host name in the first RDN of `host_dn`."""
    for naming_attribute in _HOST_CLASSES:
        match = re.match(rf"(?i)\s*{naming_attribute}\s*=\s*([^,\s][^,]*)", host_dn)
        if match:
            return naming_attribute, match[1].strip()
    raise UserError(f"-dn {host_dn!r} does not name a host; expected Mds-Host-hn=HOST,Mds-Vo-name=local,o=grid")


def _merge_values(attribute_sets: Iterable[Attributes]) -> Attributes:
    merged: dict[str, list[object]] = {}
    for attributes in attribute_sets:
        for name, value in attributes.items():
            merged.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    return dict(merged)
