"""Auto-registers the attribute and class names that one run of a source uses, within that source's own limit."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence

from infosys.directory.entry import decode_values
from infosys.directory.layer import Layer
from infosys.ldap import dn
from infosys.ldap.schema import AttributeType, Definition, ObjectClass, Schema

# All the schemas of a top BDII together have about 700 types.
MAX_NAMES_PER_SOURCE = 1000
# A source that may publish a whole suffix, such as the upstream of a replica, carries the names of many sites.
MAX_NAMES_PER_SUFFIX_SOURCE = 20_000

_TYPE_IN_NORMALIZED_DN = re.compile(rb"([^,+=]+)=")


class UndefinedNameError(Exception):
    """A name is not defined in a schema file, so only the NameRegistrar of a source can resolve it."""


class DefinedNames:
    """Resolves only the names that schema files define. Its results are the same for every source."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def resolve_attribute(self, name: bytes) -> AttributeType | None:
        """Return the attribute type `name`, or None if that name is invalid or over the limit."""
        return self._resolve_name(name, self.schema.find_attribute(name), self.schema.register_attribute)

    def resolve_class(self, name: bytes) -> ObjectClass | None:
        """Return the object class `name`, or None if that name is invalid or over the limit."""
        return self._resolve_name(name, self.schema.find_class(name), self.schema.register_class)

    def _resolve_name[D: Definition](
        self, name: bytes, existing: D | None, register: Callable[[bytes, Hashable], D | None]
    ) -> D | None:
        if existing is None or existing.is_auto_registered:
            raise UndefinedNameError(name)
        return existing


class NameRegistrar(DefinedNames):
    """Also auto-registers undefined names for `layer`, whose source may publish under the normalized `subtrees`.

    A run may use `max_names` such names. The layer may own twice as many, because the entries of the previous run are
    served until this run is published.
    """

    def __init__(self, schema: Schema, layer: Layer | None, subtrees: Sequence[bytes]) -> None:
        super().__init__(schema)
        self._layer = layer
        self._used_definitions: set[Definition] = set()
        publishes_suffix = any(subtree.count(b",") <= 1 for subtree in subtrees)
        self.max_names = MAX_NAMES_PER_SUFFIX_SOURCE if publishes_suffix else MAX_NAMES_PER_SOURCE
        if layer and len(schema.get_registered_definitions(layer)) > self.max_names:
            schema.release_names(layer, retained=filter(None, _find_used_definitions(schema, layer)))

    def _resolve_name[D: Definition](
        self, name: bytes, existing: D | None, register: Callable[[bytes, Hashable], D | None]
    ) -> D | None:
        if existing and (not existing.is_auto_registered or existing in self._used_definitions):
            return existing
        if len(self._used_definitions) >= self.max_names:
            return None
        owned = self.schema.get_registered_definitions(self._layer)
        if len(owned) >= 2 * self.max_names and existing not in owned:
            return None
        definition = register(name, self._layer)
        if definition:
            self._used_definitions.add(definition)
        return definition


def _find_used_definitions(schema: Schema, layer: Layer) -> Iterator[Definition | None]:
    """Yield the types and classes that the entries, DNs and modifications of `layer` refer to."""
    class_type = schema["objectClass"]
    entries = layer.entries.values()
    for layout in {entry.layout for entry in entries}:
        yield from layout.attribute_types
    for class_attribute in filter(None, {entry.get_attribute(class_type) for entry in entries}):
        yield from map(schema.find_class, decode_values(class_attribute))
    for parent_dn in set(map(dn.get_parent_dn, layer.entries)):
        yield from map(schema.find_attribute, _TYPE_IN_NORMALIZED_DN.findall(parent_dn))
    for modifications in layer.modifications.values():
        for modification in modifications:
            yield modification.attribute_type
            if modification.attribute_type is class_type:
                yield from map(schema.find_class, modification.values)
