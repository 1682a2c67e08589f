"""Builds a candidate for each node type of each route of a queue."""

from infosys.broker.candidate import (
    Address,
    Candidate,
    CloseStorage,
    Layer,
    LayeredRecord,
    StaticLayer,
    StorageElements,
)
from infosys.broker.candidate_builder.entries import EntityLayer, EntryLayer
from infosys.broker.candidate_builder.glue2_names import HardwareAliasLayer, ServiceRecords, ShareLayer
from infosys.broker.candidate_builder.model_layer import ModelLayer
from infosys.broker.candidate_builder.storage import StorageLinks, read_storage_links
from infosys.broker.classad.values import UNDEFINED
from infosys.glue.addresses import parse_ce_id
from infosys.glue.compute.model import ComputeQueue, ComputingElement, ComputingService, NodeGroup, Route
from infosys.glue.site import Site
from infosys.glue.values import get_text
from infosys.steps import Steps


class QueueProjector:
    """Builds the candidates of one site. They refer to its entries but not to the Site, which can then be freed."""

    def __init__(self, site: Site, storage_elements: StorageElements) -> None:
        self._site = site
        self._storage_elements = storage_elements
        self._service_records: dict[ComputingService, ServiceRecords] = {}
        self._service_links: dict[ComputingService, StorageLinks] = {}
        self._node_records: dict[NodeGroup, LayeredRecord] = {}

    def build_candidates(self, queues: list[ComputeQueue]) -> Steps[list[Candidate]]:
        """Build the candidates of `queues`, one a step."""
        candidates: list[Candidate] = []
        for queue in queues:
            links = yield from self._read_storage_links(queue)
            ce_host = get_text(queue.ce.entry, "GlueCEInfoHostName") if queue.ce else ""
            storage = CloseStorage(ce_host or queue.host, links.links)
            queue_record = _build_queue_record(queue, storage, links)
            for route in queue.routes:
                address = _build_address(queue, route)
                key = _build_key(address.id, route)
                for group in route.node_groups:
                    layers = self._build_layers(route, group, queue_record)
                    candidates.append(Candidate(key, address, storage, *layers))
                    yield
        return candidates

    def _read_storage_links(self, queue: ComputeQueue) -> Steps[StorageLinks]:
        if queue.ce:
            binds = self._site.find_by_value("GlueCESEBindCEUniqueID", queue.ce.id)
            if binds or not queue.shares:
                return (yield from read_storage_links(binds, self._storage_elements))
        service = queue.shares[0].service
        if service not in self._service_links:
            self._service_links[service] = yield from read_storage_links(service.storage_links, self._storage_elements)
        return self._service_links[service]

    def _build_layers(self, route: Route, group: NodeGroup, queue_record: LayeredRecord) -> list[Layer]:
        """Return the layers in order of precedence. For the users of a VO view, GLUE 1.3 values come first."""
        if group not in self._node_records:
            self._node_records[group] = _build_node_record(group)
        layers: list[Layer] = [ModelLayer(route, group.node_type)]
        if route.view and route.view.entry:
            layers.append(EntryLayer(route.view.entry))
        layers += [self._node_records[group], queue_record]
        share = route.share
        if share:
            if share.service not in self._service_records:
                self._service_records[share.service] = ServiceRecords(share.service)
            share_layer = ShareLayer(share, route.endpoint, group, self._service_records[share.service])
            layers.insert(len(layers) if route.view else -1, share_layer)
            if not route.ce:
                ce_id = share.ce_id or share.id
                layers.append(StaticLayer(GlueCEUniqueID=ce_id, CEid=ce_id, GlobusResourceContactString=ce_id))
        return layers


def _build_node_record(group: NodeGroup) -> LayeredRecord:
    layers: list[Layer] = []
    if group.environment:
        layers.append(HardwareAliasLayer(EntityLayer(group.environment), group.node_type.cores))
    if group.subcluster:
        layers.insert(0 if group.subcluster_is_exact else len(layers), EntryLayer(group.subcluster))
    return LayeredRecord(*layers)


def _build_queue_record(queue: ComputeQueue, storage: CloseStorage, links: StorageLinks) -> LayeredRecord:
    # A job sees both attributes through its resolvers, which supply its VO and its input files.
    storage_layers = (StaticLayer(storage=storage, DataAccessCost=storage), links.attributes)
    if queue.ce:
        return LayeredRecord(*storage_layers, _build_ce_id_layer(queue.ce), EntryLayer(queue.ce.entry))
    declared_site = get_text(queue.shares[0].service.entry, "GLUE2ServiceAdminDomainForeignKey")
    names = StaticLayer(GlueSiteUniqueID=declared_site or queue.site, GlueCEInfoHostName=queue.host or UNDEFINED)
    return LayeredRecord(*storage_layers, names)


def _build_ce_id_layer(ce: ComputingElement) -> StaticLayer:
    if not ce.id_parts:
        return StaticLayer(GlueSiteUniqueID=ce.cluster.declared_site)
    return StaticLayer(
        GlueSiteUniqueID=ce.cluster.declared_site,
        CEid=ce.id,
        GlobusResourceContactString=ce.id_parts.contact,
        QueueName=ce.id_parts.queue,
        LRMSType=get_text(ce.entry, "GlueCEInfoLRMSType") or ce.id_parts.batch_system,
    )


def _build_address(queue: ComputeQueue, route: Route) -> Address:
    if route.ce:
        ce_id = route.ce.id
        id_parts = route.ce.id_parts
        queue_name = get_text(route.ce.entry, "GlueCEName")
    else:
        assert route.share
        ce_id = route.share.ce_id or route.share.id
        id_parts = parse_ce_id(route.share.ce_id)
        queue_name = get_text(route.share.entry, "GLUE2ComputingShareMappingQueue")
    return Address(
        id=ce_id,
        site=queue.site,
        endpoint=route.url,
        queue=id_parts.queue if id_parts else queue_name,
        batch_system=queue.batch_system,
        queue_id=queue.id,
    )


def _build_key(ce_id: str, route: Route) -> str:
    if route.view:
        view_name = get_text(route.view.entry, "GlueVOViewLocalID")
    else:
        view_name = next(iter(route.share.rules.grants.names.values()), "") if route.share else ""
    return f"{ce_id}/{view_name.lstrip('/')}" if view_name else ce_id
