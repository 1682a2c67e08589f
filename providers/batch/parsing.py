"""Parsers of the value formats that several batch systems share."""

import pwd
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

_MONTH_NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
MONTH_NUMBERS = {name: month for month, name in enumerate(_MONTH_NAMES, 1)}
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SIZE = re.compile(r"([\d.]+) *([kmgtp]?)([bw]?)", re.I)
_BYTES_PER_WORD = 8
_MAX_USER_INTEGER_DIGITS = 10


def parse_integer(text: str | None) -> int | None:
    """Return the integer part of `text`, or None for a placeholder such as `-`, `undefined` or `UNLIMITED`."""
    return int(float(text)) if text and text[0].isdigit() else None


def parse_user_integer(text: str) -> int:
    """Return `text` as an integer, or 0. It never fails, because the owner of a job may have chosen `text`."""
    return int(text) if text.isdecimal() and len(text) <= _MAX_USER_INTEGER_DIGITS else 0


def parse_duration(text: str | None) -> int | None:
    """Return the seconds in `text`, which is `[D-][[H:]M:]S`, or None for a word such as `UNLIMITED`."""
    if not text or not (text[0].isdigit() or text[0] == ":"):
        return None
    days, _, clock = text.rpartition("-")
    seconds = 0
    for component in clock.split(":"):
        seconds = seconds * 60 + int(float(component or 0))
    return int(days or 0) * 86400 + seconds


@lru_cache(1024)
def parse_size_mib(text: str | None, lowercase_base: int = 1024) -> int | None:
    """Return the MiB in `text`, such as `4gb`, `250 G` or `2mw`, or None if it is not a size.

    A lowercase prefix is a power of `lowercase_base`, which is 1000 in Grid Engine.
    """
    match = _SIZE.fullmatch(text or "")
    if not match:
        return None
    amount, prefix, unit = match.groups()
    base = lowercase_base if prefix.islower() else 1024
    exponent = " kmgtp".index(prefix.lower() or " ")
    unit_bytes = _BYTES_PER_WORD if unit.lower() == "w" else 1
    return int(float(amount) * base**exponent * unit_bytes) >> 20


@lru_cache(1024)
def count_range_members(text: str) -> int:
    """Return how many integers `text`, such as `2,4-10:2`, stands for. A throttle (`%5`) is ignored."""
    member_count = 0
    for part in text.partition("%")[0].split(","):
        bounds, _, step = part.partition(":")
        first, _, last = bounds.partition("-")
        member_count += len(range(int(first), int(last or first) + 1, int(step or 1)))
    return member_count


def iterate_xml_elements(chunks: Iterable[str], tag: str) -> Iterator[Element]:
    """Yield each element named `tag` in the document `chunks`. It is cleared when the next one is requested."""
    parser: XMLPullParser[Element] = XMLPullParser()
    try:
        for chunk in chunks:
            # A job's name or environment may hold control characters, which these systems do not escape.
            parser.feed(_INVALID_XML_CHARACTER.sub("?", chunk))
            for event in parser.read_events():
                element = event[-1]
                if isinstance(element, Element) and element.tag == tag:
                    yield element
                    element.clear()
        parser.close()
    except ParseError as error:
        raise ValueError(f"malformed XML: {error}") from None


def get_user_name(uid: int) -> str:
    """Return the login name of `uid`, or the number as text if it has none."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
