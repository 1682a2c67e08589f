"""What both GLUE models publish about a storage element: its host, local IDs, sizes in GB and access rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from infosys.providers.storage.report import StorageEndpoint, StorageReport, StorageShare, is_stale

BYTES_PER_GB = 10**9
STALE_STATE = "Unknown"  # as for the entries that a node holds

_HOSTNAME = re.compile(r"(?:[A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]*")
_URL_HOST = re.compile(r"://(?:[^/@]*@)?(?P<host>[A-Za-z0-9._-]+)")
_VO_OR_FQAN = re.compile(r"/?(?P<vo>[A-Za-z0-9][\w.-]*)(?P<group>(?:/[\w.=-]+)*)", re.ASCII)
_UNSAFE_ID_CHARACTER = re.compile(r"[^A-Za-z0-9._/-]")
_MAX_LOCAL_ID_LENGTH = 150
_PROTOCOL_SYNONYMS = {"root": "xroot", "xrootd": "xroot", "dav": "webdav", "davs": "webdav", "gridftp": "gsiftp"}
_RETENTION_POLICIES = {
    "none": "replica",
    "replica": "replica",
    "intermediate": "output",
    "replicated": "output",
    "custodial": "custodial",
}


class Sizes(NamedTuple):
    """Sizes in whole GB."""

    total: int
    used: int
    reserved: int
    free: int

    @classmethod
    def from_bytes(cls, total_bytes: float, used_bytes: float, reserved_bytes: float | None = None) -> Sizes:
        total, used, reserved = (
            int(max(size, 0)) // BYTES_PER_GB for size in (total_bytes, used_bytes, reserved_bytes or 0)
        )
        return cls(total, used, reserved, free=max(total - used - reserved, 0))


@dataclass(frozen=True)
class StorageElement:
    report: StorageReport
    host: str
    site_name: str
    is_stale: bool
    endpoints: dict[str, StorageEndpoint]  # by local ID
    shares: dict[str, StorageShare]  # by local ID

    @classmethod
    def from_report(cls, report: StorageReport, *, host: str, site_name: str, now: float) -> StorageElement:
        endpoint_labels = (endpoint.id or endpoint.name or endpoint.interfacetype for endpoint in report.endpoints)
        share_labels = (share.id or share.name or share.first_path or "share" for share in report.shares)
        return cls(
            report=report,
            host=host,
            site_name=site_name or host.partition(".")[2] or host,
            is_stale=is_stale(report, now),
            endpoints=dict(zip(_make_local_ids(endpoint_labels), report.endpoints, strict=True)),
            shares=dict(zip(_make_local_ids(share_labels), report.shares, strict=True)),
        )

    def get_capacities(self) -> dict[str, Sizes]:
        """Return the sizes of the whole service, by access latency."""
        return {
            latency: Sizes.from_bytes(capacity.totalsize, capacity.usedsize, capacity.reservedsize)
            for latency, capacity in self.report.get_capacities().items()
        }


def find_host(report: StorageReport) -> str | None:
    """Return the host name that identifies the service in `report`: its ID, its name, or that of its first endpoint."""
    for name in (report.service.id, report.service.name):
        if _HOSTNAME.fullmatch(name):
            return name
    for endpoint in report.endpoints:
        url_host = _URL_HOST.search(endpoint.endpointurl)
        if url_host:
            return url_host["host"]
    return None


def get_protocol(endpoint: StorageEndpoint) -> str:
    """Return the GLUE 2 name of the protocol of `endpoint`, in lower case."""
    protocol = _UNSAFE_ID_CHARACTER.sub("_", endpoint.interfacetype.lower())
    return _PROTOCOL_SYNONYMS.get(protocol, protocol)


def get_retention_policy(share: StorageShare) -> str:
    """Return the GLUE retention policy of `share`. The default is `replica` on disk and `custodial` on tape."""
    default_policy = "replica" if share.accesslatency == "online" else "custodial"
    return _RETENTION_POLICIES.get(share.retentionpolicy.lower(), default_policy)


def get_access_rules(share: StorageShare) -> dict[str, str]:
    """Return the VO of each access rule of `share`, by rule. Placeholders such as `<unknown>` give no rule."""
    vos_by_rule = {}
    for name in share.vos:
        match = _VO_OR_FQAN.fullmatch(name)
        if match:
            rule = f"VOMS:/{match['vo']}{match['group']}" if match["group"] else f"VO:{match['vo']}"
            vos_by_rule[rule] = match["vo"]
    return vos_by_rule


def is_assigned(share: StorageShare, endpoint: StorageEndpoint) -> bool:
    """Return whether `share` is reachable through `endpoint`. Each of them lists the other, or `all`."""
    endpoint_lists_share = not {"all", share.id, share.name}.isdisjoint(endpoint.assignedshares)
    share_lists_endpoint = not {"all", endpoint.id, endpoint.name}.isdisjoint(share.assignedendpoints)
    return endpoint_lists_share and share_lists_endpoint


def _make_local_ids(labels: Iterable[str]) -> list[str]:
    """Return an ASCII ID for each of `labels`. The IDs differ in more than letter case, which GLUE 1.3 ignores."""
    counts: dict[str, int] = {}
    local_ids = []
    for label in labels:
        local_id = _UNSAFE_ID_CHARACTER.sub("_", label[:_MAX_LOCAL_ID_LENGTH])
        count = counts.get(local_id.lower(), 0) + 1
        counts[local_id.lower()] = count
        local_ids.append(local_id if count == 1 else f"{local_id}:{count}")
    return local_ids
