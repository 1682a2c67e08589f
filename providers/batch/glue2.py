"""Formats a report as GLUE 2 (GFD.147), with the accelerators of GLUE 2.1. Times are in seconds, and sizes in MB."""

from collections.abc import Iterator
from functools import partial

from infosys.providers.batch.glue2_ids import EntityIds, ShareGroup
from infosys.providers.batch.report import (
    NO_DATA,
    NO_LIMIT,
    Environment,
    Load,
    QueueReport,
    Report,
    WaitEstimate,
    format_access_rule,
)
from infosys.providers.batch.settings import Endpoint, Settings
from infosys.providers.glue_entries import GlueEntry, build_glue2_entry, format_glue2_time

BASE = "GLUE2GroupID=resource,o=glue"
_CAPABILITY = "executionmanagement.jobexecution"
_ACCELERATOR_TYPE = "GPU"
# Maps the names of `uname -m` to those of Platform_t.
_PLATFORM_NAMES = {"x86_64": "amd64", "i686": "i386", "ia64": "itanium", "ppc": "powerpc"}


def format_records(report: Report, settings: Settings) -> Iterator[bytes]:
    """Yield the LDIF records of the computing service that `report` and `settings` describe."""
    for entry in _EntryBuilder(report, settings).build_entries():
        yield entry.to_ldif()


def _convert_to_megabytes(mebibytes: int | None) -> int:
    """An MB in GLUE 2 is 10^6 bytes. None gives 0."""
    return ((mebibytes or 0) << 20) // 1_000_000


def _build_policy_fields(vos: list[str]) -> dict[str, object]:
    return {
        "Scheme": "org.glite.standard",
        "Rule": [format_access_rule(vo) for vo in vos],
        "UserDomainForeignKey": [vo.lstrip("/").partition("/")[0] for vo in vos],
    }


class _EntryBuilder:
    def __init__(self, report: Report, settings: Settings) -> None:
        self._report = report
        self._settings = settings
        self._ids = EntityIds(settings, report.lrms)
        self._build_entry = partial(build_glue2_entry, creation_time=report.time)
        self._environments = {environment.name: environment for environment in report.environments}

    def build_entries(self) -> Iterator[GlueEntry]:
        """Yield the service and its descendants, each after its parent."""
        service = self._build_service()
        yield service
        for endpoint_id, endpoint in self._ids.endpoints_by_id.items():
            yield from self._build_endpoint(service.dn, endpoint_id, endpoint)
        yield from self._build_manager(service.dn)
        for environment in self._report.environments:
            yield from self._build_environment(service.dn, environment)
        for group in self._ids.share_groups:
            for queue in self._report.queues:
                for vo in queue.shares:
                    yield from self._build_share(service.dn, group, queue, vo)
        for storage in self._settings.close_storage:
            fields = {
                "LocalPath": storage.local_path,
                "RemotePath": storage.remote_path,
                "ComputingServiceForeignKey": self._ids.service_id,
                "StorageServiceForeignKey": storage.id,
            }
            yield self._build_entry(service.dn, f"{self._ids.service_id}_{storage.id}", {"ToStorageService": fields})

    def _build_job_fields(self, load: Load) -> dict[str, object]:
        return {
            "TotalJobs": 0 if self._report.failure else load.running + load.waiting + load.suspended,
            "RunningJobs": load.running,
            "WaitingJobs": load.waiting,
            "SuspendedJobs": load.suspended,
        }

    def _build_service(self) -> GlueEntry:
        report = self._report
        settings = self._settings
        share_count = len(self._ids.share_groups) * sum(len(queue.shares) for queue in report.queues)
        type_count = len({endpoint.kind for endpoint in settings.endpoints})
        service_fields = {
            "Type": settings.endpoints[0].gateway.service_type,
            "QualityLevel": "production",
            "Capability": _CAPABILITY,
            "Complexity": f"endpointType={type_count}, share={share_count}, resource={len(report.environments)}",
            "AdminDomainForeignKey": settings.site,
        }
        return self._build_entry(
            BASE,
            self._ids.service_id,
            {"Service": service_fields, "ComputingService": self._build_job_fields(report.grid_load)},
            name=f"Computing service on {settings.host}",
            other_info=[f"HeldJobs={report.grid_load.held}"],
        )

    def _build_endpoint(self, service_dn: str, endpoint_id: str, endpoint: Endpoint) -> Iterator[GlueEntry]:
        report = self._report
        endpoint_report = report.endpoints[endpoint.url]
        fields = {
            "URL": endpoint.url,
            "Capability": _CAPABILITY,
            "InterfaceName": endpoint.gateway.interface,
            "ImplementationName": endpoint.gateway.name,
            "ImplementationVersion": endpoint.version,
            "QualityLevel": "production",
            "HealthState": "critical" if report.failure else "ok",
            "HealthStateInfo": report.failure,
            "ServingState": endpoint_report.state,
            "ServiceForeignKey": self._ids.service_id,
        }
        if endpoint_report.downtime:
            fields["DowntimeStart"] = format_glue2_time(endpoint_report.downtime.start)
            fields["DowntimeEnd"] = format_glue2_time(endpoint_report.downtime.end)
            fields["DowntimeInfo"] = endpoint_report.downtime.reason
        entry = self._build_entry(
            service_dn,
            endpoint_id,
            {"Endpoint": fields, "ComputingEndpoint": {"ComputingServiceForeignKey": self._ids.service_id}},
        )
        yield entry
        vos = sorted({vo for queue in report.queues for vo in queue.shares} or self._settings.vos)
        if vos:
            yield self._build_entry(
                entry.dn,
                f"{endpoint_id}_Policy",
                {"Policy": _build_policy_fields(vos), "AccessPolicy": {"EndpointForeignKey": endpoint_id}},
            )

    def _build_accelerator(
        self, parent_dn: str, parent_id: str, class_name: str, fields: dict[str, object]
    ) -> Iterator[GlueEntry]:
        if self._settings.accelerator_entries:
            accelerator_id = f"{parent_id}_{_ACCELERATOR_TYPE}"
            yield self._build_entry(parent_dn, accelerator_id, {class_name: {"Type": _ACCELERATOR_TYPE, **fields}})

    def _build_manager(self, service_dn: str) -> Iterator[GlueEntry]:
        report = self._report
        manager_id = self._ids.manager_id
        gpu_count = sum(environment.gpus * environment.nodes for environment in report.environments)
        manager_fields = {
            "ProductName": report.product,
            "ProductVersion": report.version,
            "ServiceForeignKey": self._ids.service_id,
        }
        computing_fields = {
            "TotalPhysicalCPUs": sum(environment.sockets * environment.nodes for environment in report.environments),
            "TotalLogicalCPUs": sum(environment.cpus * environment.nodes for environment in report.environments),
            "TotalSlots": report.slots,
            "SlotsUsedByGridJobs": report.grid_slots_used,
            "SlotsUsedByLocalJobs": report.load.used_slots - report.grid_slots_used,
            "Homogeneous": len(report.environments) == 1,
            "ComputingServiceForeignKey": self._ids.service_id,
        }
        entry = self._build_entry(
            service_dn,
            manager_id,
            {"Manager": manager_fields, "ComputingManager": computing_fields},
            other_info=[f"TotalGPUs={gpu_count}", f"UsedGPUs={report.used_gpus}"] if gpu_count else [],
        )
        yield entry
        if gpu_count:
            accelerator_fields: dict[str, object] = {
                "TotalNumbers": gpu_count,
                "TotalSlots": report.gpus_in_service,
                "UsedSlots": report.used_gpus,
                "ComputingManagerForeignKey": manager_id,
            }
            yield from self._build_accelerator(entry.dn, manager_id, "ComputingManagerAccelerator", accelerator_fields)

    def _build_environment(self, service_dn: str, environment: Environment) -> Iterator[GlueEntry]:
        manager_id = self._ids.manager_id
        socket_multiplicity = "multicpu" if environment.sockets > 1 else "singlecpu"
        core_multiplicity = "multicore" if environment.cpus > environment.sockets else "singlecore"
        fields = {
            "Platform": _PLATFORM_NAMES.get(environment.platform, environment.platform),
            "TotalInstances": environment.nodes,
            "UsedInstances": environment.busy_nodes,
            "UnavailableInstances": environment.unusable_nodes,
            "PhysicalCPUs": environment.sockets,
            "LogicalCPUs": environment.cpus,
            "CPUMultiplicity": f"{socket_multiplicity}-{core_multiplicity}",
            "CPUVendor": environment.cpu_vendor,
            "CPUModel": environment.cpu_model,
            "CPUTimeScalingFactor": 1,
            "WallTimeScalingFactor": 1,
            "MainMemorySize": _convert_to_megabytes(environment.memory),
            "VirtualMemorySize": _convert_to_megabytes(environment.memory),
            "OSFamily": "linux",
            "OSName": environment.os_name,
            "OSVersion": environment.os_version,
            "ConnectivityIn": self._settings.workers.inbound,
            "ConnectivityOut": self._settings.workers.outbound,
            "ComputingManagerForeignKey": manager_id,
        }
        other_info = []
        if environment.gpus:
            other_info.append(f"GPUs={environment.gpus}")
        if environment.gpu_model:
            other_info.append(f"GPUModel={environment.gpu_model}")
        entry = self._build_entry(
            service_dn,
            environment.name,
            {"Resource": {"ManagerForeignKey": manager_id}, "ExecutionEnvironment": fields},
            other_info=other_info,
        )
        yield entry
        if environment.gpus:
            accelerator_fields: dict[str, object] = {
                "Numbers": environment.gpus,
                "Model": environment.gpu_model,
                "ExecutionEnvironmentForeignKey": environment.name,
            }
            yield from self._build_accelerator(entry.dn, environment.name, "AcceleratorEnvironment", accelerator_fields)
        foreign_keys = {"ExecutionEnvironmentForeignKey": environment.name, "ComputingManagerForeignKey": manager_id}
        for name, value in environment.benchmarks.items():
            benchmark_fields = {"Type": name, "Value": f"{value:.10g}", **foreign_keys}
            yield self._build_entry(entry.dn, f"{environment.name}_{name}", {"Benchmark": benchmark_fields})
        for tag in dict.fromkeys(self._settings.tags):
            tag_fields = {"AppName": tag, **foreign_keys}
            yield self._build_entry(entry.dn, f"{environment.name}_tag_{tag}", {"ApplicationEnvironment": tag_fields})

    def _build_share(self, service_dn: str, group: ShareGroup, queue: QueueReport, vo: str) -> Iterator[GlueEntry]:
        share_id = self._ids.build_share_id(group, queue.name, vo)
        load = queue.shares[vo]
        share_fields = {
            "ServiceForeignKey": self._ids.service_id,
            # DIRAC recognizes the share of an ARC-CE by the absence of this key.
            "EndpointForeignKey": None if group.arc_hostname else group.endpoint_ids,
            "ResourceForeignKey": queue.environments,
        }
        entry = self._build_entry(
            service_dn,
            share_id,
            {"Share": share_fields, "ComputingShare": self._build_computing_share_fields(group, queue, vo)},
            name=queue.name,
            other_info=self._list_share_info(queue, load),
        )
        yield entry
        yield self._build_entry(
            entry.dn,
            f"{share_id}_Policy",
            {"Policy": _build_policy_fields([vo]), "MappingPolicy": {"ShareForeignKey": share_id}},
        )
        if self._list_gpu_environments(queue):
            accelerator_fields: dict[str, object] = {
                "FreeSlots": load.free_gpus,
                "UsedSlots": load.used_gpus if self._report.has_job_gpus else None,
                "MaxSlotsPerJob": queue.limits.max_gpus,
                "ComputingShareForeignKey": share_id,
            }
            yield from self._build_accelerator(entry.dn, share_id, "ComputingShareAccelerator", accelerator_fields)

    def _build_computing_share_fields(self, group: ShareGroup, queue: QueueReport, vo: str) -> dict[str, object]:
        limits = queue.limits
        load = queue.shares[vo]
        wait = queue.share_waits.get(vo, WaitEstimate())
        close_storage = self._settings.close_storage
        return {
            "MappingQueue": queue.name,
            "ServingState": queue.state,
            "MaxWallTime": limits.max_wall or NO_LIMIT,
            "DefaultWallTime": limits.default_wall or NO_LIMIT,
            "MaxCPUTime": limits.max_cpu or NO_LIMIT,
            "DefaultCPUTime": limits.default_cpu or NO_LIMIT,
            "MaxTotalJobs": limits.max_total or NO_LIMIT,
            "MaxRunningJobs": limits.max_running or NO_LIMIT,
            "MaxWaitingJobs": queue.max_waiting or NO_LIMIT,
            "MaxUserRunningJobs": limits.max_user_running,
            "MaxSlotsPerJob": limits.max_slots or NO_DATA,
            "MaxMainMemory": _convert_to_megabytes(limits.max_memory) or NO_DATA,
            "GuaranteedMainMemory": _convert_to_megabytes(limits.default_memory),
            "MaxVirtualMemory": _convert_to_megabytes(limits.max_virtual_memory) or NO_DATA,
            "GuaranteedVirtualMemory": _convert_to_megabytes(limits.default_memory),
            "DefaultStorageService": close_storage[0].id if close_storage else None,
            **self._build_job_fields(load),
            "FreeSlots": load.free_slots,
            "UsedSlots": load.used_slots,
            "RequestedSlots": min(load.requested_slots, NO_LIMIT),
            "EstimatedAverageWaitingTime": wait.average_seconds,
            "EstimatedWorstWaitingTime": wait.worst_seconds,
            "ComputingServiceForeignKey": self._ids.service_id,
            "ComputingEndpointForeignKey": group.endpoint_ids,
            "ExecutionEnvironmentForeignKey": queue.environments,
        }

    def _list_gpu_environments(self, queue: QueueReport) -> list[Environment]:
        return [self._environments[name] for name in queue.environments if self._environments[name].gpus]

    def _list_share_info(self, queue: QueueReport, load: Load) -> list[str]:
        """Return the values of a share for which GLUE 2.0 has no attribute."""
        values = [f"HeldJobs={load.held}"]
        gpu_environments = self._list_gpu_environments(queue)
        if gpu_environments:
            values += [f"FreeGPUs={load.free_gpus}", f"MaxGPUsPerJob={queue.limits.max_gpus}"]
            if self._report.has_job_gpus:
                values.append(f"UsedGPUs={load.used_gpus}")
            values += [f"GPUModel={environment.gpu_model}" for environment in gpu_environments if environment.gpu_model]
        if queue.downtime:
            values += [
                f"DowntimeStart={format_glue2_time(queue.downtime.start)}",
                f"DowntimeEnd={format_glue2_time(queue.downtime.end)}",
                f"DowntimeInfo={queue.downtime.reason}",
            ]
        return values
