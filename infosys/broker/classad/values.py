"""The values of ClassAd expressions. Undefined and error are values, never exceptions."""

import enum
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Final


class Special(enum.Enum):
    UNDEFINED = "undefined"
    ERROR = "error"

    __hash__ = object.__hash__  # Enum's own hash is written in Python, and values are hashed for each candidate


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR
# A bool, int, float, str, Special, List or Record. Test with `type(x) is`, because a ClassAd bool is not an int.
type Value = Any
NUMBER_TYPES: Final = frozenset({int, float, bool})
MIN_INTEGER = -(1 << 63)
MAX_INTEGER = (1 << 63) - 1
_OCTAL_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)}
_ESCAPES = _OCTAL_ESCAPES | str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"})


class List:
    """Hashed by identity, so that a list that many candidates share is searched once."""

    def __init__(self, items: Iterable[Value] = ()) -> None:
        self.items = tuple(items)

    @cached_property
    def normalized_items(self) -> frozenset[Value]:
        """The items as `==` compares them."""
        return frozenset(fold_case(item) if type(item) is str else item for item in self.items)


class Record(dict[str, Value]):
    """Values by lowercase name. Subclasses compute a value on first access."""

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __missing__(self, name: str) -> Value:
        return UNDEFINED


def fold_case(text: str) -> str:
    """Convert the ASCII letters in `text` to lower case. ClassAds ignore the case of no other letters."""
    return text.lower() if text.isascii() else text.encode().lower().decode()


def wrap_to_int64(number: int) -> int:
    """Reduce `number` to a signed 64-bit integer, as an overflow does."""
    if MIN_INTEGER <= number <= MAX_INTEGER:
        return number
    return (number - MIN_INTEGER) % (1 << 64) + MIN_INTEGER


def to_condition(value: Value) -> Value:
    """Convert `value` to True, False, undefined or error."""
    if type(value) in NUMBER_TYPES:
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def format_value(value: Value, max_items: int = 8) -> str:
    """Format `value` in ClassAd syntax. A list is truncated after `max_items`."""
    match value:
        case Special():
            return value.value
        case bool():
            return str(value).lower()
        case str():
            return f'"{value.translate(_ESCAPES)}"'
        case float() if not math.isfinite(value):
            return f'real("{value}")'
        case List(items=items):
            texts = [format_value(item, max_items // 2) for item in items[:max_items]]
            if len(items) > max_items:
                texts.append(f"... {len(items) - max_items} more")
            return "{" + ", ".join(texts) + "}"
        case Record():
            return f"[name = {format_value(value['name'])}; ...]" if type(value["name"]) is str else "[...]"
    return repr(value)
