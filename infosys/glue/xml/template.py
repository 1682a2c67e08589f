"""Format strings that turn an entry into an XML element. One is compiled for each entity layout and tag."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from operator import call
from typing import NamedTuple

from infosys.directory.entry import Entry, decode_text_values
from infosys.glue.conversion import cache_conversion
from infosys.glue.entities import EntityLayout, get_superclass_chain
from infosys.glue.xml.layout import ASSOCIATIONS, BASE_TYPES, LAYOUT, ChildElement
from infosys.glue.xml.values import VALUE_TYPES, escape_xml
from infosys.ldap.schema import Schema

# The fields that are XML attributes of an entity, with their value types.
_XML_ATTRIBUTES = {"CreationTime": "time", "Validity": "size"}


_Formatter = Callable[[bytes], str]  # from an encoded attribute to XML


class _Association(NamedTuple):
    child: ChildElement
    key_indexes: list[int]  # of the foreign key attributes in the entry
    format_key: _Formatter


class ElementTemplate:
    """Formats the entries that have one `layout` as the element `tag`."""

    def __init__(self, schema: Schema, layout: EntityLayout, tag: str) -> None:
        self._field_indexes = layout.field_indexes
        # Parallel lists, with one item for each positional argument of the format string.
        self._attribute_indexes: list[int] = []
        self._formatters: list[_Formatter] = []
        # The children that are nested entities, and their keyword arguments when there is no such entity.
        self._nested_children = {child.name: child for child in LAYOUT[tag] if child.is_entity}
        self._empty_arguments = dict.fromkeys(self._nested_children, "")
        self._associations: list[_Association] = []
        for child in LAYOUT[tag]:
            if child.is_association:
                classes = get_superclass_chain(schema, child.name.removesuffix("ID"))
                key_indexes = [index for target, index in layout.association_keys if target in classes]
                self._associations.append(_Association(child, key_indexes, _get_formatter(_format_field, child)))
        self._format_string = f"{self._compile_start_tag(schema, tag)}{self._compile_content(tag)}</{tag}>"

    def format_entry(
        self, entry: Entry, nested_elements: Mapping[str, list[str]], back_references: Mapping[str, list[str]]
    ) -> str:
        """Return the XML of `entry`.

        `nested_elements` has the XML of its nested entities, and `back_references` has the IDs of the entities that
        refer to it. Both are keyed by `ChildElement.name`.
        """
        arguments = self._empty_arguments.copy()
        for name, elements in nested_elements.items():
            child = self._nested_children[name]
            arguments[name] = _wrap_content(child.wrapper, "".join(elements) if child.is_repeated else elements[0])
        if self._associations:
            arguments[ASSOCIATIONS] = self._format_associations(entry, back_references)
        fields = map(call, self._formatters, entry.get_attributes_at(self._attribute_indexes), strict=True)
        return self._format_string.format(*fields, **arguments)

    def _format_associations(self, entry: Entry, back_references: Mapping[str, list[str]]) -> str:
        content = ""
        for child, key_indexes, format_key in self._associations:
            if len(key_indexes) == 1 and child.name not in back_references:
                content += format_key(entry.get_attribute_at(key_indexes[0]))
            elif key_indexes or child.is_required or child.name in back_references:
                ids = [value for key in entry.get_attributes_at(key_indexes) for value in decode_text_values(key)]
                ids += back_references.get(child.name, ())
                content += _format_values(child, list(dict.fromkeys(ids)))
        return _wrap_content(ASSOCIATIONS, content)

    def _compile_start_tag(self, schema: Schema, tag: str) -> str:
        attributes = [f' BaseType="{name}"' for name in get_superclass_chain(schema, tag) if name in BASE_TYPES]
        # In the XSD, only the elements with an ID inherit the attributes of Entity.
        if LAYOUT[tag][0].name == "ID":
            for name in _XML_ATTRIBUTES:
                if name in self._field_indexes:
                    attributes.append(self._add_argument(name, _get_formatter(_format_xml_attribute, name)))
        return f"<{tag}{''.join(attributes)}>"

    def _compile_content(self, tag: str) -> str:
        parts = []
        for position, child in enumerate(LAYOUT[tag]):
            if child.is_entity:
                parts.append(f"{{{child.name}}}")
            elif child.is_association:
                if child is self._associations[0].child:
                    parts.append(f"{{{ASSOCIATIONS}}}")
            elif child.name == "ID" and "ID" in self._field_indexes:  # IDs are unique, so a cache would not help
                parts.append(self._add_argument("ID", partial(_format_field, child)))
            elif child.name in self._field_indexes:
                parts.append(self._add_argument(child.name, _get_formatter(_format_field, child)))
            else:
                parts.append(_format_values(child, ()))
            if child.name == "OtherInfo":
                parts += [self._compile_note(later) for later in LAYOUT[tag][position:] if later.is_required]
        return "".join(parts)

    def _compile_note(self, child: ChildElement) -> str:
        """Compile the OtherInfo element that appears if the required `child` is replaced by a placeholder."""
        if child.name in self._field_indexes:
            return self._add_argument(child.name, _get_formatter(_format_note_if_invalid, child))
        if any(association.child is child and association.key_indexes for association in self._associations):
            return ""
        return _format_note(child, "")

    def _add_argument(self, field: str, formatter: _Formatter) -> str:
        """Register the next positional argument, and return its replacement field."""
        self._attribute_indexes.append(self._field_indexes[field])
        self._formatters.append(formatter)
        return "{}"


get_template = lru_cache(4096)(ElementTemplate)


@cache
def _get_formatter[T](format_attribute: Callable[[T, bytes], str], field: T) -> _Formatter:
    return cache_conversion(partial(format_attribute, field)).__getitem__


def _format_xml_attribute(name: str, attribute: bytes) -> str:
    value = VALUE_TYPES[_XML_ATTRIBUTES[name]].convert(decode_text_values(attribute)[0])
    return f' {name}="{value}"' if value else ""


def _format_field(child: ChildElement, attribute: bytes) -> str:
    return _format_values(child, decode_text_values(attribute))


def _format_values(child: ChildElement, published_values: Sequence[str]) -> str:
    """Format the valid `published_values`. A required `child` with no valid value gets its type's placeholder."""
    value_type = VALUE_TYPES[child.value_type]
    values = published_values
    if not all(map(value_type.is_verbatim, values)):
        values = [escape_xml(value) for value in map(value_type.convert, values) if value is not None]
    if not values:
        if not child.is_required:
            return ""
        values = [value_type.placeholder]
    content = f"</{child.tag}><{child.tag}>".join(values) if child.is_repeated else values[0]
    return f"<{child.tag}>{content}</{child.tag}>"


def _format_note_if_invalid(child: ChildElement, attribute: bytes) -> str:
    published_values = decode_text_values(attribute)
    convert = VALUE_TYPES[child.value_type].convert
    if any(convert(value) is not None for value in published_values):
        return ""
    return _format_note(child, published_values[0])


def _format_note(child: ChildElement, published_value: str) -> str:
    return f"<OtherInfo>Published{child.name}={escape_xml(published_value)}</OtherInfo>"


def _wrap_content(wrapper: str, content: str) -> str:
    return f"<{wrapper}>{content}</{wrapper}>" if wrapper and content else content
