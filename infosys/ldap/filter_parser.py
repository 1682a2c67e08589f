"""Parses the string form of a filter (RFC 4515) into BER, the form that all other modules use."""

import re

from infosys.errors import UserError
from infosys.ldap import ber

# Tags of the filter choices.
AND = 0xA0
OR = 0xA1
NOT = 0xA2
EQUALITY_MATCH = 0xA3
SUBSTRINGS = 0xA4
GREATER_OR_EQUAL = 0xA5
LESS_OR_EQUAL = 0xA6
PRESENT = 0x87
APPROX_MATCH = 0xA8
EXTENSIBLE_MATCH = 0xA9

# Tags of the parts of a substring filter.
INITIAL = 0x80
ANY = 0x81
FINAL = 0x82

# Tags of the fields of an extensible match.
MATCHING_RULE = 0x81
ATTRIBUTE_TYPE = 0x82
MATCH_VALUE = 0x83
DN_ATTRIBUTES = 0x84

# Real clients nest five deep. This is far below Python's recursion limit.
MAX_DEPTH = 64

_FILTER_START = re.compile(rb"\s*+\(\s*+(?:(?P<operator>[&|!])|(?P<item>(?:[^()\\]|\\.)*+)\))", re.DOTALL)
_FILTER_END = re.compile(rb"\s*\)")
_ITEM = re.compile(
    rb"(?P<attribute>[\w.;-]*)\s*"
    rb"(?:(?P<operator>[~<>]?)|(?P<dn_attributes>:dn)?(?::(?P<rule>[\w.-]+))?(?P<extensible>:))"
    rb"=(?P<value>.*)",
    re.DOTALL | re.IGNORECASE,
)
_VALUE_TOKEN = re.compile(rb"\\([0-9a-fA-F]{2})|\\([*()\\])|(\*)|([^\\*]+)|(\\)")
_TAGS_BY_OPERATOR = {
    b"&": AND,
    b"|": OR,
    b"!": NOT,
    b"": EQUALITY_MATCH,
    b">": GREATER_OR_EQUAL,
    b"<": LESS_OR_EQUAL,
    b"~": APPROX_MATCH,
}


class FilterError(UserError):
    """A filter string is malformed."""


def escape_filter_value(value: str) -> str:
    """Escape the characters of `value` that have a meaning in a filter string."""
    return re.sub(r"[*()\\\0]", lambda match: f"\\{ord(match[0]):02x}", value)


def encode_filter(text: str) -> bytes:
    """Return the BER encoding of the filter `text`, whose outer parentheses are optional. Raises FilterError."""
    data = text.strip().encode(errors="surrogateescape")
    if not data.startswith(b"("):
        data = b"(%b)" % data
    try:
        encoded, end = _parse_filter(data, offset=0, depth=1)
        if end != len(data):
            raise ValueError("there is text after its last parenthesis")
    except ValueError as error:
        raise FilterError(f"bad filter {text[:200]!r}: {error}") from None
    return encoded


def _parse_filter(data: bytes, offset: int, depth: int) -> tuple[bytes, int]:
    """Return the encoding of the filter at `offset` of `data`, and the offset of its end."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    start = _FILTER_START.match(data, offset)
    if not start:
        raise ValueError("its parentheses do not balance")
    if not start["operator"]:
        return _encode_item(start["item"]), start.end()
    tag = _TAGS_BY_OPERATOR[start["operator"]]
    operands = []
    offset = start.end()
    while not (end := _FILTER_END.match(data, offset)):
        operand, offset = _parse_filter(data, offset, depth + 1)
        operands.append(operand)
    if tag == NOT and len(operands) != 1:
        raise ValueError("! takes exactly one filter")
    return ber.encode_sequence(*operands, tag=tag), end.end()


def _encode_item(text: bytes) -> bytes:
    item = _ITEM.fullmatch(text)
    if not item or not (item["attribute"] or item["rule"]):
        raise ValueError(f"expected attribute=value, not {text[:60].decode(errors='replace')!r}")
    substrings = _split_at_wildcards(item["value"])
    if len(substrings) > 1:
        if item["operator"] or item["extensible"]:
            raise ValueError("* works only with a plain =")
        return _encode_wildcard_item(item["attribute"], substrings)
    (value,) = substrings
    if item["extensible"]:
        return _encode_extensible_item(item, value)
    tag = _TAGS_BY_OPERATOR[item["operator"]]
    return ber.encode_sequence(ber.encode_string(item["attribute"]), ber.encode_string(value), tag=tag)


def _encode_extensible_item(item: re.Match[bytes], value: bytes) -> bytes:
    fields = []
    if item["rule"]:
        fields.append(ber.encode_string(item["rule"], MATCHING_RULE))
    if item["attribute"]:
        fields.append(ber.encode_string(item["attribute"], ATTRIBUTE_TYPE))
    fields.append(ber.encode_string(value, MATCH_VALUE))
    if item["dn_attributes"]:
        fields.append(ber.encode_boolean(True, DN_ATTRIBUTES))
    return ber.encode_sequence(*fields, tag=EXTENSIBLE_MATCH)


def _encode_wildcard_item(attribute: bytes, substrings: list[bytes]) -> bytes:
    if not any(substrings):
        return ber.encode_string(attribute, PRESENT)
    tags = [INITIAL, *[ANY] * (len(substrings) - 2), FINAL]
    parts = [ber.encode_string(substring, tag) for substring, tag in zip(substrings, tags, strict=True) if substring]
    return ber.encode_sequence(ber.encode_string(attribute), ber.encode_sequence(*parts), tag=SUBSTRINGS)


def _split_at_wildcards(value: bytes) -> list[bytes]:
    """Return the unescaped substrings of `value` before, between and after its asterisks."""
    substrings = [bytearray()]
    for hex_digits, escaped_character, wildcard, literal, lone_backslash in _VALUE_TOKEN.findall(value):
        if lone_backslash:
            raise ValueError("a backslash must be written \\5c")
        if wildcard:
            substrings.append(bytearray())
        elif hex_digits:
            substrings[-1].append(int(hex_digits, 16))
        else:
            substrings[-1] += escaped_character or literal
    return [bytes(substring) for substring in substrings]
