"""Conversion of published text to values of the XSD's simple types."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote

from infosys.ldap import matching_rules

_SPECIAL_CHARACTER = re.compile(r'[&<>"\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]')
_CHARACTER_REFERENCES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\r": "&#13;"}
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_DATE_TIME = re.compile(r"[0-9]{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+](?:0\d|1[0-3]):[0-5]\d)?", re.ASCII)
# RFC 3986, plus spaces and the other characters that XML Schema allows unescaped in anyURI.
_URI_CHARACTER = r"(?:[^%#?/:@\[\]\x00-\x1f\x7f]|%[0-9A-Fa-f]{2})"
_URI = re.compile(
    rf"""(?:[A-Za-z][A-Za-z0-9+.-]*+:|(?![^/?\#:]*+:))
    (?://(?:(?:{_URI_CHARACTER}|:)*+@)?(?:\[[0-9A-Fa-f:.]+\]|{_URI_CHARACTER}*+)(?::[0-9]{{1,5}})?(?![^/?\#])|(?!//))
    (?:{_URI_CHARACTER}|[/:@?])*+(?:\#(?:{_URI_CHARACTER}|[/:@?])*+)?""",
    re.VERBOSE,
)
# Subsets of the valid values that need no escapes. Most published values are in them.
_PLAIN_TEXT = re.compile(r"[A-Za-z0-9_ :./=,@+-]*")
_PLAIN_URI = re.compile(r"(?:urn:)?[A-Za-z][A-Za-z0-9.-]*+(?::[A-Za-z0-9_][A-Za-z0-9_:./-]*+|[A-Za-z0-9_./-]*+)")
_PLAIN_COUNT = re.compile(r"0|[1-9][0-9]{0,8}")


class ValueType(NamedTuple):
    """A simple type of the XSD."""

    convert: Callable[[str], str | None]  # returns None for text that the type cannot represent
    placeholder: str = ""  # replaces a required value that is missing or invalid; the most conservative value
    is_verbatim: Callable[[str], object] = lambda text: False  # a quick test for text that is valid XML as it is


def escape_xml(text: str) -> str:
    """Escape `text` for element content or an attribute value. A character that XML forbids becomes U+FFFD."""
    return _SPECIAL_CHARACTER.sub(_replace_character, text)


def _replace_character(match: re.Match[str]) -> str:
    return _CHARACTER_REFERENCES.get(match[0], "\ufffd")


def parse_real(text: str) -> float | None:
    """Return the finite decimal number in `text`, or None if `text` is not one."""
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def _convert_uri(text: str) -> str:
    if _URI.fullmatch(text.strip(" ")):
        return text
    return quote(text, safe="")


def _convert_local_id(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.:-]", "_", text)
    return name if name[:1].isalpha() else f"id-{name}"


def _convert_time(text: str) -> str | None:
    try:
        timestamp = matching_rules.parse_generalized_time(text.encode())
        if timestamp is not None:
            return datetime.fromtimestamp(timestamp, UTC).isoformat()
        normalized = datetime.fromisoformat(text).isoformat()
    except ValueError, OverflowError:
        return None
    return next(filter(_DATE_TIME.fullmatch, (text, normalized)), None)


def _define_integer(valid_range: range) -> ValueType:
    def convert_integer(text: str) -> str | None:
        number = matching_rules.parse_integer(text.encode())
        return text if number is not None and number in valid_range else None

    return ValueType(convert_integer, placeholder="0", is_verbatim=_PLAIN_COUNT.fullmatch)


def _define_real(minimum: float = -math.inf, maximum: float = math.inf) -> ValueType:
    def convert_real(text: str) -> str | None:
        number = parse_real(text)
        return text if number is not None and minimum <= number <= maximum else None

    return ValueType(convert_real, placeholder="NaN")


def _define_enumeration(members: str) -> ValueType:
    """Return the type with the space-separated `members`. The first member is the placeholder."""
    allowed_values = members.split()

    def convert_member(text: str) -> str | None:
        value = text.strip().lower()
        return value if value in allowed_values else None

    return ValueType(convert_member, placeholder=allowed_values[0])


VALUE_TYPES = {
    "text": ValueType(str, is_verbatim=_PLAIN_TEXT.fullmatch),
    "uri": ValueType(_convert_uri, is_verbatim=_PLAIN_URI.fullmatch),
    "local": ValueType(_convert_local_id, placeholder="undefined"),
    "time": ValueType(_convert_time),
    "integer": _define_integer(range(-(2**31), 2**31)),
    "count": _define_integer(range(2**32)),
    "size": _define_integer(range(2**64)),
    "real": _define_real(),
    "latitude": _define_real(-90, 90),
    # The XSD excludes -180, and compares in single precision.
    "longitude": _define_real(-179.99999, 180),
    "activity": _define_enumeration("single collectionelement parallelelement workflownode"),
    "boolean": _define_enumeration("undefined true false"),
    "expiration": _define_enumeration("neverexpire releasewhenexpired warnwhenexpired"),
    "health": _define_enumeration("unknown ok warning critical other"),
    "latency": _define_enumeration("offline nearline online"),
    "multiplicity": _define_enumeration(
        "singlecpu-singlecore singlecpu-multicore multicpu-singlecore multicpu-multicore"
    ),
    "quality": _define_enumeration("development testing pre-production production"),
    "reservation": _define_enumeration("none optional mandatory"),
    "serving": _define_enumeration("closed draining queueing production"),
    "staging": _define_enumeration("none stagingin stagingout staginginout"),
}
