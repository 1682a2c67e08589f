"""Builds the GLUE 1.3 entries of a storage element."""

from collections.abc import Iterator

from infosys.providers.glue_entries import GlueEntry, build_glue1_entry
from infosys.providers.storage.element import (
    STALE_STATE,
    Sizes,
    StorageElement,
    get_access_rules,
    get_protocol,
    get_retention_policy,
)
from infosys.providers.storage.report import StorageEndpoint, StorageShare

_NO_SPACE = Sizes(0, 0, 0, 0)
_KB_PER_GB = 10**6
_AREA_CLASSES = ["GlueSATop", "GlueSA", "GlueSAPolicy", "GlueSAState", "GlueSAAccessControlBase", "GlueKey"]


def build_glue1_entries(element: StorageElement, base_dn: str) -> Iterator[GlueEntry]:
    """Yield the SE entry of `element`, as a child of `base_dn`, with its protocols and storage areas."""
    storage_element = _build_storage_element(element, base_dn)
    yield storage_element
    chunk_key = f"GlueSEUniqueID={element.host}"
    for local_id, endpoint in element.endpoints.items():
        yield _build_protocol(storage_element.dn, chunk_key, local_id, endpoint)
    for local_id, share in element.shares.items():
        yield _build_storage_area(storage_element.dn, chunk_key, local_id, share)


def _build_storage_element(element: StorageElement, base_dn: str) -> GlueEntry:
    service = element.report.service
    capacities = element.get_capacities()
    online = capacities.get("online", _NO_SPACE)
    nearline = capacities.get("nearline", _NO_SPACE)
    attributes = {
        "SEUniqueID": element.host,
        "SEName": _to_ascii(service.name or element.host),
        "SEImplementationName": _to_ascii(service.implementation),
        "SEImplementationVersion": _to_ascii(service.implementationversion),
        "SEArchitecture": "tape" if nearline.total else "multidisk",
        "SEStatus": STALE_STATE if element.is_stale else "Production",
        "SESizeTotal": online.total + nearline.total,
        "SESizeFree": online.free + nearline.free,
        "SETotalOnlineSize": online.total,
        "SEUsedOnlineSize": online.used,
        "SETotalNearlineSize": nearline.total,
        "SEUsedNearlineSize": nearline.used,
        "ForeignKey": f"GlueSiteUniqueID={element.site_name}",
    }
    return build_glue1_entry(base_dn, ["GlueSETop", "GlueSE", "GlueKey"], attributes)


def _build_protocol(parent_dn: str, chunk_key: str, local_id: str, endpoint: StorageEndpoint) -> GlueEntry:
    protocol = get_protocol(endpoint)
    class_name = "SEControlProtocol" if protocol == "srm" else "SEAccessProtocol"
    # GLUE 1.3 has no name for WebDAV.
    webdav_type = "http" if endpoint.endpointurl.startswith(("http:", "dav:")) else "https"
    attributes = {
        f"{class_name}LocalID": local_id,
        f"{class_name}Type": {"srm": "SRM", "xroot": "xrootd", "webdav": webdav_type}.get(protocol, protocol),
        f"{class_name}Endpoint": endpoint.endpointurl,
        f"{class_name}Version": _to_ascii(endpoint.interfaceversion),
        "ChunkKey": chunk_key,
    }
    return build_glue1_entry(parent_dn, ["GlueSETop", f"Glue{class_name}", "GlueKey"], attributes)


def _build_storage_area(parent_dn: str, chunk_key: str, local_id: str, share: StorageShare) -> GlueEntry:
    sizes = Sizes.from_bytes(share.totalsize, share.usedsize)
    is_online = share.accesslatency == "online"
    attributes: dict[str, object] = {
        "SALocalID": local_id,
        "SAName": _to_ascii(share.name),
        "SAPath": _to_ascii(share.first_path),
        "SAType": "permanent",
        "SAAccessLatency": share.accesslatency,
        "SARetentionPolicy": get_retention_policy(share),
        "SAExpirationMode": "neverExpire",
        "SACapability": f"Installed{'Online' if is_online else 'Nearline'}Capacity={sizes.total}",
        "SAAccessControlBaseRule": list(get_access_rules(share)),
        # Job requirements read these two, which are in kB.
        "SAStateAvailableSpace": sizes.free * _KB_PER_GB,
        "SAStateUsedSpace": sizes.used * _KB_PER_GB,
        "ChunkKey": chunk_key,
    }
    sizes_by_tier = {"Online": _NO_SPACE, "Nearline": _NO_SPACE} | {"Online" if is_online else "Nearline": sizes}
    for tier, tier_sizes in sizes_by_tier.items():
        attributes[f"SATotal{tier}Size"] = tier_sizes.total
        attributes[f"SAUsed{tier}Size"] = tier_sizes.used
        attributes[f"SAFree{tier}Size"] = tier_sizes.free
        attributes[f"SAReserved{tier}Size"] = tier_sizes.reserved
    return build_glue1_entry(parent_dn, _AREA_CLASSES, attributes)


def _to_ascii(text: str) -> str:
    """slapd rejects a GLUE 1.3 entry that has other characters."""
    return text.encode("ascii", "replace").decode()
