"""The IDs of the GLUE 2 entities. DIRAC finds a CE only by the form of these IDs (DIRAC/Core/Utilities/Glue2.py)."""

from typing import NamedTuple

from infosys.providers.batch.settings import Endpoint, Settings


class ShareGroup(NamedTuple):
    """The endpoints that serve one share of each queue and VO."""

    endpoint_ids: list[str]
    # DIRAC reads the host of an ARC-CE from the share ID. This is empty if the group has no ARC endpoint.
    arc_hostname: str


class EntityIds:
    def __init__(self, settings: Settings, lrms: str) -> None:
        """Derive the IDs from the host and endpoints in `settings`, and from `lrms`, the name of the batch system."""
        self.service_id = f"{settings.host}_ComputingElement"
        self.manager_id = f"{self.service_id}_Manager"
        if any(endpoint.kind == "arc" for endpoint in settings.endpoints):
            # DIRAC takes the name of the batch system from the end of this ID.
            self.manager_id = f"urn:ogf:ComputingManager:{settings.host}:{lrms}"
        self.endpoints_by_id: dict[str, Endpoint] = {}
        for index, endpoint in enumerate(settings.endpoints):
            self.endpoints_by_id[self._build_endpoint_id(index, endpoint)] = endpoint
        self.share_groups = self._group_endpoints()

    def build_share_id(self, group: ShareGroup, queue_name: str, vo: str) -> str:
        """Return the ID of the share of `vo` in `queue_name`, behind the endpoints of `group`."""
        if group.arc_hostname:
            return f"urn:ogf:ComputingShare:{group.arc_hostname}:{queue_name}:{vo}"
        return f"{queue_name}_{vo}_{self.service_id}"

    def _build_endpoint_id(self, index: int, endpoint: Endpoint) -> str:
        if endpoint.kind == "arc":
            # DIRAC requires "emies" in the ID, although it submits through the REST interface at the same URL.
            return f"urn:ogf:ComputingEndpoint:{endpoint.hostname}:emies:{endpoint.url}"
        if endpoint.kind == "htcondor-ce":
            endpoint_id = f"{endpoint.hostname}_HTCondorCE"
            return f"{endpoint.hostname}_{index}_HTCondorCE" if endpoint_id in self.endpoints_by_id else endpoint_id
        endpoint_id = f"{self.service_id}_{endpoint.gateway.interface}"
        return f"{endpoint_id}_{index}" if index else endpoint_id

    def _group_endpoints(self) -> list[ShareGroup]:
        """Return as few groups as DIRAC allows: a share leads it either to one ARC host or to HTCondor-CEs."""
        endpoints = self.endpoints_by_id.values()
        default_hostname = ""
        if not any(endpoint.kind == "htcondor-ce" for endpoint in endpoints):
            default_hostname = next((endpoint.hostname for endpoint in endpoints if endpoint.kind == "arc"), "")
        groups: dict[str, ShareGroup] = {}
        for endpoint_id, endpoint in self.endpoints_by_id.items():
            hostname = endpoint.hostname if endpoint.kind == "arc" else default_hostname
            groups.setdefault(hostname, ShareGroup([], hostname)).endpoint_ids.append(endpoint_id)
        return list(groups.values())
