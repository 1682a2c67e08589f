"""Reads A-REX's REST `info` document, which is GLUE 2 in XML, into the entries that A-REX's own LDAP server has.

The XML layout says which children of an entity are fields, associations and nested entities. The LDAP schema then
gives the attribute of each field, and the foreign keys that stand for the nesting.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

from lxml import etree

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.glue.xml.layout import LAYOUT, NAMESPACE, SERVICE_ELEMENTS
from infosys.ldap import dn, messages
from infosys.ldap.schema import ObjectClass, Schema
from infosys.sources.spec import SourceError, SourceErrorCode

_PREFIX = "GLUE2"
_TAG_PREFIX = f"{{{NAMESPACE}}}"
_DOMAIN_TAG = f"{_TAG_PREFIX}AdminDomain"
_SERVICE_TAGS = [_TAG_PREFIX + name for name in SERVICE_ELEMENTS]
# About 2 ms of parsing.
_CHUNK_BYTES = 128 << 10
# The wrappers for which A-REX's LDAP tree has a GLUE2Group entry of the same name.
_GROUP_WRAPPERS = ("ExecutionEnvironments", "ApplicationEnvironments")
_ENCODED_GROUP_CLASS = messages.encode_attribute(b"objectClass", [b"GLUE2Group"])

type _Element = etree._Element


class _EntityMapping(NamedTuple):
    """How the children of one type of entity element are read. Keys are qualified XML tags."""

    class_names: tuple[str, ...]  # lowercase, without the prefix, the most specific first
    encoded_classes: bytes
    naming_attribute: bytes
    attribute_by_tag: dict[str, bytes]
    text_tags: frozenset[str]  # XML Schema preserves surrounding spaces only in these fields
    entity_by_tag: dict[str, str]
    wrapper_by_tag: dict[str, str]
    foreign_keys: dict[str, bytes]  # the attribute, by the lowercase name of the class that it refers to


class _Parent(NamedTuple):
    dn: bytes
    entity_id: bytes
    class_names: tuple[str, ...]


def parse_arc_info(document: bytes, domain_dn: bytes, parser: EntryParser) -> Iterator[Entry | None]:
    """Yield the entries for the services in `document`, below `domain_dn`, as validated by `parser`.

    None is yielded between steps of work. Raises SourceError for a document that is not GLUE 2 or has no service.
    """
    xml_parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True)
    try:
        for offset in range(0, len(document), _CHUNK_BYTES):
            xml_parser.feed(document[offset : offset + _CHUNK_BYTES])
            yield None
        root = xml_parser.close()
    except etree.XMLSyntaxError as error:
        raise _build_document_error(f"it is not well-formed XML: {error.msg}") from None
    if root.getroottree().docinfo.doctype:
        raise _build_document_error("it has a DTD")
    services = list(root.iter(_SERVICE_TAGS))
    if not services:
        # A-REX that has just started has no service yet, which must not delete the previous entries.
        raise _build_document_error(f"it has no service element in the namespace {NAMESPACE}")
    yield _build_group_entry(b"services", domain_dn, parser)
    for service in services:
        domain = next(service.iterancestors(_DOMAIN_TAG), None)
        domain_id = b"" if domain is None else domain.findtext(f"{_TAG_PREFIX}ID", "").strip().encode()
        parent = _Parent(b"GLUE2GroupID=services," + domain_dn, domain_id, ("admindomain",))
        yield from _parse_entity(service, etree.QName(service).localname, parent, parser)


def _build_document_error(detail: str) -> SourceError:
    return SourceError("the document is not ARC's GLUE 2 information", detail, code=SourceErrorCode.INVALID_DOCUMENT)


def _build_group_entry(group_id: bytes, parent_dn: bytes, parser: EntryParser) -> Entry | None:
    attributes = [_ENCODED_GROUP_CLASS, messages.encode_attribute(b"GLUE2GroupID", [group_id])]
    return parser.parse_ldap_entry(b"GLUE2GroupID=%b,%b" % (group_id, parent_dn), attributes)


def _parse_entity(element: _Element, name: str, parent: _Parent, parser: EntryParser) -> Iterator[Entry | None]:
    mapping = _build_mapping(parser.schema, name)
    values = defaultdict[bytes, list[bytes]](list)
    nested_elements: list[tuple[str, _Element]] = []
    _collect_children(element, "", mapping, values, nested_elements)
    if mapping.naming_attribute not in values:
        message = f"the {name} element has no ID, and is skipped"
        line = element.sourceline or 0
        parser.diagnostics.add(Diagnostic(message, line, parent.dn.decode(), code=DiagnosticCode.INVALID_DN))
        yield None
        return
    for xml_name, attribute in ("CreationTime", b"GLUE2EntityCreationTime"), ("Validity", b"GLUE2EntityValidity"):
        text = element.get(xml_name)
        if text:
            values[attribute].append(text.encode())
    for class_name in parent.class_names:
        if class_name in mapping.foreign_keys and parent.entity_id:
            values[mapping.foreign_keys[class_name]].append(parent.entity_id)
    entity_id = values[mapping.naming_attribute][0]
    entity_dn = b"%b=%b,%b" % (mapping.naming_attribute, dn.escape_value(entity_id), parent.dn)
    attributes = starmap(messages.encode_attribute, values.items())
    yield parser.parse_ldap_entry(entity_dn, [mapping.encoded_classes, *attributes])

    entity = _Parent(entity_dn, entity_id, mapping.class_names)
    parents_by_wrapper = {}
    for wrapper, child in nested_elements:
        if wrapper in _GROUP_WRAPPERS and wrapper not in parents_by_wrapper:
            yield _build_group_entry(wrapper.encode(), entity_dn, parser)
            parents_by_wrapper[wrapper] = entity._replace(dn=b"GLUE2GroupID=%b,%b" % (wrapper.encode(), entity_dn))
        child_name = mapping.entity_by_tag[str(child.tag)]
        yield from _parse_entity(child, child_name, parents_by_wrapper.get(wrapper, entity), parser)


def _collect_children(
    element: _Element,
    wrapper: str,
    mapping: _EntityMapping,
    values: defaultdict[bytes, list[bytes]],
    nested_elements: list[tuple[str, _Element]],
) -> None:
    """Add the fields in `element` to `values`, and its entities, each with its `wrapper`, to `nested_elements`."""
    attribute_by_tag = mapping.attribute_by_tag
    for child in element:
        tag = str(child.tag)
        if tag in attribute_by_tag:
            text = child.text
            if text and not text.isspace():
                values[attribute_by_tag[tag]].append((text if tag in mapping.text_tags else text.strip()).encode())
        elif tag in mapping.entity_by_tag:
            nested_elements.append((wrapper, child))
        elif tag in mapping.wrapper_by_tag and not wrapper:
            _collect_children(child, mapping.wrapper_by_tag[tag], mapping, values, nested_elements)


@lru_cache(256)
def _build_mapping(schema: Schema, entity_name: str) -> _EntityMapping:
    object_class = schema.find_class((_PREFIX + entity_name).encode())
    assert object_class, f"the XML layout has the entity {entity_name}, but the schema does not"
    classes = [ancestor for ancestor in object_class.get_superclass_chain() if ancestor.name.startswith(_PREFIX)]
    attribute_by_field = _get_attributes_by_field(classes)
    foreign_keys = {
        field.removesuffix("foreignkey"): attribute
        for field, attribute in attribute_by_field.items()
        if field.endswith("foreignkey")
    }
    attribute_by_tag = {}
    entity_by_tag = {}
    wrapper_by_tag = {}
    for child in LAYOUT[entity_name]:
        if child.wrapper:
            wrapper_by_tag[_TAG_PREFIX + child.wrapper] = child.wrapper
        if child.is_entity:
            # Jobs stay on the resource, as in a pull over LDAP.
            if not child.name.endswith("Activity"):
                entity_by_tag[_TAG_PREFIX + child.tag] = child.name
            continue
        # XML has each association at both ends, and LDAP only at the end that has a foreign key for it.
        if child.is_association:
            attribute = foreign_keys.get(child.name.removesuffix("ID").lower())
        else:
            attribute = attribute_by_field.get(child.name.lower())
        if attribute:
            attribute_by_tag[_TAG_PREFIX + child.tag] = attribute_by_tag[_TAG_PREFIX + child.name] = attribute
    class_values = [ancestor.name.encode() for ancestor in reversed(classes) if ancestor.name != "GLUE2Entity"]
    return _EntityMapping(
        class_names=tuple(ancestor.name.removeprefix(_PREFIX).lower() for ancestor in classes),
        encoded_classes=messages.encode_attribute(b"objectClass", class_values),
        naming_attribute=attribute_by_field.get("id") or attribute_by_field["localid"],
        attribute_by_tag=attribute_by_tag,
        text_tags=frozenset(_TAG_PREFIX + child.tag for child in LAYOUT[entity_name] if child.value_type == "text"),
        entity_by_tag=entity_by_tag,
        wrapper_by_tag=wrapper_by_tag,
        foreign_keys=foreign_keys,
    )


def _get_attributes_by_field(classes: list[ObjectClass]) -> dict[str, bytes]:
    """Return each attribute of `classes` by its lowercase name without the class name. Earlier classes win."""
    attribute_by_field: dict[str, bytes] = {}
    for object_class in classes:
        for attribute in (*object_class.must, *object_class.may):
            attribute_by_field.setdefault(attribute.removeprefix(object_class.name).lower(), attribute.encode())
    return attribute_by_field
