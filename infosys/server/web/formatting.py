"""Template filters for numbers, durations, times and DNs."""

import math
import time
from datetime import datetime

from infosys.ldap.dn import unescape_value

UNKNOWN_VALUE = "\N{EN DASH}"
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def format_number(value: float | None) -> str:
    """Return `value` with thousands separators."""
    if value is None:
        return UNKNOWN_VALUE
    if 1000 <= abs(value) < math.inf:
        return f"{round(value):,}"
    return f"{value:.6g}"


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with a noun. The default `plural` is `singular` with an s."""
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"


def format_duration(seconds: float | None, exact: bool = False) -> str:
    """Return `seconds` in its two largest units, such as `2 d 23 h`. With `exact`, use every unit that is needed."""
    if seconds is None:
        return UNKNOWN_VALUE
    if seconds > 0 and round(1000 * seconds) < 1000:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 10:
        return f"{max(seconds, 0):.2g} s"
    remaining_seconds = round(seconds)
    counts: dict[str, int] = {}
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if counts or remaining_seconds >= unit_seconds:
            counts[unit], remaining_seconds = divmod(remaining_seconds, unit_seconds)
    shown_units = list(counts) if exact else list(counts)[:2]
    return " ".join(f"{counts[unit]:,} {unit}" for unit in shown_units if counts[unit])


def to_timestamp(time_value: datetime | float) -> float:
    """Return `time_value` in seconds since the epoch."""
    return time_value.timestamp() if isinstance(time_value, datetime) else time_value


def format_utc(timestamp: float) -> str:
    """Return `timestamp`, which is in seconds since the epoch, as a date and a time."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(timestamp))


def unescape_dn(text: str) -> str:
    """Return `text`, which is all or part of a canonical DN, without its escapes. The result is only for display."""
    return unescape_value(text.encode()).decode(errors="replace")
