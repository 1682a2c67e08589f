"""The caches that make parsing fast: most lines, attributes and attribute orders of a grid are repeats."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import NamedTuple

from infosys.cache import BoundedCache
from infosys.directory.attribute_parser import AttributeParser, ParsedAttribute
from infosys.directory.entry import EntryLayout, decode_values, get_layout
from infosys.directory.name_registrar import DefinedNames
from infosys.directory.value_validation import SchemaViolation, find_schema_violations
from infosys.ldap import messages
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.schema import AttributeType, Schema

# Each of these holds the distinct items of a few dozen sites.
_ATTRIBUTE_CACHE_BYTES = 4 << 20
_MAX_CACHED_LINES = 16_000
_MAX_CACHED_LINE_BYTES = 512
_MERGE_CACHE_BYTES = 4 << 20
_PLAN_CACHE_BYTES = 8 << 20
_DIAGNOSTIC_BYTES = 400

# Selects some of the encoded attributes of a record.
type Selector = Callable[[Sequence[bytes]], Sequence[bytes]]


class RepeatedType(NamedTuple):
    """An attribute type that has several lines in a record."""

    layout_index: int
    attribute_type: AttributeType
    select_lines: Selector


class RecordPlan(NamedTuple):
    """How to build an entry from a record. It depends only on the sequence of the types of the record's lines."""

    layout: EntryLayout
    select_first_lines: Selector  # the first line of each type in the layout
    repeated_types: list[RepeatedType]
    class_index: int  # of objectClass in the layout
    repeats_single_valued_type: bool


class MergedAttribute(NamedTuple):
    encoded: bytes
    excess_value: bytes | None  # see DistinctValues


def _build_selector(indexes: list[int]) -> Selector:
    if len(indexes) == 1:
        return itemgetter(slice(indexes[0], indexes[0] + 1))
    return itemgetter(*indexes)


def _build_plan(line_types: tuple[AttributeType | None, ...]) -> RecordPlan | None:
    """Return None if a line is irregular or there is no objectClass."""
    indexes_by_type = defaultdict(list)
    for index, attribute_type in enumerate(line_types):
        if attribute_type is None:
            return None
        indexes_by_type[attribute_type].append(index)
    layout = get_layout(tuple(indexes_by_type))
    class_index = layout.index_by_canonical_name.get(b"objectClass")
    if class_index is None:
        return None
    repeated_types = [
        RepeatedType(layout.index_by_type[attribute_type], attribute_type, _build_selector(indexes))
        for attribute_type, indexes in indexes_by_type.items()
        if len(indexes) > 1
    ]
    select_first_lines = _build_selector([indexes[0] for indexes in indexes_by_type.values()])
    repeats_single_valued_type = any(repeated.attribute_type.is_single_valued for repeated in repeated_types)
    return RecordPlan(layout, select_first_lines, repeated_types, class_index, repeats_single_valued_type)


def _get_plan_size(line_types: tuple[AttributeType | None, ...], plan: RecordPlan | None) -> int:
    return 40 * len(line_types) + (plan.layout.size_bytes if plan else 0)


def _merge_attributes(key: tuple[AttributeType, Sequence[bytes]]) -> MergedAttribute:
    """Return one attribute with the distinct values of several encoded attributes of one type."""
    attribute_type, attributes = key
    all_values = [value for attribute in attributes for value in decode_values(attribute)]
    values, excess_value = attribute_type.select_distinct_values(all_values)
    return MergedAttribute(messages.encode_attribute(attribute_type.canonical_name, values), excess_value)


def _get_merge_size(key: tuple[AttributeType, Sequence[bytes]], merged: MergedAttribute) -> int:
    _, attributes = key
    return sum(map(len, attributes)) + 40 * len(attributes) + len(merged.encoded)


def _find_violations(schema: Schema, key: tuple[EntryLayout, bytes]) -> list[SchemaViolation]:
    layout, class_attribute = key
    return find_schema_violations(schema, layout.attribute_types, decode_values(class_attribute))


def _get_violations_size(key: tuple[EntryLayout, bytes], violations: list[SchemaViolation]) -> int:
    layout, class_attribute = key
    return layout.size_bytes + len(class_attribute) + _DIAGNOSTIC_BYTES * len(violations)


def _get_parsed_size(text: bytes, parsed: ParsedAttribute) -> int:
    if parsed[0] is None:
        return 2 * len(text) + _DIAGNOSTIC_BYTES * len(parsed[1].diagnostics)
    return 2 * len(text)


class LineCache(BoundedCache[bytes, ParsedAttribute]):
    """The results of `parse_line`, bounded by the number and the length of the lines instead of by their total size.

    A sixth of a grid's lines are misses, so the two calls that size accounting adds to each one matter.
    """

    __slots__ = ("_parse_line",)

    def __init__(self, parse_line: Callable[[bytes], ParsedAttribute]) -> None:
        super().__init__()
        self._parse_line = parse_line

    def __missing__(self, line: bytes) -> ParsedAttribute:
        parsed = self._parse_line(line)
        if len(line) <= _MAX_CACHED_LINE_BYTES:
            if len(self) >= _MAX_CACHED_LINES:
                self.clear()
            self[line] = parsed
        return parsed


class ParserCaches:
    """The cached results of parsing with `names`."""

    def __init__(self, names: DefinedNames) -> None:
        parser = AttributeParser(names)
        self.dn_normalizer = DnNormalizer(names.resolve_attribute)
        self.lines = LineCache(parser.parse_line)
        self.encoded_attributes = BoundedCache(
            parser.parse_encoded_attribute, max_bytes=_ATTRIBUTE_CACHE_BYTES, get_size=_get_parsed_size
        )
        self.merged_attributes = BoundedCache(_merge_attributes, max_bytes=_MERGE_CACHE_BYTES, get_size=_get_merge_size)
        self.plans = BoundedCache(_build_plan, max_bytes=_PLAN_CACHE_BYTES, get_size=_get_plan_size)
        self.schema_violations = BoundedCache(
            partial(_find_violations, names.schema), max_bytes=_PLAN_CACHE_BYTES, get_size=_get_violations_size
        )


@lru_cache(1)
def get_shared_caches(schema: Schema) -> ParserCaches:
    """Return the caches that all sources with `schema` share. An undefined name raises UndefinedNameError."""
    return ParserCaches(DefinedNames(schema))
