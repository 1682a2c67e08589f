"""Reads typed values from GLUE entries."""

from datetime import UTC, datetime
from functools import lru_cache

from infosys.directory.entry import Entry, decode_values
from infosys.glue.constants import PLACEHOLDERS

_MAX_DIGITS = 18  # always fits a signed 64-bit integer
_MAX_COUNT_BYTES = 100  # enough for the longest attribute name and _MAX_DIGITS


def get_text(entry: Entry | None, attribute: str) -> str:
    """Return the first value of `attribute` in `entry`, or "" if either is missing."""
    if entry is None:
        return ""
    return entry.get_first_value(attribute) or ""


def parse_count(text: str) -> int | None:
    """Parse `text` as a non-negative integer. Return None for a placeholder or for any other text."""
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS):
        return None
    count = int(text)
    return None if count in PLACEHOLDERS else count


def get_count(entry: Entry | None, attribute: str) -> int | None:
    """Return `attribute` of `entry` as `parse_count` reads it, or None if either is missing."""
    index = entry.layout.index_by_name.get(attribute) if entry else None
    if entry is None or index is None:
        return None
    return decode_count(entry.get_attribute_at(index))


def decode_count(encoded_attribute: bytes) -> int | None:
    """Return the first value of `encoded_attribute` as `parse_count` reads it."""
    return _decode_short_count(encoded_attribute) if len(encoded_attribute) <= _MAX_COUNT_BYTES else None


@lru_cache(8192)
def _decode_short_count(encoded_attribute: bytes) -> int | None:
    return parse_count(decode_values(encoded_attribute)[0].decode(errors="replace"))


def get_time(entry: Entry | None, attribute: str) -> datetime | None:
    """Return `attribute` of `entry` as a UTC time, or None if it is missing or malformed."""
    try:
        time = datetime.fromisoformat(get_text(entry, attribute))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return None


def get_other_info(entry: Entry) -> dict[str, str]:
    """Return the `key=value` pairs in the GLUE2EntityOtherInfo of `entry`, by lowercase key."""
    pairs = (value.partition("=") for value in entry.get("GLUE2EntityOtherInfo"))
    return {key.strip().lower(): value.strip() for key, separator, value in pairs if separator}
