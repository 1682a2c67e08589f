"""Reads the storage elements of a site from either GLUE version, and the links from CEs to them."""

from typing import NamedTuple

from infosys.broker.candidate import LayeredRecord, StaticLayer, StorageElement, StorageElements, StorageLink
from infosys.broker.candidate_builder.entries import EntryLayer, get_shared_list
from infosys.broker.classad.values import UNDEFINED, List
from infosys.directory.entry import Entry
from infosys.glue.addresses import get_host
from infosys.glue.entities import Entities, batch_steps
from infosys.glue.site import Site
from infosys.glue.values import get_text
from infosys.steps import Steps

_GLUE1_TARGET = "GlueCESEBindSEUniqueID"
_GLUE2_TARGET = "GLUE2ToStorageServiceStorageServiceForeignKey"


class SiteStorage(NamedTuple):
    elements: dict[str, StorageElement]  # by lowercase ID
    foreign_ids: set[str]  # of the close storage elements that the site does not publish itself


class StorageLinks(NamedTuple):
    links: list[StorageLink]  # to the close storage elements that are published
    attributes: StaticLayer


def read_site_storage(site: Site) -> Steps[SiteStorage]:
    """Read the storage of `site`. A GLUE 2 service on the host of a GLUE 1.3 SE is that SE."""
    yield from site.build_class_index()
    return (yield from batch_steps(_read_elements(site)))


def _read_elements(site: Site) -> Steps[SiteStorage]:
    elements = {}
    for entry in site.find_by_class("GlueSE"):
        element = _read_glue1_element(site, entry)
        elements[element.host.lower()] = element
        yield
    entities = Entities(site)
    endpoints = yield from entities.group_by_parent("GLUE2StorageEndpoint")
    protocols = yield from entities.group_by_parent("GLUE2StorageAccessProtocol")
    for service in site.find_by_class("GLUE2StorageService"):
        service_id = get_text(service, "GLUE2ServiceID").lower()
        urls = (get_text(endpoint, "GLUE2EndpointURL") for endpoint in endpoints.get(service, ()))
        hosts = sorted(set(map(get_host, urls)) - {""}) or [service_id]
        host = next((host for host in hosts if host in elements), hosts[0])
        types = (get_text(entry, "GLUE2StorageAccessProtocolType").lower() for entry in protocols.get(service, ()))
        element = elements.get(host) or StorageElement(host, frozenset(types), StaticLayer(GlueSEUniqueID=host))
        elements[host] = element._replace(endpoint_hosts=(*element.endpoint_hosts, *hosts))
        elements.setdefault(service_id, elements[host])
        yield
    linked_ids = set()
    for class_name, attribute in ("GlueCESEBind", _GLUE1_TARGET), ("GLUE2ToStorageService", _GLUE2_TARGET):
        for entry in site.find_by_class(class_name):
            linked_ids.add(get_text(entry, attribute).lower())
            yield
    return SiteStorage(elements, linked_ids - elements.keys())


def _read_glue1_element(site: Site, entry: Entry) -> StorageElement:
    protocols = site.find_children(entry, "GlueSEAccessProtocol")
    areas = sorted(site.find_children(entry, "GlueSA"), key=lambda area: get_text(area, "GlueSALocalID"))
    return StorageElement(
        host=get_text(entry, "GlueSEUniqueID"),
        protocols=frozenset(get_text(protocol, "GlueSEAccessProtocolType").lower() for protocol in protocols),
        attributes=EntryLayer(entry),
        areas=tuple(LayeredRecord(EntryLayer(area)) for area in areas),
    )


def read_storage_links(link_entries: list[Entry], elements: StorageElements) -> Steps[StorageLinks]:
    """Resolve `link_entries`, of the class GlueCESEBind or GLUE2ToStorageService, against `elements`."""
    links = []
    records = []
    for entry in link_entries:
        name = get_text(entry, _GLUE1_TARGET)
        if name:
            element = elements.get(name.lower())
            mount_point = get_text(entry, "GlueCESEBindCEAccesspoint") or UNDEFINED
        else:
            element = elements.get(get_text(entry, _GLUE2_TARGET).lower())
            name = element.host if element else get_text(entry, _GLUE2_TARGET)
            mount_point = get_text(entry, "GLUE2ToStorageServiceLocalPath") or UNDEFINED
        if element:
            links.append(StorageLink(element, mount_point))
        records.append(LayeredRecord(StaticLayer(name=name, mount=mount_point), EntryLayer(entry)))
        yield
    names = get_shared_list(tuple(record["name"] for record in records))
    return StorageLinks(links, StaticLayer(GlueCESEBindGroupSEUniqueID=names, CloseStorageElements=List(records)))
