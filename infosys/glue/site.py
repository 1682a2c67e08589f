"""Groups directory entries by site, and indexes them by class, attribute value and parent.

The site of an entry comes from its DN, whichever source published it. Foreign keys are resolved within a site, so one
site cannot attach its entities to those of another. Derived data is cached until one of the site's sources changes.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from itertools import batched, chain
from typing import Any, NamedTuple

from infosys.directory.entry import Entry, decode_values
from infosys.directory.view import SourceSnapshot, View, finish
from infosys.ldap import dn
from infosys.ldap.messages import Scope
from infosys.ldap.schema import Schema
from infosys.steps import Steps

_SITE_RDN = re.compile(rb",(?:Mds-Vo-name|GLUE2DomainID)=([^,]*)")
_CONTAINER_NAMES = (b"local", b"resource")
_ENTRIES_PER_STEP = 1000
# Callers with different permissions see different entries, and each needs a cache slot. Most callers share one.
_MAX_CACHED_PER_SOURCE = 8
_FOREIGN_KEY = re.compile(
    r"GLUE2\w+(Domain|Service|Endpoint|Share|Manager|Resource|Activity|Entity|Policy|DataStore"
    r"|StorageAccessProtocol|ExecutionEnvironment|ApplicationEnvironment)ForeignKey"
)
_RESOURCE_SUBCLASSES = ("ExecutionEnvironment", "DataStore")


def get_site_name(entry: Entry, giis_suffixes: tuple[bytes, ...] = ()) -> str:
    """Return the site of `entry`: the site names in its DN from the root down, joined by `/`.

    A site `A` that is published inside `B` is therefore `B/A`, never `A`. The result is empty for a node's own data.
    Below one of the normalized `giis_suffixes`, a site does not get that GIIS's name, because its GLUE 2 has none.
    """
    rdn_values = _SITE_RDN.findall(b"," + entry.raw_dn)
    if len(rdn_values) > 1 and entry.normalized_dn.startswith(giis_suffixes):
        rdn_values.pop()
    return _join_site_names(tuple(rdn_values))


@lru_cache(1024)
def _join_site_names(rdn_values: tuple[bytes, ...]) -> str:
    names = [dn.unescape_value(value) for value in reversed(rdn_values) if value.lower() not in _CONTAINER_NAMES]
    return "/".join(name.decode(errors="replace").replace("/", "%2F") for name in names)


def get_target_id_attribute(foreign_key: str) -> str | None:
    """Return the ID attribute that the attribute `foreign_key` refers to, or None if it is no GLUE 2 foreign key."""
    match = _FOREIGN_KEY.fullmatch(foreign_key)
    if not match:
        return None
    return "GLUE2ResourceID" if match[1] in _RESOURCE_SUBCLASSES else f"GLUE2{match[1]}ID"


def get_references(entry: Entry, foreign_key: str) -> list[tuple[str, str]]:
    """Return the (ID attribute, value) pairs in the attribute `foreign_key` of `entry`, for either GLUE version."""
    id_attribute = get_target_id_attribute(foreign_key)
    if id_attribute:
        return [(id_attribute, value) for value in entry.get(foreign_key)]
    pairs = (value.partition("=") for value in entry.get(foreign_key))
    return [(name.strip(), value.strip()) for name, separator, value in pairs if separator]


class Site:
    """The entries of one site. Methods take class and attribute names as the schema spells them."""

    def __init__(self, name: str, cache_key: Hashable, entries: list[Entry], schema: Schema) -> None:
        self.name = name
        self.cache_key = cache_key  # sites with equal keys have equal entries
        self.entries = entries
        self.schema = schema
        self._class_attribute = schema["objectClass"]
        self._indexes_by_classes: dict[tuple[str, ...], list[int]] | None = None
        self._entries_by_value: dict[str, dict[object, list[Entry]]] = {}
        self._entries_by_parent: dict[str, dict[bytes, list[Entry]]] = {}
        self._derived: dict[Callable[[Site], Any], Any] = {}

    def get_derived[T](self, build: Callable[[Site], T]) -> T:
        """Return `build(self)`, which is computed on first use."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return self._derived[build]  # type: ignore[no-any-return]

    def get_classes(self, entry: Entry) -> tuple[str, ...]:
        """Return the classes of `entry` and their superclasses, the most specific first."""
        return _expand_classes(self.schema, entry.get_attribute(self._class_attribute))

    def build_class_index(self) -> Steps[dict[tuple[str, ...], list[int]]]:
        """Build the index for `find_by_class` in steps. Otherwise its first call builds the index at once."""
        if self._indexes_by_classes is None:
            indexes_by_classes = defaultdict(list)
            for batch in batched(enumerate(self.entries), _ENTRIES_PER_STEP, strict=False):
                for index, entry in batch:
                    indexes_by_classes[self.get_classes(entry)].append(index)
                yield
            self._indexes_by_classes = indexes_by_classes
        return self._indexes_by_classes

    def find_by_class(self, class_name: str) -> list[Entry]:
        """Return the entries of the class `class_name` or of a subclass, in their published order."""
        indexes_by_classes = self._indexes_by_classes or finish(self.build_class_index())
        index_lists = (indexes for classes, indexes in indexes_by_classes.items() if class_name in classes)
        return [self.entries[index] for index in sorted(chain.from_iterable(index_lists))]

    def find_by_value(self, attribute: str, value: str) -> list[Entry]:
        """Return the entries in which `attribute` has `value`, compared by the attribute's matching rule."""
        attribute_type = self.schema.find_attribute(attribute.encode())
        if not attribute_type:
            return []
        normalize = attribute_type.rule.normalize
        if attribute_type.name not in self._entries_by_value:
            entries_by_value = defaultdict(list)
            for entry in self.entries:
                if attribute_type in entry.layout.index_by_type:
                    for entry_value in decode_values(entry.get_attribute(attribute_type) or b""):
                        entries_by_value[normalize(entry_value)].append(entry)
            self._entries_by_value[attribute_type.name] = entries_by_value
        return self._entries_by_value[attribute_type.name].get(normalize(value.encode()), [])

    def find_ancestor(self, entry: Entry) -> Entry | None:
        """Return the nearest ancestor of `entry` that the site published."""
        ancestor_dn = dn.get_parent_dn(entry.normalized_dn)
        while ancestor_dn and ancestor_dn not in self._entries_by_dn:
            ancestor_dn = dn.get_parent_dn(ancestor_dn)
        return self._entries_by_dn.get(ancestor_dn)

    def find_children(self, entry: Entry, class_name: str) -> list[Entry]:
        """Return the direct children of `entry` that have the class `class_name`."""
        if class_name not in self._entries_by_parent:
            entries_by_parent = defaultdict(list)
            for child in self.find_by_class(class_name):
                entries_by_parent[dn.get_parent_dn(child.normalized_dn)].append(child)
            self._entries_by_parent[class_name] = entries_by_parent
        return self._entries_by_parent[class_name].get(entry.normalized_dn, [])

    @cached_property
    def _entries_by_dn(self) -> dict[bytes, Entry]:
        return {entry.normalized_dn: entry for entry in self.entries}


@lru_cache(1024)
def _expand_classes(schema: Schema, encoded_classes: bytes | None) -> tuple[str, ...]:
    names = decode_values(encoded_classes) if encoded_classes else []
    listed_classes = filter(None, map(schema.find_class, names))
    classes = dict.fromkeys(superclass for listed in listed_classes for superclass in listed.get_superclass_chain())
    by_depth = sorted(classes, key=lambda object_class: -len(object_class.get_superclass_chain()))
    return tuple(object_class.name for object_class in by_depth)


class _SourceEntries(NamedTuple):
    """The entries that one source contributes to one site."""

    snapshot: SourceSnapshot
    entries: list[Entry]


def group_by_site(view: View) -> Steps[list[Site]]:
    """Return the sites that are visible in `view` at the first step. An unchanged site is the same object as before."""
    sources_by_site: dict[str, list[_SourceEntries]] = defaultdict(list)
    giis_suffixes = _find_giis_suffixes(view)
    for snapshot in view.get_source_snapshots().values():
        for lowercase_name, entries in (yield from _split_by_site(snapshot, giis_suffixes)).items():
            sources_by_site[lowercase_name].append(_SourceEntries(snapshot, entries))
        yield
    sites = []
    for lowercase_name, sources in sources_by_site.items():
        cache_key = (lowercase_name, giis_suffixes, *(source.snapshot.cache_key for source in sources))
        # The site is cached with its largest source, so that its memory is freed when that source changes.
        largest_source = max(sources, key=lambda source: len(source.entries))
        cached_sites = _get_bounded_cache(largest_source.snapshot, (Site, lowercase_name), cache_key)
        if cache_key not in cached_sites:
            entries = list(chain.from_iterable(source.entries for source in sources))
            cached_sites[cache_key] = Site(get_site_name(entries[0], giis_suffixes), cache_key, entries, view.schema)
        sites.append(cached_sites[cache_key])
        yield
    return sites


def _find_giis_suffixes(view: View) -> tuple[bytes, ...]:
    if not view.is_visible(b"o=grid,"):
        return ()
    return tuple(entry.normalized_dn for entry in view.find_entries("o=grid", Scope.ONE, "(objectClass=GlobusStub)"))


def _split_by_site(snapshot: SourceSnapshot, giis_suffixes: tuple[bytes, ...]) -> Steps[dict[str, list[Entry]]]:
    """Return the entries of `snapshot` by lowercase site name."""
    cache_key = (snapshot.cache_key, giis_suffixes)
    cached_splits = _get_bounded_cache(snapshot, _split_by_site, cache_key)
    if cache_key in cached_splits:
        return cached_splits[cache_key]  # type: ignore[no-any-return]
    entries_by_site: dict[str, list[Entry]] = defaultdict(list)
    for batch in batched(snapshot.get_entries(), _ENTRIES_PER_STEP, strict=False):
        for entry in batch:
            entries_by_site[get_site_name(entry, giis_suffixes).lower()].append(entry)
        yield
    cached_splits[cache_key] = entries_by_site
    return entries_by_site


def _get_bounded_cache(snapshot: SourceSnapshot, cache_name: Hashable, key: Hashable) -> dict[Hashable, Any]:
    """Return the cache `cache_name` of `snapshot`, which has `key` or has room for it."""
    cache: dict[Hashable, Any] = snapshot.cache.setdefault(cache_name, {})
    if key not in cache and len(cache) >= _MAX_CACHED_PER_SOURCE:
        del cache[next(iter(cache))]
    return cache
