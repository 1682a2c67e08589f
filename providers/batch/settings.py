"""The facts that the batch system does not report. conf/batch.yaml explains each key."""

from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from msgspec import Meta, Struct, field

from infosys.hostname import get_fully_qualified_hostname
from infosys.providers.batch.hostlist import expand_hostlist
from infosys.providers.batch.systems import list_system_names

# Below the 20 s that a GRIS allows a provider, so that a failure is published before the provider is killed.
DEFAULT_TIMEOUT_SECONDS = 15
MAX_TIMEOUT_SECONDS = 3600

# Names become part of IDs, and GLUE 1.3 allows only ASCII.
Name = Annotated[str, Meta(pattern=r"\A(?!.*,)[!-~]{1,255}\Z", description="a name in ASCII without spaces or commas")]
Group = Annotated[str, Meta(pattern=r"\A[^,\s]+\Z", description="one group or user; write several as [a, b]")]
Text = Annotated[str, Meta(pattern=r"\A[ -~]{1,1024}\Z", description="a line of ASCII text")]
# For values that only GLUE 2 publishes.
UnicodeText = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f]{1,1024}\Z", description="one line of text")]
Host = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z", description="a host name")]
Url = Annotated[str, Meta(pattern=r"\A\w+://[!-~]+\Z", description="a URL like https://ce.example.org:443/arex")]
VariableName = Annotated[str, Meta(pattern=r"\A[A-Za-z_]\w*\Z", description="the name of an environment variable")]
Count = Annotated[int, Meta(gt=0, le=999_999_999)]
Benchmarks = dict[Name, Annotated[float, Meta(gt=0, le=1e9)]]
InformationModel = Literal["glue2", "glue1", "mds"]
Layout = Literal["bdii", "gris", "both"]
if TYPE_CHECKING:
    SystemName = str
else:
    SystemName = Literal[tuple(list_system_names())]

HEP_SPEC06 = "hep-spec06"
HEPSCORE23 = "hepscore23"
# The keys are lowercase, without hyphens and underscores.
_BENCHMARK_ALIASES = {
    "hepspec06": HEP_SPEC06,
    "hs06": HEP_SPEC06,
    "hepscore23": HEPSCORE23,
    "hepscore": HEPSCORE23,
    "hs23": HEPSCORE23,
}


class Timestamp(int):
    """Seconds since the epoch."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the time in `text`, which is ISO 8601 with a time zone. `UTC` is accepted for `Z`."""
        try:
            parsed = datetime.fromisoformat(text.upper().replace("UTC", "Z").replace("Z+", "+").replace(" Z", "Z"))
        except ValueError:
            parsed = None
        if parsed is None or parsed.tzinfo is None:
            raise ValueError(
                f"expected a time with a zone, like 2027-03-01 08:00 UTC or 2027-03-01T09:00+01:00, got {text!r}"
            )
        return cls(parsed.timestamp())


class Gateway(NamedTuple):
    """A type of service through which grid jobs reach the batch system."""

    name: str
    service_type: str
    interface: str
    port: int
    path: str
    # The word before the name of the batch system in a GlueCEUniqueID.
    ce_id_prefix: str


GATEWAYS = {
    "gram": Gateway("GRAM", "org.globus.gram", "org.globus.gram", 2119, "", "jobmanager"),
    "cream": Gateway("CREAM", "org.glite.ce.CREAM", "org.glite.ce.CREAM", 8443, "ce-cream/services", "cream"),
    "arc": Gateway("ARC-CE", "org.nordugrid.arex", "org.nordugrid.arcrest", 443, "arex", "nordugrid"),
    "htcondor-ce": Gateway(
        "HTCondor-CE", "org.opensciencegrid.htcondorce", "org.opensciencegrid.htcondorce", 9619, "", "htcondorce"
    ),
}


class Endpoint(Struct):
    kind: Literal["gram", "cream", "arc", "htcondor-ce"] = "gram"
    url: Url = ""
    version: Text = "unknown"

    def __post_init__(self) -> None:
        if self.url and not (self.hostname and self.port):
            raise ValueError(f"the URL {self.url!r} has no host name")

    @property
    def gateway(self) -> Gateway:
        return GATEWAYS[self.kind]

    @property
    def hostname(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or self.gateway.port

    def has_name(self, name: str) -> bool:
        """Return whether `name` is the URL, the host name or the kind of this endpoint."""
        return name == self.url or name.lower() in (self.hostname, self.kind)


class QueueSettings(Struct):
    publish: bool = True
    vos: list[Name] = []
    reserved_slots_per_node: Annotated[int, Meta(ge=0, le=10_000)] = 0
    max_wall_seconds: Count | None = None
    default_wall_seconds: Count | None = None
    max_cpu_seconds: Count | None = None
    max_running_jobs: Count | None = None
    max_total_jobs: Count | None = None


class Storage(Struct):
    id: Name
    local_path: Text = "/"
    remote_path: Text = "/"


class Workers(Struct):
    platform: Name = ""
    os_name: Text = ""
    os_version: Text = ""
    inbound: bool = False
    outbound: bool = True
    cpu_vendor: Text = ""
    cpu_model: Text = ""
    gpu_model: Text = ""


class NodeTypeSettings(Struct):
    """Overrides `Workers` and the top-level benchmarks for the nodes that match `nodes`."""

    nodes: list[Text]
    platform: Name = ""
    os_name: Text = ""
    os_version: Text = ""
    cpu_vendor: Text = ""
    cpu_model: Text = ""
    gpu_model: Text = ""
    benchmarks: Benchmarks = {}

    def __post_init__(self) -> None:
        self.nodes = [pattern.strip().lower() for hostlist in self.nodes for pattern in expand_hostlist(hostlist)]
        self.benchmarks = _normalize_benchmarks(self.benchmarks)


class DowntimeSettings(Struct):
    start: Timestamp
    end: Timestamp
    drain_from: Timestamp | None = None
    reason: UnicodeText = "scheduled downtime"
    # With neither, the downtime applies to the whole service.
    queues: list[Name] = []
    endpoints: list[Text] = []

    def __post_init__(self) -> None:
        if self.end <= self.start:
            raise ValueError("the 'end' of a downtime must be after its 'start'")
        if self.drain_from is not None and self.drain_from > self.start:
            raise ValueError("the 'drain_from' of a downtime must not be after its 'start'")


class Settings(Struct):
    system: SystemName = ""
    host: Host = field(default_factory=get_fully_qualified_hostname)
    site: Name = ""
    endpoints: list[Endpoint] = []
    vos: list[Name] | dict[Name, list[Group]] = []
    queues: dict[Name, QueueSettings] = {}
    workers: Workers = field(default_factory=Workers)
    benchmarks: Benchmarks = {}
    tags: list[Text] = []
    close_storage: list[Storage] = []
    publish: list[InformationModel] = field(default_factory=lambda: ["glue2", "glue1", "mds"])
    layout: Layout = "bdii"
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] = DEFAULT_TIMEOUT_SECONDS
    path: list[Path] = []
    state_file: Path | None = None
    maui: bool | None = None
    brief_listing: bool = False
    environment: dict[VariableName, str] = {}
    node_types: dict[Name, NodeTypeSettings] = {}
    downtime: list[DowntimeSettings] = []
    maintenance_drain_seconds: Annotated[int, Meta(ge=0, le=999_999_999)] = 0
    default_memory_mib: Count | None = None
    gpu_resource: Name = "gpu"
    accelerator_entries: bool = True
    gris_name: Name = "local"
    ldap_port: Annotated[int, Meta(gt=0, le=65535)] | None = None

    def __post_init__(self) -> None:
        self.site = self.site or self.host.partition(".")[2] or self.host
        self.endpoints = self.endpoints or [Endpoint()]
        self.benchmarks = _normalize_benchmarks(self.benchmarks)
        for endpoint in self.endpoints:
            endpoint.url = endpoint.url or f"https://{self.host}:{endpoint.port}/{endpoint.gateway.path}"
        _check_unique([endpoint.url for endpoint in self.endpoints], "endpoints", "URL")
        _check_unique([storage.id.lower() for storage in self.close_storage], "close_storage", "id")
        self._check_references()

    def _check_references(self) -> None:
        for queue_name, queue in self.queues.items():
            for vo in queue.vos:
                if self.vos and vo not in self.vos:
                    raise ValueError(f"the queue {queue_name!r} names the VO {vo!r}, which is not under 'vos'")
        for downtime in self.downtime:
            for name in downtime.endpoints:
                if not any(endpoint.has_name(name) for endpoint in self.endpoints):
                    raise ValueError(
                        f"a downtime names the endpoint {name!r}; expected the URL, host name or kind of one under"
                        " 'endpoints'"
                    )

    def get_queue_settings(self, queue_name: str) -> QueueSettings:
        """Return the settings of `queue_name`, or the defaults if it has none."""
        return self.queues.get(queue_name) or QueueSettings()

    def get_vo_patterns(self, vo: str) -> list[str]:
        """Return the patterns of the groups and users that are configured for `vo`."""
        return self.vos.get(vo, []) if isinstance(self.vos, dict) else []

    def find_configured_vo(self, group: str, user: str = "") -> str | None:
        """Return the first VO with a pattern that matches `group`, else `user`, else the VO named `group`."""
        for name in filter(None, (group, user)):
            for vo in self.vos:
                if any(fnmatchcase(name, pattern) for pattern in self.get_vo_patterns(vo)):
                    return vo
        return group if group in self.vos else None


def _normalize_benchmarks(benchmarks: dict[str, float]) -> dict[str, float]:
    normalized = {}
    for name, value in benchmarks.items():
        alias = name.lower().replace("-", "").replace("_", "")
        normalized[_BENCHMARK_ALIASES.get(alias, name.lower())] = value
    return normalized


def _check_unique(values: list[str], section: str, key: str) -> None:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"two items of '{section}' have the {key} {value!r}")
