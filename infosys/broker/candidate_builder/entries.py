"""Directory entries as ClassAd layers. Types come from the schema, and published text is never an expression."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from infosys.broker.candidate import LayeredRecord, StaticLayer
from infosys.broker.classad.values import MAX_INTEGER, MIN_INTEGER, UNDEFINED, List, Value
from infosys.directory.entry import Entry, EntryLayout, decode_text_values
from infosys.glue.values import get_other_info
from infosys.ldap import matching_rules
from infosys.ldap.schema import AttributeType

_KEYWORDS = {"true": True, "false": False, "undefined": UNDEFINED}
_INTEGER = re.compile(r"-?[0-9]{1,19}")
# Short values, such as access rules, states and counts, recur throughout a grid.
_MAX_CACHED_BYTES = 200
_GLUE2_CLASS_PREFIX = re.compile(
    r"GLUE2(Entity|(Computing)?(Service|Endpoint|Share|Manager)|ExecutionEnvironment|Resource|Benchmark)"
)
_INTEGER_OTHER_INFO = ("smpsize", "cores", "gpus", "freegpus", "usedgpus", "totalgpus", "maxgpusperjob")


def _parse_integer(text: str) -> Value:
    if _INTEGER.fullmatch(text) and MIN_INTEGER <= int(text) <= MAX_INTEGER:
        return int(text)
    return UNDEFINED


def _parse_string(text: str) -> Value:
    return _KEYWORDS.get(text.lower(), text)


def _decode_attribute(attribute_type: AttributeType, encoded: bytes) -> Value:
    parse_value = _parse_integer if attribute_type.syntax == matching_rules.INTEGER else _parse_string
    values = list(map(parse_value, decode_text_values(encoded)))
    # No schema says whether an auto-registered attribute is a list.
    if attribute_type.is_single_valued or (attribute_type.is_auto_registered and len(values) == 1):
        return values[0]
    return List(values)


_decode_short_attribute = lru_cache(8192)(_decode_attribute)


def _get_value_at(entry: Entry, index: int | None) -> Value:
    if index is None:
        return UNDEFINED
    encoded = entry.get_attribute_at(index)
    decode = _decode_short_attribute if len(encoded) < _MAX_CACHED_BYTES else _decode_attribute
    return decode(entry.layout.attribute_types[index], encoded)


_get_short_list = lru_cache(4096)(List)


def get_shared_list(items: tuple[str, ...]) -> List:
    """Return `items` as a List. Equal short lists are the same object, so an expression is evaluated once for them."""
    return _get_short_list(items) if sum(map(len, items)) < 10 * _MAX_CACHED_BYTES else List(items)


# Layers are not tracked by the cyclic garbage collector: they form no cycles, and a grid has very many.
class EntryLayer(Struct, eq=False, gc=False):
    """The attributes of one entry."""

    entry: Entry

    def get_value(self, name: str) -> Value:
        return _get_value_at(self.entry, self.entry.layout.index_by_name.get(name))

    def get_names(self) -> Iterable[str]:
        return (attribute_type.name for attribute_type in self.entry.layout.attribute_types)


def _get_field_names(layout: EntryLayout) -> Iterable[str]:
    return (_GLUE2_CLASS_PREFIX.sub("", attribute_type.name, count=1) for attribute_type in layout.attribute_types)


@lru_cache(1024)
def _index_fields(layout: EntryLayout) -> dict[str, int]:
    return {name.lower(): index for index, name in enumerate(_get_field_names(layout))}


class EntityLayer(Struct, eq=False, gc=False):
    """The attributes of one GLUE 2 entry, without their class prefix. `OtherInfo` is a record."""

    entry: Entry

    def get_value(self, name: str) -> Value:
        if name != "otherinfo":
            return _get_value_at(self.entry, _index_fields(self.entry.layout).get(name))
        values = {
            key: _parse_integer(text) if key in _INTEGER_OTHER_INFO else _parse_string(text)
            for key, text in get_other_info(self.entry).items()
        }
        return LayeredRecord(StaticLayer(values))

    def get_names(self) -> Iterable[str]:
        return _get_field_names(self.entry.layout)


def build_entity_record(entry: Entry | None) -> Value:
    """Return the GLUE 2 `entry` as a record, or undefined if there is none."""
    return LayeredRecord(EntityLayer(entry)) if entry else UNDEFINED
