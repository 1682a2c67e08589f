"""Parses a WLCG Storage Resource Reporting (SRR) document. Field names are its keys; sizes are bytes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from infosys.errors import UserError

# Storage systems rewrite the report at least hourly, so this tolerates several missed updates.
STALE_AFTER_SECONDS = 6 * 3600
# The largest public samples have 114 shares and 10 endpoints.
MAX_SHARES = 10_000
# Each share refers to each of its endpoints, so the output grows with the product of the two counts.
MAX_ENDPOINTS = 100

# Some systems write sizes as floats, and DPM reports negative usage after an accounting error.
Size = Annotated[float, Meta(ge=-1e21, le=1e21)]
Timestamp = Annotated[float, Meta(ge=0, le=1e11)]
Latency = Literal["online", "nearline", "offline"]


class Capacity(Struct, frozen=True):
    totalsize: Size
    usedsize: Size
    reservedsize: Size | None = None


class StorageEndpoint(Struct, frozen=True):
    endpointurl: Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9+.-]*://[!-~]+\Z")]
    interfacetype: Annotated[str, Meta(min_length=1)]
    name: str = ""
    id: str = ""
    interfaceversion: str = ""
    capabilities: tuple[str, ...] = ()
    qualitylevel: str = ""
    assignedshares: tuple[str, ...] = ("all",)


class StorageShare(Struct, frozen=True):
    totalsize: Size
    usedsize: Size
    vos: tuple[str, ...] = ()
    timestamp: Timestamp = 0
    name: str = ""
    id: str = ""
    path: tuple[str, ...] | str = ()
    assignedendpoints: tuple[str, ...] = ("all",)
    accesslatency: Latency = "online"
    servingstate: str = "open"
    retentionpolicy: str = ""

    @property
    def first_path(self) -> str:
        if isinstance(self.path, str):
            return self.path
        return self.path[0] if self.path else ""


class StorageService(Struct, frozen=True):
    implementation: Annotated[str, Meta(min_length=1)]
    # Each member is decoded separately, so that an invalid one costs only itself.
    storageendpoints: Annotated[list[object], Meta(max_length=MAX_ENDPOINTS)]
    storageshares: Annotated[list[object], Meta(max_length=MAX_SHARES)]
    implementationversion: str = ""
    name: str = ""
    id: str = ""
    servicetype: str = ""
    capabilities: tuple[str, ...] = ()
    qualitylevel: str = ""
    latestupdate: Timestamp = 0
    lastupdated: Timestamp = 0
    storagecapacity: dict[str, Capacity] = {}


class _Document(Struct):
    storageservice: StorageService


@dataclass(frozen=True)
class StorageReport:
    service: StorageService
    endpoints: list[StorageEndpoint]
    shares: list[StorageShare]
    warnings: list[str]  # one for each endpoint or share that was skipped

    @property
    def updated_at(self) -> float:
        """The Unix time of the last update, or 0 if the report has no time."""
        service_time = self.service.latestupdate or self.service.lastupdated
        return service_time or max((share.timestamp for share in self.shares), default=0)

    def get_capacities(self) -> dict[str, Capacity]:
        """Return the capacity for each access latency. The default is the sum of the shares with that latency."""
        capacities = {}
        for latency in ("online", "nearline", "offline"):
            shares = [share for share in self.shares if share.accesslatency == latency]
            sum_of_shares = Capacity(
                totalsize=sum(max(share.totalsize, 0) for share in shares),
                usedsize=sum(max(share.usedsize, 0) for share in shares),
            )
            capacity = self.service.storagecapacity.get(latency, sum_of_shares)
            if capacity.totalsize > 0 or capacity.usedsize > 0:
                capacities[latency] = capacity
        return capacities


def parse_report(data: bytes) -> StorageReport:
    """Parse the JSON document `data`. Raises UserError unless it is a report with a usable endpoint or share."""
    try:
        document = json.loads(data, object_hook=_drop_null_values)
        service = msgspec.convert(document, _Document, strict=False).storageservice
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UserError(f"not a storage report (SRR): {error}") from None
    warnings: list[str] = []
    endpoints = _decode_records(service.storageendpoints, StorageEndpoint, "storageendpoints", warnings)
    shares = _decode_records(service.storageshares, StorageShare, "storageshares", warnings)
    if not endpoints and not shares:
        raise UserError("; ".join(["the storage report has no usable endpoint or share", *warnings[:1]]))
    return StorageReport(service, endpoints, shares, warnings)


def is_stale(report: StorageReport, now: float) -> bool:
    """Return whether `report` was last updated more than STALE_AFTER_SECONDS before `now`."""
    return now - report.updated_at > STALE_AFTER_SECONDS


def _drop_null_values(json_object: dict[str, object]) -> dict[str, object]:
    """Some JSON libraries write null for an optional key that has no value."""
    return {key: value for key, value in json_object.items() if value is not None}


def _decode_records[T](records: Sequence[object], record_type: type[T], key: str, warnings: list[str]) -> list[T]:
    decoded_records = []
    for index, record in enumerate(records):
        try:
            decoded_records.append(msgspec.convert(record, record_type, strict=False))
        except (ValueError, msgspec.ValidationError) as error:
            warnings.append(f"{key}[{index}] is skipped: {error}")
    return decoded_records
