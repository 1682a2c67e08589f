"""Validates the relations between entries: IDs, foreign keys, required classes, and the two versions of a queue."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from infosys.directory.entry import Entry, EntryLayout, decode_values
from infosys.directory.view import finish
from infosys.glue.compute import ComputeQueue, get_site_queues
from infosys.glue.constants import GLUE1_SHARE_ATTRIBUTES
from infosys.glue.site import Site, get_references, get_target_id_attribute
from infosys.glue.validation.classes import REQUIRED_COMPANIONS
from infosys.glue.validation.findings import Problem
from infosys.glue.validation.types import quote_text
from infosys.glue.values import get_count
from infosys.ldap import dn
from infosys.ldap.schema import AttributeType

_GLUE1_IDENTIFIED = "Site Service CE Cluster SubCluster SE"
_GLUE2_IDENTIFIED = (
    "Domain Location Contact Service Endpoint Share Manager Resource Activity Policy Benchmark ApplicationEnvironment"
    " ApplicationHandle ToStorageService ToComputingService StorageServiceCapacity StorageShareCapacity"
    " StorageAccessProtocol AcceleratorEnvironment ComputingShareAccelerator ComputingManagerAccelerator"
)
# The ID attribute of each class whose IDs are unique in the whole grid.
_ID_ATTRIBUTES = {
    **{f"Glue{name}": f"Glue{name}UniqueID" for name in _GLUE1_IDENTIFIED.split()},
    **{f"GLUE2{name}": f"GLUE2{name}ID" for name in _GLUE2_IDENTIFIED.split()},
}
# The targets of these keys (VOs, and the domains that sites belong to) are seldom published at all.
_UNCHECKED_KEYS = re.compile(r".*UserDomainForeignKey|GLUE2AdminDomainAdminDomainForeignKey|GLUE2Extension.*")
_GLUE1_KEYS = ("GlueForeignKey", "GlueChunkKey")
DOMAIN_KEYS = ("GLUE2LocationDomainForeignKey", "GLUE2ContactDomainForeignKey", "GLUE2ServiceAdminDomainForeignKey")
# Keys, and GLUE 1.3 targets, that refer outside the publishing resource. They can be checked only in a whole site.
_EXTERNAL_REFERENCES = {
    *DOMAIN_KEYS,
    "GLUE2ServiceServiceForeignKey",
    "GLUE2ToStorageServiceStorageServiceForeignKey",
    "GLUE2ToComputingServiceComputingServiceForeignKey",
    "GlueSiteUniqueID",
    "GlueServiceUniqueID",
}
# The share fields that a GLUE 1.3 limit may equal. Providers without the Obtainable limits publish the maximum where
# newer ones publish the default.
_EQUIVALENT_LIMITS = {
    GLUE1_SHARE_ATTRIBUTES["MaxWallTime"]: ["MaxWallTime"],
    GLUE1_SHARE_ATTRIBUTES["DefaultWallTime"]: ["DefaultWallTime", "MaxWallTime"],
    GLUE1_SHARE_ATTRIBUTES["MaxCPUTime"]: ["MaxCPUTime"],
    GLUE1_SHARE_ATTRIBUTES["DefaultCPUTime"]: ["DefaultCPUTime", "MaxCPUTime"],
}
_TOP_LEVEL_SUBTREES = (b"o=grid,mds-vo-name=local,", b"o=glue,glue2groupid=grid,")
_DOMAIN_RDN = re.compile(rb"(?:^|,)GLUE2DomainID=([^,]*)")

type EntryProblems = Iterator[tuple[Entry, Problem]]


class ReferenceValidator:
    def __init__(self, sites: list[Site]) -> None:
        """Run the checks that span all of `sites`."""
        self._published_ids: set[tuple[AttributeType, object]] = set()
        self._grid_problems: dict[Entry, list[Problem]] = defaultdict(list)
        all_entries = (entry for site in sites for entry in site.entries)
        for entry, problem in (*self._find_duplicate_ids(sites), *find_missing_classes(all_entries)):
            self._grid_problems[entry].append(problem)

    def find_problems(self, site: Site) -> dict[Entry, list[Problem]]:
        """Return the problems of the entries of `site`."""
        problems = {entry: self._grid_problems[entry].copy() for entry in site.entries if entry in self._grid_problems}
        for entry, problem in (*self._find_dangling_keys(site), *_find_queue_problems(site)):
            problems.setdefault(entry, []).append(problem)
        return problems

    def _find_duplicate_ids(self, sites: list[Site]) -> EntryProblems:
        """A node that serves several levels has a copy of an entity at each, so IDs are compared within a level."""
        first_entries: dict[tuple[object, ...], Entry] = {}
        for site in sites:
            for class_name, id_attribute in _ID_ATTRIBUTES.items():
                id_type = site.schema[id_attribute]
                for entry in site.find_by_class(class_name):
                    encoded_id = entry.get_attribute(id_type)
                    if not encoded_id:
                        continue
                    identity = (id_type, id_type.rule.normalize(decode_values(encoded_id)[0]))
                    self._published_ids.add(identity)
                    first_entry = first_entries.setdefault((_get_level(site, entry), identity), entry)
                    if first_entry is not entry:
                        yield entry, Problem("E029", id_attribute, f"{first_entry.dn} has this ID too")

    def _find_dangling_keys(self, site: Site) -> EntryProblems:
        has_glue1_site = bool(site.find_by_class("GlueSite"))
        has_glue2_site = bool(site.find_by_class("GLUE2AdminDomain"))
        problems_by_key: dict[bytes, list[Problem]] = {}
        for entry in site.entries:
            for index, key_name in _get_checked_keys(entry.layout):
                if key_name in DOMAIN_KEYS and _DOMAIN_RDN.search(entry.raw_dn):
                    yield from find_domain_mismatch(entry, key_name)
                    continue
                encoded_key = entry.get_attribute_at(index)
                if encoded_key not in problems_by_key:
                    is_whole_site = has_glue1_site if key_name in _GLUE1_KEYS else has_glue2_site
                    problems = self._check_key(site, entry, key_name, is_whole_site=is_whole_site)
                    problems_by_key[encoded_key] = list(problems)
                for problem in problems_by_key[encoded_key]:
                    yield entry, problem

    def _check_key(self, site: Site, entry: Entry, key_name: str, *, is_whole_site: bool) -> Iterator[Problem]:
        for id_attribute, value in get_references(entry, key_name):
            if site.find_by_value(id_attribute, value):
                continue
            id_type = site.schema.find_attribute(id_attribute.encode())
            reference_name = id_type.name if id_type and key_name == "GlueForeignKey" else key_name
            is_in_other_site = id_type and (id_type, id_type.rule.normalize(value.encode())) in self._published_ids
            if reference_name not in _EXTERNAL_REFERENCES or (is_whole_site and not is_in_other_site):
                yield Problem("E028", key_name, f"no entry has the {id_attribute} {quote_text(value)}")
        if key_name in _GLUE1_KEYS:
            for text in entry.get(key_name):
                if "=" not in text:
                    yield Problem("W037", key_name, f"{quote_text(text)} is not NAME=VALUE")


def _get_level(site: Site, entry: Entry) -> str:
    if not site.name:
        return "resource"
    return "top" if entry.normalized_dn.startswith(_TOP_LEVEL_SUBTREES) else "site"


@lru_cache(4096)
def _get_checked_keys(layout: EntryLayout) -> list[tuple[int, str]]:
    """Return the index and the name of each foreign key in `layout` that must have a target."""
    keys = []
    for index, attribute_type in enumerate(layout.attribute_types):
        name = attribute_type.name
        is_key = name in _GLUE1_KEYS or get_target_id_attribute(name)
        if is_key and not attribute_type.is_auto_registered and not _UNCHECKED_KEYS.match(name):
            keys.append((index, name))
    return keys


def find_domain_mismatch(entry: Entry, key_name: str) -> EntryProblems:
    """Yield a problem if the attribute `key_name` of `entry` does not name the innermost domain in its DN."""
    match = _DOMAIN_RDN.search(entry.raw_dn)
    keys = entry.get(key_name)
    # Old releases of StoRM, whose service type is SRM, cannot be configured with their domain.
    if match and keys and entry.get_first_value("GLUE2ServiceType") != "SRM":
        domain = dn.unescape_value(match[1]).decode(errors="replace")
        if domain not in keys:
            text = f"{quote_text(keys[0])} is not {quote_text(domain)}, the domain in the DN"
            yield entry, Problem("E026", key_name, text)


def find_missing_classes(entries: Iterable[Entry]) -> EntryProblems:
    """Yield a problem for each class that none of `entries` lists, although a listed class requires it.

    An inherited class does not count, because some clients read objectClass themselves.
    """
    examples: dict[bytes, Entry] = {}
    for entry in entries:
        examples.setdefault(entry.get_attribute_at(entry.layout.index_by_name["objectClass"]), entry)
    listed = {name: entry for entry in reversed(examples.values()) for name in entry.get("objectClass")}
    for name, companions in REQUIRED_COMPANIONS.items():
        for companion in companions:
            if name in listed and companion not in listed:
                text = f"{name} is published, but no entry lists {companion}"
                yield listed[name], Problem("E025", "objectClass", text)


def _find_queue_problems(site: Site) -> EntryProblems:
    site_queues = finish(get_site_queues(site))
    for queue in site_queues.queues:
        yield from _compare_time_limits(queue)
    if site_queues.is_truncated:
        entry = (site.find_by_class("GLUE2ComputingShare") or site.find_by_class("GlueCE"))[0]
        yield entry, Problem("W048", "", "the site has too many combinations of shares, endpoints and node types")


def _compare_time_limits(queue: ComputeQueue) -> EntryProblems:
    """GLUE 1.3 counts in minutes and GLUE 2 in seconds, which providers confuse."""
    if not queue.ce:
        return
    for attribute, fields in _EQUIVALENT_LIMITS.items():
        minutes = get_count(queue.ce.entry, attribute)
        if minutes is None:
            continue
        limits = [
            get_count(share.entry, f"GLUE2ComputingShare{field}")
            for share in queue.shares
            for field in fields
            if f"GLUE2ComputingShare{field}" in share.entry.layout.index_by_name
        ]
        if (
            limits
            and limits[0]
            and all(seconds is not None and abs(60 * minutes - seconds) >= 60 for seconds in limits)
        ):
            text = f"{minutes} minutes, but the queue's share says {limits[0]} seconds"
            yield queue.ce.entry, Problem("W046", attribute, text)
