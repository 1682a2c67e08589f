"""Attribute types and object classes.

A name is either *defined* in a schema file or *auto-registered*, because published data uses it. An auto-registered
name belongs to each source that uses it, and is removed when its last owner releases it.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from infosys.ldap import matching_rules
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.matching_rules import MatchingRule
from infosys.ldap.result import LdapError

# An attribute named after an LDIF keyword could forge an entry for a client that parses LDIF.
VALID_NAME = re.compile(rb"(?!(?i:dn|changetype|version|control)\Z)[A-Za-z][\w-]{0,127}")


class DistinctValues(NamedTuple):
    values: list[bytes]
    excess_value: bytes | None  # the second value of a single-valued type; it and any later ones are omitted


@dataclass(eq=False, slots=True)
class AttributeType:
    names: tuple[str, ...]
    oid: str
    definition: str  # as published in the subschema
    syntax: str
    rule: MatchingRule  # also detects duplicate values if `has_equality` is false
    has_equality: bool = True
    has_ordering: bool = False
    has_substrings: bool = False
    is_single_valued: bool = False
    is_operational: bool = False
    is_auto_registered: bool = False
    supertype: AttributeType | None = None
    subtypes: list[AttributeType] = field(default_factory=list, repr=False)
    name: str = field(init=False)
    canonical_name: bytes = field(init=False)
    lowercase_name: bytes = field(init=False)

    def __post_init__(self) -> None:
        self.name = self.names[0]
        self.canonical_name = self.name.encode()
        self.lowercase_name = self.canonical_name.lower()

    @classmethod
    def from_undefined_name(cls, name: bytes) -> AttributeType:
        """Return a case-insensitive text type for `name`, which no schema file defines."""
        oid = _generate_oid(name)
        syntax = matching_rules.DIRECTORY_STRING
        rules = "EQUALITY caseIgnoreMatch SUBSTR caseIgnoreSubstringsMatch"
        return cls(
            names=(name.decode(),),
            oid=oid,
            definition=f"( {oid} NAME '{name.decode()}' {rules} SYNTAX {syntax} )",
            syntax=syntax,
            rule=matching_rules.CASE_IGNORE_MATCH,
            has_substrings=True,
            is_auto_registered=True,
        )

    def get_type_and_subtypes(self) -> list[AttributeType]:
        """Return this type and all its direct and indirect subtypes."""
        return [self, *(member for subtype in self.subtypes for member in subtype.get_type_and_subtypes())]

    def select_distinct_values(self, values: Sequence[bytes]) -> DistinctValues:
        """Return the first of each group of valid `values` that are equal under the rule of this type."""
        values_by_normalized: dict[object, bytes] = {}
        for normalized, value in zip(self.rule.normalize_all(values), values, strict=True):
            values_by_normalized.setdefault(normalized, value)
        distinct_values = list(values_by_normalized.values())
        if self.is_single_valued and len(distinct_values) > 1:
            return DistinctValues(distinct_values[:1], distinct_values[1])
        return DistinctValues(distinct_values, None)


@dataclass(eq=False, slots=True)
class ObjectClass:
    names: tuple[str, ...]
    oid: str
    definition: str  # as published in the subschema
    superclasses: tuple[ObjectClass, ...] = ()
    must: tuple[str, ...] = ()
    may: tuple[str, ...] = ()
    is_structural: bool = False
    is_auto_registered: bool = False

    @property
    def name(self) -> str:
        return self.names[0]

    def get_superclass_chain(self) -> list[ObjectClass]:
        """Return this class and all its direct and indirect superclasses."""
        ancestors = (ancestor for superclass in self.superclasses for ancestor in superclass.get_superclass_chain())
        return [self, *dict.fromkeys(ancestors)]


type Definition = AttributeType | ObjectClass


def _get_lookup_keys(definition: Definition) -> list[bytes]:
    return [name.lower().encode() for name in (*definition.names, definition.oid)]


def _generate_oid(name: bytes) -> str:
    """Return an OID under the UUID arc (X.667) that is the same for `name` on every node."""
    return f"2.25.{int.from_bytes(hashlib.sha256(name.lower()).digest()[:16])}"


class Schema:
    def __init__(self) -> None:
        # Incremented by each change, so that caches of derived data can be invalidated.
        self.version = 0
        # Rejects a DN with an attribute type that is not in the schema.
        self.dn_normalizer = DnNormalizer(self.find_attribute)
        # Treats such a type as auto-registration would, but does not register it.
        self.lenient_dn_normalizer = DnNormalizer(self.find_or_assume_attribute)
        self._dn_value_normalizer = DnNormalizer(self._find_type_in_dn_value)
        self._attributes: dict[bytes, AttributeType] = {}
        self._classes: dict[bytes, ObjectClass] = {}
        self._definitions_by_owner: dict[Hashable, set[Definition]] = {}
        self._owner_counts = Counter[Definition]()
        self._dn_rules = {rule: rule._replace(normalize=self._normalize_dn_value) for rule in matching_rules.DN_RULES}

    def find_attribute(self, name: bytes) -> AttributeType | None:
        """Return the attribute type that has `name`, in any case, as a name or OID."""
        return self._attributes.get(name.lower())

    def find_or_assume_attribute(self, name: bytes) -> AttributeType | None:
        """Like `find_attribute`, but for a valid unknown `name` return a new type that is not added to the schema."""
        attribute_type = self.find_attribute(name)
        if not attribute_type and VALID_NAME.fullmatch(name):
            return AttributeType.from_undefined_name(name)
        return attribute_type

    def __getitem__(self, name: str) -> AttributeType:
        """Return the attribute type `name`, which must exist."""
        return self._attributes[name.lower().encode()]

    def find_class(self, name: bytes) -> ObjectClass | None:
        """Return the object class that has `name`, in any case, as a name or OID."""
        return self._classes.get(name.lower())

    def find_matching_rule(self, name: str) -> MatchingRule | None:
        """Return the matching rule with the name or OID `name`. A rule for DNs compares them under this schema."""
        rule = matching_rules.find_rule(name)
        return rule and self._dn_rules.get(rule, rule)

    @property
    def attributes(self) -> list[AttributeType]:
        return list(dict.fromkeys(self._attributes.values()))

    @property
    def classes(self) -> list[ObjectClass]:
        return list(dict.fromkeys(self._classes.values()))

    def add_attribute(self, attribute_type: AttributeType) -> None:
        """Add `attribute_type` under those of its names that are still free."""
        for key in _get_lookup_keys(attribute_type):
            self._attributes.setdefault(key, attribute_type)
        if attribute_type.supertype:
            attribute_type.supertype.subtypes.append(attribute_type)
        self.version += 1

    def add_class(self, object_class: ObjectClass) -> None:
        """Add `object_class` under those of its names that are still free."""
        for key in _get_lookup_keys(object_class):
            self._classes.setdefault(key, object_class)
        self.version += 1

    # The subschema entry

    def get_syntax_definitions(self) -> list[str]:
        """Return the values of `ldapSyntaxes`: each syntax of an attribute type or a matching rule."""
        syntaxes = {attribute_type.syntax for attribute_type in self._attributes.values()}
        syntaxes.update(rule.syntax for rule in matching_rules.MATCHING_RULES)
        syntaxes.add(matching_rules.SUBSTRING_ASSERTION)
        return [f"( {oid} DESC '{matching_rules.SYNTAX_NAMES.get(oid, oid)}' )" for oid in sorted(syntaxes)]

    def get_matching_rule_definitions(self) -> list[str]:
        """Return the values of `matchingRules`."""
        definitions = [
            f"( {rule.oid} NAME '{rule.name}' SYNTAX {rule.syntax} )" for rule in matching_rules.MATCHING_RULES
        ]
        for name, oid in matching_rules.SUBSTRING_RULE_OIDS.items():
            definitions.append(f"( {oid} NAME '{name}' SYNTAX {matching_rules.SUBSTRING_ASSERTION} )")
        return definitions

    # Auto-registration. The limits are in directory.name_registrar.

    def register_attribute(self, name: bytes, owner: Hashable = None) -> AttributeType | None:
        """Return the attribute type `name`, auto-registering it for `owner` unless it is defined.

        Return None if `name` is invalid. The names of the owner None are never released.
        """
        attribute_type = self.find_or_assume_attribute(name)
        if attribute_type and attribute_type.is_auto_registered:
            if attribute_type not in self._owner_counts:
                self.add_attribute(attribute_type)
            self._add_owner(attribute_type, owner)
        return attribute_type

    def register_class(self, name: bytes, owner: Hashable = None) -> ObjectClass | None:
        """Like `register_attribute`, for the auxiliary object class `name`."""
        object_class = self.find_class(name)
        if not object_class and VALID_NAME.fullmatch(name):
            oid = _generate_oid(b"class " + name)
            object_class = ObjectClass(
                names=(name.decode(),),
                oid=oid,
                definition=f"( {oid} NAME '{name.decode()}' SUP top AUXILIARY )",
                superclasses=(self._classes[b"top"],),
                is_auto_registered=True,
            )
            self.add_class(object_class)
        if object_class and object_class.is_auto_registered:
            self._add_owner(object_class, owner)
        return object_class

    def get_registered_definitions(self, owner: Hashable) -> Collection[Definition]:
        """Return the types and classes that are auto-registered for `owner`."""
        return self._definitions_by_owner.get(owner, ())

    def get_registered_names(self, owner: Hashable) -> list[str]:
        """Return the sorted names of the types and classes that are auto-registered for `owner`."""
        return sorted(definition.name for definition in self.get_registered_definitions(owner))

    def release_names(self, owner: Hashable, retained: Iterable[Definition] = ()) -> None:
        """Release the auto-registered names of `owner`, except `retained`. Remove those that have no other owner."""
        owned = self._definitions_by_owner.pop(owner, set())
        released = owned.difference(retained)
        if len(released) < len(owned):
            self._definitions_by_owner[owner] = owned - released
        for definition in released:
            self._owner_counts[definition] -= 1
            if not self._owner_counts[definition]:
                self._remove_definition(definition)

    def _add_owner(self, definition: Definition, owner: Hashable) -> None:
        owned = self._definitions_by_owner.setdefault(owner, set())
        if definition not in owned:
            owned.add(definition)
            self._owner_counts[definition] += 1

    def _remove_definition(self, definition: Definition) -> None:
        del self._owner_counts[definition]
        table = self._attributes if isinstance(definition, AttributeType) else self._classes
        for key in _get_lookup_keys(definition):
            if table.get(key) is definition:
                del table[key]
        self.dn_normalizer.clear_cache()
        self.version += 1

    def _find_type_in_dn_value(self, name: bytes) -> AttributeType | None:
        """Treat a DN-valued type inside a DN value as text, so that normalization does not recurse."""
        attribute_type = self.find_or_assume_attribute(name)
        if attribute_type and attribute_type.rule in self._dn_rules.values():
            return AttributeType.from_undefined_name(attribute_type.canonical_name)
        return attribute_type

    def _normalize_dn_value(self, value: bytes) -> bytes | None:
        try:
            return self._dn_value_normalizer.parse_uncached(value).normalized
        except LdapError:
            return None
