"""The searches of typical BDII clients, with values from a generated grid."""

import random
import re
import subprocess
from typing import NamedTuple

from ldap3.operation.search import search_operation
from pyasn1.codec.ber import encoder

GLUE1_BASE = "Mds-Vo-name=local,o=grid"
GLUE2_BASE = "o=glue"
COUNTER_PLACEHOLDER = "@@@@@@@@"  # ldapload replaces it with a counter
SAMPLE_SIZE = 500
VOS = ["atlas", "cms", "lhcb", "alice", "biomed", "belle"]
# What the information supermarket of a WMS fetches.
BROKER_CLASSES = ["GlueCE", "GlueVOView", "GlueCluster", "GlueSubCluster", "GlueCESEBind"]


class Search(NamedTuple):
    base: str
    filter: str = "(objectClass=*)"
    attributes: str = ""
    scope: str = "sub"

    def encode(self, repeat):
        """Return the request. Without `repeat`, it has an extra term that makes it unique and changes no result."""
        filter_text = self.filter
        if not repeat:
            attribute = "GLUE2ServiceID" if self.base.endswith(GLUE2_BASE) else "GlueSEUniqueID"
            filter_text = f"(&{filter_text}(!({attribute}={COUNTER_PLACEHOLDER})))"
        operation = search_operation(
            search_base=self.base,
            search_filter=filter_text,
            search_scope={"base": "BASE", "sub": "SUBTREE"}[self.scope],
            dereference_aliases="NEVER",
            attributes=self.attributes.split() or ["*"],
            size_limit=0,
            time_limit=0,
            types_only=False,
            auto_escape=False,
            auto_encode=False,
        )
        return encoder.encode(operation)

    def fetch_records(self, port):
        """Return the result from the server at `port`, in a form that ignores order and letter case."""
        command = ["ldapsearch", "-xLLL", "-o", "ldif-wrap=no", "-H", f"ldap://127.0.0.1:{port}"]
        command += ["-b", self.base, "-s", self.scope, self.filter, *self.attributes.split()]
        ldif = subprocess.run(command, capture_output=True, text=True, check=True).stdout.lower()
        return {frozenset(record.splitlines()) for record in ldif.split("\n\n") if record}


class Workload(NamedTuple):
    searches: list[Search]
    reconnect: bool = True  # each search has its own connection
    is_indexed_by_slapd: bool = True


def build_workloads(grid_directory, seed):
    """Return the workloads by name, with values that `seed` selects from the files in `grid_directory`."""
    ldif = "".join(path.read_text() for path in sorted(grid_directory.glob("*.ldif")))

    def sample_values(line_pattern):
        values = sorted(set(re.findall(f"(?m)^{line_pattern}$", ldif)))
        return random.Random(seed).choices(values, k=SAMPLE_SIZE)

    queue_polls = [Search(dn, scope="base") for dn in sample_values("dn: (GlueCEUniqueID=.*)")]
    queue_lookups = [Search(GLUE1_BASE, f"(GlueCEUniqueID={ce})") for ce in sample_values("GlueCEUniqueID: (.*)")]
    storage_lookups = [
        Search(
            GLUE1_BASE,
            f"(|(GlueSEUniqueID=*{host}*)(&(GlueServiceType=srm*)(GlueServiceEndpoint=*://{host}*)))",
            "GlueServiceVersion GlueServiceEndpoint GlueServiceType",
        )
        for host in sample_values("GlueSEUniqueID: (.*)")
    ]
    vo_queues = [
        Search(
            GLUE1_BASE,
            f"(&(objectClass=GlueVOView)(GlueCEAccessControlBaseRule=VO:{vo}))",
            "GlueChunkKey GlueCEStateRunningJobs GlueCEStateWaitingJobs GlueCEStateFreeJobSlots",
        )
        for vo in VOS
    ]
    free_queues = [
        Search(
            GLUE1_BASE,
            f"(&(objectClass=GlueCE)(GlueCEStateStatus=Production)(GlueCEStateFreeJobSlots>={slot_count}))",
            "GlueCEUniqueID GlueCEStateFreeJobSlots",
        )
        for slot_count in range(4000, 9000, 50)
    ]
    endpoints = [
        Search(GLUE2_BASE, f"(&(objectClass=GLUE2Endpoint)(GLUE2EndpointInterfaceName={name}))")
        for name in ["SRM", "webdav", "org.ogf.glue.emies.activitycreation"]
    ]
    service_shares = [
        Search(GLUE2_BASE, f"(&(objectClass=GLUE2ComputingShare)(GLUE2ShareServiceForeignKey={service_id}))")
        for service_id in sample_values("GLUE2ServiceID: (urn:ogf:ComputingService:.*)")
    ]
    broker_terms = "".join(f"(objectClass={name})" for name in BROKER_CLASSES)
    return {
        "poll one queue": Workload(queue_polls, reconnect=False),
        "find queue by id": Workload(queue_lookups),
        "find storage by host": Workload(storage_lookups, is_indexed_by_slapd=False),
        "a VO's queues": Workload(vo_queues),
        "queues with free slots": Workload(free_queues),
        "GLUE2 endpoints": Workload(endpoints),
        "GLUE2 shares of a service": Workload(service_shares, is_indexed_by_slapd=False),
        "one whole site": Workload([Search(dn) for dn in sample_values("dn: (GLUE2DomainID=.*)")]),
        "broker refresh": Workload([Search(GLUE1_BASE, f"(|{broker_terms})")]),
        "whole GLUE2 tree": Workload([Search(GLUE2_BASE)]),
    }
