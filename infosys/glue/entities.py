"""GLUE 2 entries as entities: their fields, and the parent entity that each is part of.

Class names in this module lack the prefix `GLUE2`. A field is an attribute name without the name of its class.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

from infosys.directory.entry import Entry, EntryLayout, decode_text_values
from infosys.glue.site import Site
from infosys.ldap import dn
from infosys.ldap.schema import Schema
from infosys.steps import Steps, Task

PREFIX = "GLUE2"
# One policy may serve all the shares of a VO. It is repeated under each of them, so their number is limited.
MAX_PARENTS = 100
_SHORT_STEPS_PER_BATCH = 50
_BATCH_SECONDS = 0.002

_CHILD_CLASSES = {
    "AdminDomain": {"Service"},
    "Domain": {"Location", "Contact"},
    "Service": {"Location", "Contact", "Endpoint", "Share", "Manager"},
    "Endpoint": {"AccessPolicy", "Activity"},
    "Share": {"MappingPolicy"},
    "Manager": {"Resource"},
    "ComputingService": {"ToStorageService"},
    "ComputingShare": {"ComputingShareAccelerator"},
    "ComputingManager": {"Benchmark", "ApplicationEnvironment", "ComputingManagerAccelerator"},
    "ExecutionEnvironment": {"Benchmark", "AcceleratorEnvironment"},
    "ApplicationEnvironment": {"ApplicationHandle"},
    "StorageService": {"StorageServiceCapacity", "StorageAccessProtocol", "ToComputingService"},
    "StorageShare": {"StorageShareCapacity"},
    "Entity": {"Extension"},
}


@lru_cache(1024)
def get_superclass_chain(schema: Schema, class_name: str) -> tuple[str, ...]:
    """Return `class_name` and its superclasses in `schema`, the most specific first."""
    object_class = schema.find_class((PREFIX + class_name).encode())
    if not object_class:
        return ()
    return _select_glue2_classes(schema, tuple(superclass.name for superclass in object_class.get_superclass_chain()))


def _select_glue2_classes(schema: Schema, full_names: tuple[str, ...]) -> tuple[str, ...]:
    classes = filter(None, (schema.find_class(name.encode()) for name in full_names))
    names = (object_class.name for object_class in classes if not object_class.is_auto_registered)
    return tuple(name.removeprefix(PREFIX) for name in names if name.startswith(PREFIX))


def get_parent_classes(classes: tuple[str, ...]) -> frozenset[str]:
    """Return the classes that an entity with `classes` can be part of."""
    return frozenset(parent for parent, children in _CHILD_CLASSES.items() if not children.isdisjoint(classes))


def get_field_name(attribute: str, classes: tuple[str, ...]) -> str | None:
    """Return `attribute` without its class prefix, or None if it belongs to none of `classes`."""
    prefixes = [PREFIX + name for name in (*classes, "Entity") if attribute.startswith(PREFIX + name)]
    if not prefixes:
        return None
    return attribute.removeprefix(max(prefixes, key=len)).replace("LocalId", "LocalID")


def get_key_target(field: str) -> str | None:
    """Return the class that `field` refers to, or None if it is not a foreign key."""
    return field.removesuffix("ForeignKey") if field.endswith("ForeignKey") else None


class EntityLayout:
    """Where the fields and foreign keys are, in all entries with the same classes and attribute types."""

    def __init__(self, schema: Schema, classes: tuple[str, ...], entry_layout: EntryLayout) -> None:
        self.classes = _select_glue2_classes(schema, classes)
        self.class_name = self.classes[0] if self.classes else ""
        self.parent_classes = get_parent_classes(self.classes)
        self.field_indexes: dict[str, int] = {}
        # Each foreign key is its target class and its attribute index.
        self.parent_keys: list[tuple[str, int]] = []
        self.association_keys: list[tuple[str, int]] = []
        self.id_attribute = ""
        for index, attribute_type in enumerate(entry_layout.attribute_types):
            field = get_field_name(attribute_type.name, self.classes)
            if not field:
                continue
            target_class = get_key_target(field)
            if not target_class:
                self.field_indexes[field] = index
            elif self.parent_classes.isdisjoint(get_superclass_chain(schema, target_class)):
                self.association_keys.append((target_class, index))
            else:
                self.parent_keys.append((target_class, index))
            if field == "ID":
                self.id_attribute = attribute_type.name


_get_shared_layout = lru_cache(4096)(EntityLayout)


class Entities:
    """The GLUE 2 entities of one site."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._layouts: dict[Entry, EntityLayout] = {}
        self._ids: dict[Entry, str | None] = {}
        self._parents: dict[Hashable, list[Entry]] = {}
        self._resolved_keys: dict[bytes, list[list[Entry]]] = {}

    def get_layout(self, entry: Entry) -> EntityLayout:
        """Return the entity layout of `entry`."""
        layout = self._layouts.get(entry)
        if layout is None:
            layout = _get_shared_layout(self.site.schema, self.site.get_classes(entry), entry.layout)
            self._layouts[entry] = layout
        return layout

    def get_id(self, entry: Entry) -> str | None:
        """Return the GLUE 2 ID of `entry`, if it has one."""
        if entry not in self._ids:
            self._ids[entry] = entry.get_first_value(self.get_layout(entry).id_attribute)
        return self._ids[entry]

    def resolve_key(self, target_class: str, encoded_key: bytes) -> list[list[Entry]]:
        """For each value of the attribute `encoded_key`, return the entities of `target_class` with that ID.

        Values that match no entity are omitted.
        """
        if encoded_key not in self._resolved_keys:
            targets = (self._find_by_id(target_class, value) for value in decode_text_values(encoded_key))
            self._resolved_keys[encoded_key] = list(filter(None, targets))
        return self._resolved_keys[encoded_key]

    def _find_by_id(self, target_class: str, entity_id: str) -> list[Entry]:
        return [
            entry
            for id_attribute in _get_id_attributes(self.site.schema, target_class)
            for entry in self.site.find_by_value(id_attribute, entity_id)[:MAX_PARENTS]
            if target_class in self.get_layout(entry).classes
        ]

    def find_parents(self, entry: Entry) -> list[Entry]:
        """Return the entities that `entry` is part of: those that its keys name, or else an ancestor in its DN.

        Real sites publish keys that match nothing, and IDs that recur. The DN decides in both cases.
        """
        layout = self.get_layout(entry)
        if not layout.parent_classes:
            return []
        # Siblings usually have the same keys, and then share the result.
        encoded_keys = [entry.get_attribute_at(index) for _, index in layout.parent_keys]
        cache_key = (layout, dn.get_parent_dn(entry.normalized_dn), *encoded_keys)
        parents = self._parents.get(cache_key)
        if parents is None:
            parents = self._parents[cache_key] = self._resolve_parents(entry, layout)
        return parents

    def _resolve_parents(self, entry: Entry, layout: EntityLayout) -> list[Entry]:
        ancestor = self.site.find_ancestor(entry)
        while ancestor and layout.parent_classes.isdisjoint(self.get_layout(ancestor).classes):
            ancestor = self.site.find_ancestor(ancestor)
        parents: dict[Entry, None] = {}
        for target_class, index in layout.parent_keys:
            encoded_key = entry.get_attribute_at(index)
            # The key nearly always names the ancestor, which needs no index.
            if (
                ancestor
                and target_class in self.get_layout(ancestor).classes
                and decode_text_values(encoded_key) == [self.get_id(ancestor)]
            ):
                parents[ancestor] = None
                continue
            for targets in self.resolve_key(target_class, encoded_key):
                parents[ancestor if ancestor and ancestor in targets else targets[0]] = None
        if parents:
            return list(parents)[:MAX_PARENTS]
        return [ancestor] if ancestor else []

    def group_by_parent(self, full_class_name: str) -> Steps[dict[Entry | None, list[Entry]]]:
        """Group the entities of `full_class_name` by parent entity, one a step. Those with no parent are under None."""
        children: dict[Entry | None, list[Entry]] = defaultdict(list)
        for entry in self.site.find_by_class(full_class_name):
            parents: Sequence[Entry | None] = self.find_parents(entry)
            for parent in parents or [None]:
                children[parent].append(entry)
            yield
        return children


@lru_cache(1024)
def _get_id_attributes(schema: Schema, target_class: str) -> tuple[str, ...]:
    """Return the attributes that can hold the ID of an entity of `target_class` or of a subclass."""
    id_attributes = set()
    for object_class in schema.classes:
        if target_class in get_superclass_chain(schema, object_class.name.removeprefix(PREFIX)):
            for superclass in object_class.get_superclass_chain():
                if f"{superclass.name}ID" in superclass.must:
                    id_attributes.add(f"{superclass.name}ID")
    return tuple(sorted(id_attributes))


def batch_steps[T](short_steps: Steps[T]) -> Steps[T]:
    """Run `short_steps`, most of whose steps take microseconds, and yield about once a millisecond."""
    try:
        while True:
            deadline = time.perf_counter() + _BATCH_SECONDS
            for _ in range(_SHORT_STEPS_PER_BATCH):
                next(short_steps)
                if time.perf_counter() > deadline:
                    break
            yield
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


def _create_task_table(site: Site) -> dict[object, Task[Any]]:
    return {}


def compute_once[T](site: Site, build: Callable[[Site], Steps[T]]) -> Steps[T]:
    """Return the result of `build(site)`, which is cached. Concurrent callers advance the same computation."""
    tasks = site.get_derived(_create_task_table)
    if build not in tasks:
        tasks[build] = Task(build(site))
    task: Task[T] = tasks[build]
    while not task.advance():
        yield
    return task.result
