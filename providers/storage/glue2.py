"""Builds the GLUE 2 entries of a storage element."""

from collections.abc import Iterator, Mapping
from functools import partial

from infosys.providers.glue_entries import GlueEntry, build_glue2_entry
from infosys.providers.storage.element import (
    STALE_STATE,
    Sizes,
    StorageElement,
    get_access_rules,
    get_protocol,
    get_retention_policy,
    is_assigned,
)
from infosys.providers.storage.report import StorageEndpoint, StorageShare

# The names in the EGI profile, by lower-case implementation.
_SERVICE_TYPES = {"dcache": "org.dcache.storage", "dpm": "DPM", "eos": "eos", "storm": "storm", "xrootd": "xroot"}
_SERVING_STATES = {"open": "production", "production": "production", "draining": "draining"}
_POLICY_SCHEME = "org.glite.standard"

type _FieldsByClass = Mapping[str, Mapping[str, object]]


class Glue2Builder:
    """Builds the entries of `element`, with the GLUE2EntityCreationTime `creation_time`."""

    def __init__(self, element: StorageElement, creation_time: float) -> None:
        self._element = element
        self._service = element.report.service
        self._build_entry = partial(build_glue2_entry, creation_time=creation_time)
        # A compute element names its close storage by this ID, and by the same one in GLUE 1.3.
        self._service_id = element.host
        self._quality_level = self._service.qualitylevel or "production"
        self._version = self._service.implementationversion or "unknown"

    def build_entries(self, base_dn: str) -> Iterator[GlueEntry]:
        """Yield the service, as a child of `base_dn`, and all its descendants."""
        service = self._build_service(base_dn)
        yield service
        yield self._build_manager(service.dn)
        for latency, sizes in self._element.get_capacities().items():
            fields = _get_capacity_fields(latency, sizes) | {"StorageServiceForeignKey": self._service_id}
            capacity_id = f"{self._service_id}/capacity/{latency}"
            yield self._build_entry(service.dn, capacity_id, {"StorageServiceCapacity": fields})
        yield from self._build_access_protocols(service.dn)
        for local_id, endpoint in self._element.endpoints.items():
            yield from self._build_endpoint(service.dn, local_id, endpoint)
        for local_id, share in self._element.shares.items():
            yield from self._build_share(service.dn, local_id, share)

    def _build_service(self, base_dn: str) -> GlueEntry:
        service = self._service
        protocols = {get_protocol(endpoint) for endpoint in self._element.endpoints.values()}
        fields = {
            "Type": _SERVICE_TYPES.get(service.implementation.lower()) or service.servicetype or "other",
            "QualityLevel": self._quality_level,
            "Capability": list(service.capabilities or ["data.management.storage"]),
            "Complexity": f"endpointType={len(protocols)}, share={len(self._element.shares)}, resource=0",
            "AdminDomainForeignKey": self._element.site_name,
        }
        classes: _FieldsByClass = {"Service": fields, "StorageService": {}}
        return self._build_entry(base_dn, self._service_id, classes, name=service.name or self._element.host)

    def _build_manager(self, service_dn: str) -> GlueEntry:
        classes = {
            "Manager": {
                "ProductName": self._service.implementation,
                "ProductVersion": self._version,
                "ServiceForeignKey": self._service_id,
            },
            "StorageManager": {"StorageServiceForeignKey": self._service_id},
        }
        return self._build_entry(service_dn, f"{self._service_id}/manager", classes)

    def _build_access_protocols(self, service_dn: str) -> Iterator[GlueEntry]:
        versions = {get_protocol(endpoint): endpoint.interfaceversion for endpoint in self._element.endpoints.values()}
        versions.pop("srm", None)  # a control protocol
        for protocol, version in versions.items():
            fields = {"Type": protocol, "Version": version or "unknown", "StorageServiceForeignKey": self._service_id}
            protocol_id = f"{self._service_id}/protocol/{protocol}"
            yield self._build_entry(service_dn, protocol_id, {"StorageAccessProtocol": fields})

    def _build_endpoint(self, service_dn: str, local_id: str, endpoint: StorageEndpoint) -> Iterator[GlueEntry]:
        endpoint_id = self._get_endpoint_id(local_id)
        protocol = get_protocol(endpoint)
        fields = {
            "URL": endpoint.endpointurl,
            "Capability": list(endpoint.capabilities or ["data.transfer"]),
            "InterfaceName": "SRM" if protocol == "srm" else protocol,
            "InterfaceVersion": endpoint.interfaceversion,
            "ImplementationName": self._service.implementation,
            "ImplementationVersion": self._version,
            "QualityLevel": endpoint.qualitylevel or self._quality_level,
            "HealthState": "ok",
            "ServingState": "production",
            "ServiceForeignKey": self._service_id,
        }
        if self._element.is_stale:
            fields |= {"HealthState": "unknown", "HealthStateInfo": "the storage report is no longer updated"}
        classes: _FieldsByClass = {
            "Endpoint": fields,
            "StorageEndpoint": {"StorageServiceForeignKey": self._service_id},
        }
        entry = self._build_entry(service_dn, endpoint_id, classes, name=endpoint.name)
        yield entry
        vos_by_rule: dict[str, str] = {}
        for share in self._element.shares.values():
            if is_assigned(share, endpoint):
                vos_by_rule |= get_access_rules(share)
        if vos_by_rule:
            classes = {"Policy": _get_policy_fields(vos_by_rule), "AccessPolicy": {"EndpointForeignKey": endpoint_id}}
            yield self._build_entry(entry.dn, f"{endpoint_id}/policy", classes)

    def _build_share(self, service_dn: str, local_id: str, share: StorageShare) -> Iterator[GlueEntry]:
        share_id = f"{self._service_id}/share/{local_id}"
        endpoint_ids = [
            self._get_endpoint_id(endpoint_local_id)
            for endpoint_local_id, endpoint in self._element.endpoints.items()
            if is_assigned(share, endpoint)
        ]
        serving_state = _SERVING_STATES.get(share.servingstate.lower(), "closed")
        classes: _FieldsByClass = {
            "Share": {"ServiceForeignKey": self._service_id, "EndpointForeignKey": endpoint_ids},
            "StorageShare": {
                "ServingState": STALE_STATE if self._element.is_stale else serving_state,
                "Path": share.first_path,
                "SharingID": "dedicated",
                "AccessLatency": share.accesslatency,
                "RetentionPolicy": get_retention_policy(share),
                "ExpirationMode": "neverexpire",
                "Tag": share.name,
                "StorageServiceForeignKey": self._service_id,
                "StorageEndpointForeignKey": endpoint_ids,
            },
        }
        entry = self._build_entry(service_dn, share_id, classes, name=share.name)
        yield entry
        fields = _get_capacity_fields(share.accesslatency, Sizes.from_bytes(share.totalsize, share.usedsize))
        classes = {"StorageShareCapacity": fields | {"StorageShareForeignKey": share_id}}
        yield self._build_entry(entry.dn, f"{share_id}:capacity", classes)
        vos_by_rule = get_access_rules(share)
        if vos_by_rule:
            classes = {"Policy": _get_policy_fields(vos_by_rule), "MappingPolicy": {"ShareForeignKey": share_id}}
            yield self._build_entry(entry.dn, f"{share_id}:policy", classes)

    def _get_endpoint_id(self, local_id: str) -> str:
        return f"{self._service_id}/endpoint/{local_id}"


def _get_capacity_fields(latency: str, sizes: Sizes) -> dict[str, object]:
    return {
        "Type": latency,
        "TotalSize": sizes.total,
        "UsedSize": sizes.used,
        "FreeSize": sizes.free,
        "ReservedSize": sizes.reserved,
    }


def _get_policy_fields(vos_by_rule: dict[str, str]) -> dict[str, object]:
    return {"Scheme": _POLICY_SCHEME, "Rule": list(vos_by_rule), "UserDomainForeignKey": list(vos_by_rule.values())}
