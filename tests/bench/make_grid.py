"""Write a synthetic grid as a top-level BDII holds it: one LDIF file a site, GLUE 1.3 and 2.0.

The same --seed gives the same grid. Another --tick changes only what differs between two
refreshes of a real grid: job counts, free space and every GLUE 2 creation time.
"""

import argparse
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

VOS = ["atlas", "cms", "lhcb", "alice", "dteam", "ops", "biomed", "belle", "dune", "enmr.eu"]
VOS += [f"vo{n}.example.org" for n in range(110)]
COUNTRIES = ["ch", "de", "es", "fr", "gr", "it", "nl", "pl", "pt", "ua", "uk"]
SYSTEMS = [("AlmaLinux", "9.4"), ("CentOS", "7.9"), ("Rocky", "8.10"), ("Debian", "12")]
ROOTS = """\
dn: o=grid
objectClass: organization
o: grid

dn: Mds-Vo-name=local,o=grid
objectClass: Mds
Mds-Vo-name: local

dn: o=glue
objectClass: organization
o: glue

dn: GLUE2GroupID=grid,o=glue
objectClass: GLUE2Group
GLUE2GroupID: grid

"""


class SyntheticSite:
    def __init__(self, number: int, seed: int, tick: int, epoch: datetime) -> None:
        self.structure_random = random.Random(f"{seed}/{number}")
        self.load_random = random.Random(f"{seed}/{number}/{tick}")
        country = self.structure_random.choice(COUNTRIES)
        self.name = f"{country.upper()}-SITE{number:04}"
        self.domain = f"site{number:04}.{country}.example.org"
        self.creation_time = (epoch + timedelta(minutes=2 * tick)).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.vos = [
            "ops",
            "dteam",
            *self.structure_random.sample(VOS[:4] + VOS[6:10], self.structure_random.randint(1, 5)),
        ]
        self.vos += self.structure_random.sample(VOS[10:], self.structure_random.randint(0, 8))
        self.glue1_base = f"Mds-Vo-name={self.name},Mds-Vo-name=local,o=grid"
        self.domain_dn = f"GLUE2DomainID={self.name},GLUE2GroupID=grid,o=glue"
        self.glue2_base = f"GLUE2GroupID=resource,{self.domain_dn}"
        self.lines: list[str] = []

    def add_entry(self, parent: str, classes: str, prefix: str, attributes: dict[str, object]) -> str:
        """Add an entry named by its first attribute, and return its DN."""
        key, value = next(iter(attributes.items()))
        dn = f"{prefix}{key}={value},{parent}"
        self.lines += [f"dn: {dn}", *(f"objectClass: {prefix}{c}" for c in classes.split())]
        for name, values in attributes.items():
            for value in values if isinstance(values, list) else [values]:
                self.lines.append(f"{prefix}{name}: {value}")
        self.lines.append("")
        return dn

    def add_glue1_entry(self, parent: str, classes: str, **attributes: object) -> str:
        attributes |= {"SchemaVersionMajor": 1, "SchemaVersionMinor": 3}
        return self.add_entry(parent, f"{classes} Key SchemaVersion", "Glue", attributes)

    def add_glue2_entry(self, parent: str, classes: str, **attributes: object) -> str:
        attributes |= {"EntityCreationTime": self.creation_time, "EntityValidity": 3600}
        return self.add_entry(parent, f"Entity {classes}", "GLUE2", attributes)

    def render_ldif(self) -> str:
        self.add_entry("Mds-Vo-name=local,o=grid", "Mds", "", {"Mds-Vo-name": self.name})
        self.add_glue1_entry(
            self.glue1_base,
            "Site",
            SiteUniqueID=self.name,
            SiteName=self.name,
            SiteWeb=f"https://www.{self.domain}",
            SiteOtherInfo=["GRID=EGI", "GRID=WLCG"],
            SiteSysAdminContact=f"mailto:admin@{self.domain}",
        )
        self.add_glue2_entry(
            "GLUE2GroupID=grid,o=glue",
            "Domain AdminDomain",
            DomainID=self.name,
            DomainWWW=f"https://www.{self.domain}",
            EntityOtherInfo=["GRID=EGI", "GRID=WLCG"],
        )
        self.add_glue2_entry(
            self.domain_dn,
            "Location",
            LocationID=f"location.{self.name}",
            LocationLatitude=round(self.structure_random.uniform(36, 62), 3),
            LocationLongitude=round(self.structure_random.uniform(-9, 32), 3),
            LocationDomainForeignKey=self.name,
        )
        self.add_entry(self.domain_dn, "Group", "GLUE2", {"GroupID": "resource"})
        storage_hosts = [f"se{n}.{self.domain}" for n in range(self.structure_random.choice([1, 1, 2, 3]))]
        for host in storage_hosts:
            self.add_storage(host)
        for n in range(self.structure_random.choice([1, 1, 2, 2, 3, 6])):
            self.add_computing(f"ce{n}.{self.domain}", storage_hosts)
        return "\n".join(self.lines) + "\n"

    def add_endpoint(self, service: str, service_id: str, service_class: str, interface: str, url: str) -> str:
        rules = [f"VO:{vo}" for vo in self.vos]
        endpoint_id = f"urn:ogf:{service_class}Endpoint:{url.split('/')[2]}:{interface}"
        dn = self.add_glue2_entry(
            service,
            f"Endpoint {service_class}Endpoint",
            EndpointID=endpoint_id,
            EndpointURL=url,
            EndpointInterfaceName=interface,
            EndpointInterfaceVersion="2.2.0",
            EndpointQualityLevel="production",
            EndpointServingState="production",
            EndpointHealthState=self.structure_random.choice(["ok"] * 19 + ["critical"]),
            EndpointTechnology="webservice",
            EndpointServiceForeignKey=service_id,
            **{f"{service_class}Endpoint{service_class}ServiceForeignKey": service_id},
        )
        self.add_glue2_entry(
            dn,
            "Policy AccessPolicy",
            PolicyID=f"{endpoint_id}:access",
            PolicyScheme="org.glite.standard",
            PolicyRule=rules,
            AccessPolicyEndpointForeignKey=endpoint_id,
        )
        self.add_glue1_entry(
            self.glue1_base,
            "Service",
            ServiceUniqueID=url,
            ServiceType=interface,
            ServiceEndpoint=url,
            ServiceVersion="2.2.0",
            ServiceStatus="OK",
            ServiceAccessControlBaseRule=rules,
            ForeignKey=f"GlueSiteUniqueID={self.name}",
        )
        return endpoint_id

    def add_storage(self, host: str) -> None:
        service_id, chunk = f"urn:ogf:StorageService:{host}", f"GlueSEUniqueID={host}"
        se = self.add_glue1_entry(
            self.glue1_base,
            "SETop SE",
            SEUniqueID=host,
            SEStatus="Production",
            SEImplementationName=self.structure_random.choice(["dCache", "StoRM", "EOS"]),
            ForeignKey=f"GlueSiteUniqueID={self.name}",
        )
        service = self.add_glue2_entry(
            self.glue2_base,
            "Service StorageService",
            ServiceID=service_id,
            ServiceType="org.dcache.storage",
            ServiceQualityLevel="production",
            ServiceAdminDomainForeignKey=self.name,
        )
        self.add_endpoint(service, service_id, "Storage", "SRM", f"httpg://{host}:8443/srm/managerv2")
        self.add_endpoint(service, service_id, "Storage", "webdav", f"https://{host}:2880/")
        for protocol in ["gsiftp", "https", "xroot"]:
            self.add_glue1_entry(
                se,
                "SETop SEAccessProtocol",
                SEAccessProtocolLocalID=protocol,
                SEAccessProtocolType=protocol,
                SEAccessProtocolVersion="1.0",
                ChunkKey=chunk,
            )
            self.add_glue2_entry(
                service,
                "StorageAccessProtocol",
                StorageAccessProtocolID=f"{host}/{protocol}",
                StorageAccessProtocolType=protocol,
                StorageAccessProtocolVersion="1.0",
                StorageAccessProtocolStorageServiceForeignKey=service_id,
            )
        for vo in self.vos:
            total = self.structure_random.randint(1000, 900_000)
            used, share_id = self.load_random.randint(0, total), f"{service_id}:{vo}"
            area = self.add_glue1_entry(
                se,
                "SATop SA SAState SAAccessControlBase",
                SALocalID=vo,
                SAPath=f"/data/{vo}",
                SATotalOnlineSize=total,
                SAUsedOnlineSize=used,
                SAFreeOnlineSize=total - used,
                SAAccessControlBaseRule=f"VO:{vo}",
                ChunkKey=chunk,
            )
            self.add_glue1_entry(
                area,
                "SATop VOInfo",
                VOInfoLocalID=vo,
                VOInfoPath=f"/data/{vo}",
                VOInfoAccessControlBaseRule=f"VO:{vo}",
                ChunkKey=[chunk, f"GlueSALocalID={vo}"],
            )
            share = self.add_glue2_entry(
                service,
                "Share StorageShare",
                ShareID=share_id,
                ShareServiceForeignKey=service_id,
                StorageShareServingState="production",
                StorageShareSharingID="dedicated",
                StorageShareAccessLatency="online",
                StorageSharePath=f"/data/{vo}",
            )
            self.add_glue2_entry(
                share,
                "StorageShareCapacity",
                StorageShareCapacityID=f"{share_id}:online",
                StorageShareCapacityType="online",
                StorageShareCapacityTotalSize=total,
                StorageShareCapacityUsedSize=used,
                StorageShareCapacityFreeSize=total - used,
                StorageShareCapacityStorageShareForeignKey=share_id,
            )
            self.add_mapping_policy(share, share_id, vo)

    def add_mapping_policy(self, share: str, share_id: str, vo: str) -> None:
        self.add_glue2_entry(
            share,
            "Policy MappingPolicy",
            PolicyID=f"{share_id}:mapping",
            PolicyScheme="org.glite.standard",
            PolicyRule=f"VO:{vo}",
            MappingPolicyShareForeignKey=share_id,
        )

    def add_computing(self, host: str, storage_hosts: list[str]) -> None:
        generator = self.structure_random
        lrms, (system, release) = generator.choice(["slurm", "condor", "pbs", "lsf"]), generator.choice(SYSTEMS)
        slots, memory = generator.randint(8, 2000) * 8, generator.choice([16, 64, 128, 256]) * 1024
        software = [f"VO-{vo}-app{n}" for vo in self.vos for n in range(generator.choice([0, 0, 2, 5, 25]))]
        queues = generator.sample(["short", "long", "grid", "mcore", "gpu", "dteam.sdj"], generator.randint(1, 5))
        ce_ids = [f"{host}:2119/jobmanager-{lrms}-{queue}" for queue in queues]
        service_id = f"urn:ogf:ComputingService:{host}"
        manager_id, environment_id = f"{service_id}:manager", f"{service_id}:nodes"

        cluster = self.add_glue1_entry(
            self.glue1_base,
            "ClusterTop Cluster",
            ClusterUniqueID=host,
            ClusterName=host,
            ClusterService=ce_ids,
            ForeignKey=[f"GlueSiteUniqueID={self.name}", *(f"GlueCEUniqueID={c}" for c in ce_ids)],
        )
        self.add_glue1_entry(
            cluster,
            "ClusterTop SubCluster HostApplicationSoftware HostMainMemory HostOperatingSystem",
            SubClusterUniqueID=host,
            SubClusterLogicalCPUs=slots,
            HostMainMemoryRAMSize=memory,
            HostOperatingSystemName=system,
            HostOperatingSystemRelease=release,
            HostArchitecturePlatformType="x86_64",
            HostArchitectureSMPSize=8,
            HostBenchmarkSI00=generator.randint(1500, 5000),
            HostNetworkAdapterOutboundIP="TRUE",
            HostApplicationSoftwareRunTimeEnvironment=["GLITE-3_2_0", *software],
            ChunkKey=f"GlueClusterUniqueID={host}",
        )
        service = self.add_glue2_entry(
            self.glue2_base,
            "Service ComputingService",
            ServiceID=service_id,
            ServiceType="org.nordugrid.arex",
            ServiceQualityLevel="production",
            ServiceCapability="executionmanagement.jobexecution",
            ServiceAdminDomainForeignKey=self.name,
        )
        endpoint_id = self.add_endpoint(
            service, service_id, "Computing", "org.ogf.glue.emies.activitycreation", f"https://{host}:443/arex"
        )
        manager = self.add_glue2_entry(
            service,
            "Manager ComputingManager",
            ManagerID=manager_id,
            ManagerProductName=lrms,
            ManagerServiceForeignKey=service_id,
            ComputingManagerTotalSlots=slots,
            ComputingManagerComputingServiceForeignKey=service_id,
        )
        self.add_glue2_entry(
            manager,
            "Resource ExecutionEnvironment",
            ResourceID=environment_id,
            ResourceManagerForeignKey=manager_id,
            ExecutionEnvironmentPlatform="amd64",
            ExecutionEnvironmentMainMemorySize=memory,
            ExecutionEnvironmentOSFamily="linux",
            ExecutionEnvironmentOSName=system.lower(),
            ExecutionEnvironmentOSVersion=release,
            ExecutionEnvironmentConnectivityIn="FALSE",
            ExecutionEnvironmentConnectivityOut="TRUE",
            ExecutionEnvironmentLogicalCPUs=8,
            ExecutionEnvironmentTotalInstances=slots // 8,
            ExecutionEnvironmentComputingManagerForeignKey=manager_id,
        )
        for name in software:
            self.add_glue2_entry(
                manager,
                "ApplicationEnvironment",
                ApplicationEnvironmentID=f"{host}:{name}",
                ApplicationEnvironmentAppName=name,
                ApplicationEnvironmentComputingManagerForeignKey=manager_id,
                ApplicationEnvironmentExecutionEnvironmentForeignKey=environment_id,
            )
        for storage_host in storage_hosts:
            self.add_glue2_entry(
                service,
                "ToStorageService",
                ToStorageServiceID=f"{host}:{storage_host}",
                ToStorageServiceLocalPath="/data",
                ToStorageServiceRemotePath="/data",
                ToStorageServiceComputingServiceForeignKey=service_id,
                ToStorageServiceStorageServiceForeignKey=f"urn:ogf:StorageService:{storage_host}",
            )

        for queue, ce_id in zip(queues, ce_ids, strict=True):
            is_short_deadline = queue.endswith("sdj")
            wall_minutes = 30 if is_short_deadline else generator.choice([120, 1440, 2880, 5760])
            cpu_minutes = 10 if is_short_deadline else wall_minutes
            vos = ["dteam"] if is_short_deadline else self.vos
            state = generator.choice(["Production"] * 14 + ["Draining"])
            loads = dict(zip(vos, self.generate_loads(len(vos), slots), strict=True))
            total = {name: sum(load[name] for load in loads.values()) for name in loads[vos[0]]}
            ce = self.add_glue1_entry(
                self.glue1_base,
                "CETop CE CEAccessControlBase CEInfo CEPolicy CEState",
                CEUniqueID=ce_id,
                CEName=queue,
                CEHostingCluster=host,
                CEInfoHostName=host,
                CEImplementationName="ARC-CE",
                CEInfoLRMSType=lrms,
                CEInfoTotalCPUs=slots,
                CEInfoDefaultSE=storage_hosts[0],
                CEStateStatus=state,
                CEPolicyMaxCPUTime=cpu_minutes,
                CEPolicyMaxWallClockTime=wall_minutes,
                CEPolicyMaxRunningJobs=slots,
                CEPolicyMaxTotalJobs=2 * slots,
                CEStateFreeCPUs=total["CEStateFreeJobSlots"],
                CEAccessControlBaseRule=[f"VO:{vo}" for vo in vos],
                ForeignKey=f"GlueClusterUniqueID={host}",
                **total,
            )
            group = self.add_glue1_entry(
                self.glue1_base,
                "GeneralTop CESEBindGroup",
                CESEBindGroupCEUniqueID=ce_id,
                CESEBindGroupSEUniqueID=storage_hosts,
            )
            for storage_host in storage_hosts:
                self.add_glue1_entry(
                    group,
                    "GeneralTop CESEBind",
                    CESEBindSEUniqueID=storage_host,
                    CESEBindCEUniqueID=ce_id,
                    CESEBindCEAccesspoint="/data",
                )
            for vo, load in loads.items():
                self.add_glue1_entry(
                    ce,
                    "CETop VOView CEInfo CEState CEAccessControlBase CEPolicy",
                    VOViewLocalID=vo,
                    CEAccessControlBaseRule=f"VO:{vo}",
                    CEInfoDefaultSE=storage_hosts[0],
                    CEInfoApplicationDir=f"/cvmfs/{vo}",
                    ChunkKey=f"GlueCEUniqueID={ce_id}",
                    **load,
                )
                share_id = f"urn:ogf:ComputingShare:{host}:{queue}:{vo}"
                numbers = {name: load[f"CEState{name}"] for name in ["RunningJobs", "WaitingJobs", "TotalJobs"]}
                numbers |= {
                    "FreeSlots": load["CEStateFreeJobSlots"],
                    "MaxRunningJobs": slots,
                    "EstimatedAverageWaitingTime": load["CEStateEstimatedResponseTime"],
                    "EstimatedWorstWaitingTime": load["CEStateWorstResponseTime"],
                    "MaxWallTime": wall_minutes * 60,
                    "MaxCPUTime": cpu_minutes * 60,
                    "MaxMainMemory": memory,
                }
                share = self.add_glue2_entry(
                    service,
                    "Share ComputingShare",
                    ShareID=share_id,
                    ShareServiceForeignKey=service_id,
                    ShareEndpointForeignKey=endpoint_id,
                    ShareResourceForeignKey=environment_id,
                    ComputingShareMappingQueue=queue,
                    ComputingShareServingState=state.lower(),
                    ComputingShareComputingServiceForeignKey=service_id,
                    ComputingShareComputingEndpointForeignKey=endpoint_id,
                    ComputingShareExecutionEnvironmentForeignKey=environment_id,
                    **{f"ComputingShare{name}": n for name, n in numbers.items()},
                )
                self.add_mapping_policy(share, share_id, vo)

    def generate_loads(self, count: int, slots: int) -> Iterator[dict[str, int]]:
        for _ in range(count):
            running = self.load_random.randint(0, slots // count)
            waiting = self.load_random.choice([0, 0, self.load_random.randint(1, 400)])
            yield {
                "CEStateRunningJobs": running,
                "CEStateWaitingJobs": waiting,
                "CEStateTotalJobs": running + waiting,
                "CEStateFreeJobSlots": slots // count - running,
                "CEStateEstimatedResponseTime": waiting * 37,
                "CEStateWorstResponseTime": waiting * 74,
            }


def write_grid(directory: Path, site_count: int, seed: int = 1, tick: int = 0) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    epoch = datetime.now(UTC).replace(minute=0, second=0)
    (directory / "000-roots.ldif").write_text(ROOTS)
    for number in range(site_count):
        site = SyntheticSite(number, seed, tick, epoch)
        temporary_file = directory / f".{site.name}"
        temporary_file.write_text(site.render_ldif())
        temporary_file.rename(directory / f"{site.name}.ldif")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sites", dest="site_count", type=int, default=350)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tick", type=int, default=0)
    write_grid(**vars(parser.parse_args()))
