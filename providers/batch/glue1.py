"""Formats a report as GLUE 1.3. Time limits are in minutes, response times in seconds, and sizes in MiB."""

from collections import defaultdict
from collections.abc import Iterator

from infosys.providers.batch.downtime import apply_downtime
from infosys.providers.batch.report import (
    NO_LIMIT,
    Environment,
    Load,
    QueueReport,
    Report,
    WaitEstimate,
    format_access_rule,
)
from infosys.providers.batch.settings import HEP_SPEC06, HEPSCORE23, Settings
from infosys.providers.glue_entries import GlueEntry, build_child_dn, build_glue1_entry

# The base that a site BDII searches.
BDII_BASE = "Mds-Vo-name=resource,o=grid"
_BDII_PORT = 2170
_GRIS_PORT = 2135
# WLCG's conversion factor. HEPscore23 is calibrated so that one unit equals one unit of HEP-SPEC06.
_SI00_PER_HEP_SPEC06 = 250
_BENCHMARK_LABELS = {HEP_SPEC06: "HEP-SPEC06", HEPSCORE23: "HEPscore23"}
_CE_AUXILIARY_CLASSES = ("GlueCEInfo", "GlueCEState", "GlueCEPolicy", "GlueCEAccessControlBase", "GlueKey")
_SUBCLUSTER_CLASSES = (
    *("GlueClusterTop", "GlueSubCluster", "GlueHostApplicationSoftware", "GlueHostArchitecture", "GlueHostBenchmark"),
    *("GlueHostMainMemory", "GlueHostNetworkAdapter", "GlueHostOperatingSystem", "GlueHostProcessor", "GlueKey"),
)


def format_records(report: Report, settings: Settings) -> Iterator[bytes]:
    """Yield the LDIF records of `report`, below each base of `settings.layout`."""
    gris_base = build_child_dn("Mds-Vo-name", settings.gris_name, "o=grid")
    bases = {"bdii": [BDII_BASE], "gris": [gris_base], "both": [BDII_BASE, gris_base]}[settings.layout]
    for base in dict.fromkeys(bases):
        for entry in _EntryBuilder(report, settings, base).build_entries():
            yield entry.to_ldif()


def _convert_to_minutes(seconds: int | None) -> int:
    # The minimum is 1, because clients read 0 as no limit.
    return max(seconds // 60, 1) if seconds else NO_LIMIT


def _convert_to_si00(benchmarks: dict[str, float]) -> int:
    hep_score = benchmarks.get(HEPSCORE23) or benchmarks.get(HEP_SPEC06, 0)
    return round(benchmarks.get("specint2000") or hep_score * _SI00_PER_HEP_SPEC06)


class _EntryBuilder:
    def __init__(self, report: Report, settings: Settings, base: str) -> None:
        self._report = report
        self._settings = settings
        self._base = base
        # A GLUE 1.3 CE has only one endpoint.
        self._endpoint = settings.endpoints[0]
        self._environments = {environment.name: environment for environment in report.environments}
        self._counted_environments: set[str] = set()

    def build_entries(self) -> Iterator[GlueEntry]:
        """Yield a cluster for each distinct set of node types, with its subclusters and its CEs."""
        queues_by_environments: dict[tuple[str, ...], list[QueueReport]] = defaultdict(list)
        for queue in self._report.queues:
            queues_by_environments[tuple(queue.environments)].append(queue)
        if not queues_by_environments:
            queues_by_environments[tuple(self._environments)] = []
        cluster_ids = {}
        for environment_names in sorted(queues_by_environments, key=len):
            queues = queues_by_environments[environment_names]
            cluster_id = self._settings.host
            if len(queues_by_environments) > 1:
                cluster_id += f"_{min(queue.name for queue in queues)}"
            cluster_ids[environment_names] = cluster_id
            yield from self._build_cluster(cluster_id, environment_names, queues)
        for queue in self._report.queues:
            yield from self._build_computing_element(queue, cluster_ids[tuple(queue.environments)])
            yield from self._build_storage_bindings(self._build_ce_id(queue))

    def _build_ce_id(self, queue: QueueReport) -> str:
        endpoint = self._endpoint
        return f"{endpoint.hostname}:{endpoint.port}/{endpoint.gateway.ce_id_prefix}-{self._report.lrms}-{queue.name}"

    def _build_cluster(
        self, cluster_id: str, environment_names: tuple[str, ...], queues: list[QueueReport]
    ) -> Iterator[GlueEntry]:
        ce_ids = [self._build_ce_id(queue) for queue in queues]
        foreign_keys = [f"GlueSiteUniqueID={self._settings.site}", *(f"GlueCEUniqueID={ce_id}" for ce_id in ce_ids)]
        cluster = build_glue1_entry(
            self._base,
            ["GlueClusterTop", "GlueCluster", "GlueKey"],
            {
                "ClusterUniqueID": cluster_id,
                "ClusterName": cluster_id,
                "ClusterService": ce_ids,
                "ForeignKey": foreign_keys,
            },
        )
        yield cluster
        environments = [self._environments[name] for name in environment_names]
        # A broker may read only one subcluster, so the node type with the most CPUs comes first.
        for environment in sorted(environments, key=lambda environment: -environment.nodes * environment.cpus):
            yield self._build_subcluster(cluster.dn, cluster_id, environment)

    def _build_subcluster(self, cluster_dn: str, cluster_id: str, environment: Environment) -> GlueEntry:
        settings = self._settings
        subcluster_id = environment.name
        node_count = environment.nodes
        # A subcluster has one parent, so a node type of several clusters is repeated. Clients add up the CPUs of all
        # subclusters of a site, so a repetition has none.
        if environment.name in self._counted_environments:
            subcluster_id += cluster_id.removeprefix(settings.host)
            node_count = 0
        self._counted_environments.add(environment.name)
        description = [f"Cores={environment.cpus / environment.sockets:g}"]
        for name, label in _BENCHMARK_LABELS.items():
            if name in environment.benchmarks:
                description.append(f"Benchmark={environment.benchmarks[name]:g}-{label}")
        return build_glue1_entry(
            cluster_dn,
            _SUBCLUSTER_CLASSES,
            {
                "SubClusterUniqueID": subcluster_id,
                "SubClusterName": environment.name,
                "SubClusterPhysicalCPUs": environment.sockets * node_count,
                "SubClusterLogicalCPUs": environment.cpus * node_count,
                "HostArchitecturePlatformType": environment.platform,
                "HostArchitectureSMPSize": environment.cpus,
                "HostProcessorVendor": environment.cpu_vendor,
                "HostProcessorModel": environment.cpu_model,
                "HostProcessorOtherDescription": ",".join(description),
                "HostMainMemoryRAMSize": environment.memory,
                "HostMainMemoryVirtualSize": environment.memory,
                "HostOperatingSystemName": environment.os_name,
                "HostOperatingSystemRelease": environment.os_version,
                "HostBenchmarkSI00": _convert_to_si00(environment.benchmarks),
                "HostBenchmarkSF00": round(environment.benchmarks.get("specfp2000", 0)),
                "HostNetworkAdapterInboundIP": settings.workers.inbound,
                "HostNetworkAdapterOutboundIP": settings.workers.outbound,
                # GLUE 1.3 ignores case, and a server rejects a duplicate value.
                "HostApplicationSoftwareRunTimeEnvironment": list({tag.lower(): tag for tag in settings.tags}.values()),
                "ChunkKey": f"GlueClusterUniqueID={cluster_id}",
            },
        )

    def _build_state_attributes(self, load: Load, wait: WaitEstimate, is_reachable: bool) -> dict[str, object]:
        close_storage = self._settings.close_storage
        free_slots = load.free_slots if is_reachable else 0
        return {
            "CEInfoDefaultSE": close_storage[0].id if close_storage else None,
            "CEStateRunningJobs": load.running,
            "CEStateWaitingJobs": load.waiting,
            "CEStateTotalJobs": 0 if self._report.failure else load.running + load.waiting,
            "CEStateFreeJobSlots": free_slots,
            "CEStateFreeCPUs": free_slots,
            "CEStateEstimatedResponseTime": wait.average_seconds,
            "CEStateWorstResponseTime": wait.worst_seconds,
        }

    def _get_reference_si00(self, queue: QueueReport) -> int:
        """Return the speed of the slowest node type of `queue` that has a benchmark."""
        speeds = (_convert_to_si00(self._environments[name].benchmarks) for name in queue.environments)
        return min(filter(None, speeds), default=_convert_to_si00(self._settings.benchmarks))

    def _build_computing_element(self, queue: QueueReport, cluster_id: str) -> Iterator[GlueEntry]:
        settings = self._settings
        endpoint = self._endpoint
        limits = queue.limits
        ce_id = self._build_ce_id(queue)
        state = apply_downtime(queue.state, self._report.endpoints[endpoint.url].downtime, self._report.time)
        is_reachable = state == "production"
        ldap_port = settings.ldap_port or (_BDII_PORT if self._base == BDII_BASE else _GRIS_PORT)
        queue_wait = WaitEstimate(queue.average_wait, queue.worst_wait)
        computing_element = build_glue1_entry(
            self._base,
            ["GlueCETop", "GlueCE", *_CE_AUXILIARY_CLASSES, "GlueInformationService"],
            {
                "CEUniqueID": ce_id,
                "CEName": queue.name,
                "CEHostingCluster": settings.host,
                "CEImplementationName": endpoint.gateway.name,
                "CEImplementationVersion": endpoint.version,
                "CECapability": f"CPUScalingReferenceSI00={self._get_reference_si00(queue)}",
                "CEInfoHostName": endpoint.hostname,
                "CEInfoGatekeeperPort": endpoint.port,
                "CEInfoContactString": endpoint.url,
                "CEInfoJobManager": self._report.lrms,
                "CEInfoLRMSType": self._report.product,
                "CEInfoLRMSVersion": self._report.version,
                "CEInfoTotalCPUs": queue.slots,
                "CEStateStatus": state.capitalize(),
                **self._build_state_attributes(queue.load, queue_wait, is_reachable),
                "CEPolicyMaxObtainableWallClockTime": _convert_to_minutes(limits.max_wall),
                "CEPolicyMaxWallClockTime": _convert_to_minutes(limits.default_wall),
                "CEPolicyMaxObtainableCPUTime": _convert_to_minutes(limits.max_cpu),
                "CEPolicyMaxCPUTime": _convert_to_minutes(limits.default_cpu),
                "CEPolicyMaxTotalJobs": limits.max_total or NO_LIMIT,
                "CEPolicyMaxRunningJobs": limits.max_running or NO_LIMIT,
                "CEPolicyMaxWaitingJobs": queue.max_waiting or NO_LIMIT,
                "CEPolicyMaxSlotsPerJob": limits.max_slots or NO_LIMIT,
                "CEPolicyAssignedJobSlots": queue.slots,
                "CEPolicyPriority": queue.priority,
                "CEAccessControlBaseRule": [format_access_rule(vo) for vo in queue.shares],
                "InformationServiceURL": f"ldap://{settings.host}:{ldap_port}/{self._base}",
                "ForeignKey": f"GlueClusterUniqueID={cluster_id}",
            },
        )
        yield computing_element
        for vo, load in queue.shares.items():
            yield build_glue1_entry(
                computing_element.dn,
                ["GlueCETop", "GlueVOView", *_CE_AUXILIARY_CLASSES],
                {
                    "VOViewLocalID": vo.replace("=", "_"),
                    "CEAccessControlBaseRule": format_access_rule(vo),
                    **self._build_state_attributes(load, queue.share_waits.get(vo, WaitEstimate()), is_reachable),
                    "ChunkKey": f"GlueCEUniqueID={ce_id}",
                },
            )

    def _build_storage_bindings(self, ce_id: str) -> Iterator[GlueEntry]:
        close_storage = self._settings.close_storage
        if not close_storage:
            return
        group = build_glue1_entry(
            self._base,
            ["GlueGeneralTop", "GlueCESEBindGroup"],
            {"CESEBindGroupCEUniqueID": ce_id, "CESEBindGroupSEUniqueID": [storage.id for storage in close_storage]},
        )
        yield group
        for storage in close_storage:
            yield build_glue1_entry(
                group.dn,
                ["GlueGeneralTop", "GlueCESEBind"],
                {
                    "CESEBindSEUniqueID": storage.id,
                    "CESEBindCEUniqueID": ce_id,
                    "CESEBindCEAccesspoint": storage.remote_path,
                    "CESEBindMountInfo": storage.local_path,
                    "CESEBindWeight": 0,
                },
            )
