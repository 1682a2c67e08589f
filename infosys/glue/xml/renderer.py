"""A site's GLUE 2 entries as hierarchical XML, which is valid against the XSD for any published data.

The elements declare no namespace. A document that embeds them declares the default one, and queries use no prefix.
"""

from collections import defaultdict
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

import msgspec
from lxml import etree

from infosys.directory.entry import Entry
from infosys.glue.conversion import BYTES_PER_STEP, batch_by_size
from infosys.glue.entities import Entities, EntityLayout, compute_once
from infosys.glue.site import Site
from infosys.glue.xml.layout import DOMAIN_ELEMENTS, LAYOUT, SERVICE_ELEMENTS
from infosys.glue.xml.template import get_template
from infosys.steps import Steps

_ROOT_TAGS = frozenset(SERVICE_ELEMENTS + DOMAIN_ELEMENTS)
# About two milliseconds of conversion to JSON.
_ELEMENTS_PER_STEP = 1500


class Fragment(NamedTuple):
    """One serialized service or domain."""

    tag: str
    content: bytes


class SiteFragments(NamedTuple):
    services: list[Fragment]
    domains: list[Fragment]  # without their services


def render_site_xml(site: Site) -> Steps[SiteFragments]:
    """Return the services and domains of `site` as XML. The result is cached until the site changes."""
    return compute_once(site, _build_xml)


def render_site_json(site: Site) -> Steps[SiteFragments]:
    """Return the fragments of `site` in ARC's JSON: each value is a string, and a repeated element is an array."""
    return compute_once(site, _build_json)


def _build_xml(site: Site) -> Steps[SiteFragments]:
    return _SiteRenderer(site).render_fragments()


@lru_cache(4096)
def _get_own_tag(layout: EntityLayout) -> str:
    """Return the most specific class of `layout` that the XSD has an element for, or an empty string."""
    return next((name for name in layout.classes if name in LAYOUT), "")


@lru_cache(4096)
def _find_nested_tag(parent_tag: str, layout: EntityLayout) -> str | None:
    """Return the tag of an entity with `layout` inside the element `parent_tag`, or None if the XSD has none."""
    nested_tags = [child.name for child in LAYOUT[parent_tag] if child.is_entity]
    # The parent decides the subclass of these two: a ComputingService contains only ComputingEndpoint elements.
    for base_class in ("Endpoint", "Activity"):
        if base_class in layout.classes:
            return next((tag for tag in nested_tags if tag.endswith(base_class)), None)
    return next((name for name in layout.classes if name in nested_tags), None)


class _SiteRenderer:
    def __init__(self, site: Site) -> None:
        self._entities = Entities(site)
        self._schema = site.schema
        self._children: dict[Entry, list[tuple[Entry, EntityLayout]]] = defaultdict(list)
        # LDAP stores an association at one end, and XML at both. By target, then by element name: the referring IDs.
        self._back_references: dict[Entry, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._bytes_in_step = 0

    def render_fragments(self) -> Steps[SiteFragments]:
        roots = []
        for batch in batch_by_size(self._entities.site.entries):
            for entry in batch:
                layout = self._entities.get_layout(entry)
                tag = _get_own_tag(layout)
                if tag in _ROOT_TAGS:
                    roots.append((entry, layout, tag))
                elif layout.parent_classes:
                    self._link_entity(entry, layout)
            yield
        fragments = SiteFragments(services=[], domains=[])
        for entry, layout, tag in roots:
            element = yield from self._format_element(entry, layout, tag)
            target = fragments.domains if tag in DOMAIN_ELEMENTS else fragments.services
            target.append(Fragment(tag, element.encode()))
        return fragments

    def _link_entity(self, entry: Entry, layout: EntityLayout) -> None:
        """Record `entry` as a child of its parent entities, and as a back reference of its association targets."""
        for parent in self._entities.find_parents(entry):
            self._children[parent].append((entry, layout))
        if not layout.association_keys:
            return
        entity_id = self._entities.get_id(entry)
        for target_class, index in layout.association_keys:
            if entity_id and target_class not in layout.classes:
                for targets in self._entities.resolve_key(target_class, entry.get_attribute_at(index)):
                    self._back_references[targets[0]][f"{layout.class_name}ID"].append(entity_id)

    def _format_element(self, entry: Entry, layout: EntityLayout, tag: str) -> Steps[str]:
        """Return the XML of `entry` as the element `tag`, with its nested entities."""
        nested_elements: dict[str, list[str]] = {}
        for child, child_layout in self._children.get(entry, ()):
            child_tag = _find_nested_tag(tag, child_layout)
            if child_tag:
                element = yield from self._format_element(child, child_layout, child_tag)
                nested_elements.setdefault(child_tag, []).append(element)
        self._bytes_in_step += len(entry.encoded)
        if self._bytes_in_step >= BYTES_PER_STEP:
            self._bytes_in_step = 0
            yield
        template = get_template(self._schema, layout, tag)
        return template.format_entry(entry, nested_elements, self._back_references.get(entry, {}))


def _build_json(site: Site) -> Steps[SiteFragments]:
    xml_fragments = yield from render_site_xml(site)
    services = yield from _convert_fragments(xml_fragments.services)
    domains = yield from _convert_fragments(xml_fragments.domains)
    return SiteFragments(services, domains)


def _convert_fragments(xml_fragments: list[Fragment]) -> Steps[list[Fragment]]:
    json_fragments = []
    for fragment in xml_fragments:
        members = yield from _parse_as_object(fragment.content)
        json_fragments.append(Fragment(fragment.tag, msgspec.json.encode(members)))
        yield
    return json_fragments


def _parse_as_object(xml: bytes) -> Steps[Any]:
    members_by_element: dict[object, dict[str, Any]] = defaultdict(dict)
    value: Any = None
    for element_count, (_, element) in enumerate(etree.iterparse(BytesIO(xml), huge_tree=True), 1):
        value = members_by_element.pop(element, None) or element.text or ""
        if element.attrib:
            value["_attributes"] = dict(element.items())
        siblings = members_by_element[element.getparent()]
        tag = str(element.tag)
        if tag not in siblings:
            siblings[tag] = value
        elif isinstance(siblings[tag], list):
            siblings[tag].append(value)
        else:
            siblings[tag] = [siblings[tag], value]
        if element_count % _ELEMENTS_PER_STEP == 0:
            yield
    return value  # of the root element, which ends last
