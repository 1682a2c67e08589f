"""GLUE 2 entities as tables: one for each class, and one for each multi-valued field.

Like an LDAP search by class, a table also has the entities of its subclasses. The columns of a subclass begin with
those of its superclass.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, lru_cache, partial
from itertools import zip_longest
from operator import getitem
from typing import NamedTuple

from infosys.directory.entry import Entry, EntryLayout, decode_text_values
from infosys.glue.conversion import batch_by_size, cache_conversion
from infosys.glue.entities import (
    PREFIX,
    Entities,
    get_field_name,
    get_key_target,
    get_parent_classes,
    get_superclass_chain,
)
from infosys.glue.site import Site
from infosys.glue.sql.database import INTEGER, REAL, TEXT, Cell, RowsByTable, TableDefinitions
from infosys.glue.xml.layout import LAYOUT
from infosys.glue.xml.values import parse_real
from infosys.ldap import matching_rules
from infosys.ldap.schema import AttributeType, Schema
from infosys.steps import Steps

# The LDAP schema declares the fields with these XSD types as text.
_REAL_VALUE_TYPES = ("real", "latitude", "longitude")
_CLASSES_WITHOUT_TABLE = ("Group", "Entity")
# Every row begins with the site and the ID.
_ID_POSITION = 1


class _Column(NamedTuple):
    name: str
    sql_type: str
    attribute_names: tuple[str, ...] = ()
    value_table: str = ""  # the table that has the values, if the field is multi-valued
    target_class: str = ""  # the class that the column refers to, if it is a key
    is_parent_key: bool = False  # whether it refers to the entity that contains this one


@lru_cache(1024)
def _get_columns(schema: Schema, class_name: str) -> tuple[_Column, ...]:
    """Return the columns of `class_name`. A key that only narrows a key of its superclass shares that column."""
    classes = get_superclass_chain(schema, class_name)
    superclasses = classes[1:]
    columns = list(_get_columns(schema, superclasses[0])) if superclasses else []
    for parent_class in sorted(get_parent_classes(classes) - get_parent_classes(superclasses)):
        columns.append(_Column(f"{parent_class}ID", TEXT, target_class=parent_class, is_parent_key=True))
    definition = schema.find_class((PREFIX + class_name).encode())
    assert definition
    for attribute_name in definition.must + definition.may:
        new_column = _define_column(schema[attribute_name], classes)
        target_classes = get_superclass_chain(schema, new_column.target_class)
        for index, column in enumerate(columns):
            if column.target_class in target_classes:
                columns[index] = column._replace(attribute_names=column.attribute_names + new_column.attribute_names)
                break
        else:
            columns.append(new_column)
    return tuple(sorted(columns, key=lambda column: column.name != "ID"))


def _define_column(attribute_type: AttributeType, classes: tuple[str, ...]) -> _Column:
    field = get_field_name(attribute_type.name, classes) or attribute_type.name
    target_class = get_key_target(field) or ""
    if attribute_type.syntax == matching_rules.INTEGER or field == "Validity":
        sql_type = INTEGER
    elif any(child.name == field and child.value_type in _REAL_VALUE_TYPES for child in LAYOUT.get(classes[0], ())):
        sql_type = REAL
    else:
        sql_type = TEXT
    return _Column(
        name=f"{target_class}ID" if target_class else field,
        sql_type=sql_type,
        attribute_names=(attribute_type.name,),
        value_table="" if attribute_type.is_single_valued else f"{classes[0]}_{target_class or field}",
        target_class=target_class,
    )


@lru_cache(8)
def get_table_definitions(schema: Schema) -> TableDefinitions:
    """Return the tables for the GLUE 2 classes of `schema`, sorted by name."""
    definitions: TableDefinitions = {}
    for object_class in schema.classes:
        name = object_class.name.removeprefix(PREFIX)
        if name in _CLASSES_WITHOUT_TABLE or name not in get_superclass_chain(schema, name):
            continue
        definitions[name] = {"Site": TEXT}
        for column in _get_columns(schema, name):
            if column.value_table:
                definitions[column.value_table] = {"Site": TEXT, "ID": TEXT, column.name: column.sql_type}
            else:
                definitions[name][column.name] = column.sql_type
    return dict(sorted(definitions.items()))


class _RowBuilder:
    """Builds the rows in `table_names` for the entries that have one class and one attribute layout."""

    def __init__(self, schema: Schema, class_name: str, layout: EntryLayout, table_names: frozenset[str]) -> None:
        definitions = get_table_definitions(schema)
        positions = {name: position for position, name in enumerate(definitions[class_name])}
        classes = get_superclass_chain(schema, class_name)
        self._table_widths = {name: len(definitions[name]) for name in classes if name in table_names}
        self._row_width = max(self._table_widths.values(), default=_ID_POSITION + 1)
        # Parallel lists, with one item for each single-valued attribute.
        self._attribute_indexes: list[int] = []
        self._converters: list[Mapping[bytes, list[Cell]]] = []
        self._positions: list[int] = []
        self._multi_valued: list[tuple[str, int, Mapping[bytes, list[Cell]]]] = []  # table, index and converter
        self._parent_classes: dict[int, str] = {}  # by position in the row
        for column in _get_columns(schema, class_name):
            is_in_row = positions.get(column.name, self._row_width) < self._row_width
            if column.is_parent_key and is_in_row:
                self._parent_classes[positions[column.name]] = column.target_class
            for name in column.attribute_names:
                index = layout.index_by_name.get(name)
                if index is None:
                    continue
                converter = _get_converter(name, column.sql_type)
                if column.value_table in table_names:
                    self._multi_valued.append((column.value_table, index, converter))
                elif is_in_row:
                    self._attribute_indexes.append(index)
                    self._converters.append(converter)
                    self._positions.append(positions[column.name])

    def build_rows(self, entities: Entities, entry: Entry) -> Iterator[tuple[str, tuple[Cell, ...]]]:
        """Yield each table name and row of `entry`, which is one of `entities`."""
        site_name = entities.site.name
        row: list[Cell] = [None] * self._row_width
        row[0] = site_name
        values = map(getitem, self._converters, entry.get_attributes_at(self._attribute_indexes), strict=True)
        for position, cells in zip(self._positions, values, strict=True):
            row[position] = cells[0]
        for table, index, converter in self._multi_valued:
            for cell in converter[entry.get_attribute_at(index)]:
                yield table, (site_name, row[_ID_POSITION], cell)
        for parent_ids in self._find_parent_ids(entities, entry, row):
            for position, parent_id in zip(self._parent_classes, parent_ids, strict=True):
                row[position] = parent_id
            for table, width in self._table_widths.items():
                yield table, tuple(row[:width])

    def _find_parent_ids(self, entities: Entities, entry: Entry, row: list[Cell]) -> list[tuple[Cell, ...]]:
        """Return the values of the parent key columns, once for each row. An entity has one row for each parent."""
        if not self._parent_classes:
            return [()]
        parents = entities.find_parents(entry)
        ids_by_column = []
        for position, parent_class in self._parent_classes.items():
            ids: list[Cell] = [
                entities.get_id(parent) for parent in parents if parent_class in entities.get_layout(parent).classes
            ]
            # A key that refers to no entity of this site keeps its published value.
            ids_by_column.append(ids or [row[position]])
        return list(zip_longest(*ids_by_column))


_get_row_builder = lru_cache(4096)(_RowBuilder)


def build_site_rows(site: Site, table_names: Collection[str]) -> Steps[RowsByTable]:
    """Return the rows of `site` in each of the GLUE 2 tables `table_names`."""
    entities = Entities(site)
    requested_tables = frozenset(table_names)
    # The rows are deduplicated, because IDs recur, and a table lacks the columns that distinguish its subclass's rows.
    rows: dict[str, dict[tuple[Cell, ...], None]] = defaultdict(dict)
    yield from site.build_class_index()
    for batch in batch_by_size(_find_entries(site, requested_tables)):
        for entry in batch:
            class_name = entities.get_layout(entry).class_name
            if class_name in _CLASSES_WITHOUT_TABLE:
                continue
            builder = _get_row_builder(site.schema, class_name, entry.layout, requested_tables)
            for table, row in builder.build_rows(entities, entry):
                rows[table][row] = None
        yield
    return {table: list(rows[table]) for table in requested_tables}


def _find_entries(site: Site, table_names: frozenset[str]) -> dict[Entry, None]:
    """Return the entries that can have rows in `table_names`. Each table gets its entries in the order of `site`."""
    class_names = {table.partition("_")[0] for table in table_names}
    entries: dict[Entry, None] = {}
    for class_name in sorted(class_names, key=lambda name: (len(get_superclass_chain(site.schema, name)), name)):
        entries |= dict.fromkeys(site.find_by_class(PREFIX + class_name))
    return entries


@cache
def _get_converter(attribute_name: str, sql_type: str) -> Mapping[bytes, list[Cell]]:
    """Return a cache for `attribute_name` alone, so that unique IDs do not evict the values that recur."""
    return cache_conversion(partial(_convert_attribute, _PARSERS[sql_type]))


def _convert_attribute(parse_value: Callable[[str], Cell], attribute: bytes) -> list[Cell]:
    return list(map(parse_value, decode_text_values(attribute)))


def _parse_integer(text: str) -> Cell:
    number = matching_rules.parse_integer(text.encode())
    if number is not None and abs(number) < 2**63:
        return number
    return parse_real(text)


_PARSERS: dict[str, Callable[[str], Cell]] = {TEXT: str, INTEGER: _parse_integer, REAL: parse_real}
