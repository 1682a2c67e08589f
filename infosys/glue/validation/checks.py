"""The few types of check that the rules on values consist of."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

DAY_SECONDS = 86400
# ARC publishes a validity of 60 s, which is less than its data takes to reach a top BDII. The profile reads it as 600.
_VALIDITY_SUBSTITUTES = {60.0: 600}


class _Relation(NamedTuple):
    compare: Callable[[float, float], bool]
    description: str


_RELATIONS = {
    "<": _Relation(operator.lt, "is below"),
    "<=": _Relation(operator.le, "is at most"),
    "==": _Relation(operator.eq, "is"),
    ">=": _Relation(operator.ge, "is at least"),
    ">": _Relation(operator.gt, "is above"),
}


class Check(ABC):
    """A condition that a value must not meet. It may involve other attributes. Times are seconds since the epoch."""

    applies_without_operands = False  # whether it can be violated when none of the other attributes is present

    @property
    def operand_fields(self) -> Sequence[str]:
        """The other attributes that the check reads, without the class prefix."""
        return ()

    @abstractmethod
    def is_violated(self, value: Any, operands: Sequence[Any], now: float) -> bool:
        """Test `value` at the time `now`. One of `operands` is None if it is absent, and NaN if it is malformed."""

    @abstractmethod
    def __str__(self) -> str:
        """Describe a violation, as the predicate of a sentence about the value."""


@dataclass(frozen=True)
class Threshold(Check):
    relation: str
    limit: float

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        return _RELATIONS[self.relation].compare(value, self.limit)

    def __str__(self) -> str:
        return f"{_RELATIONS[self.relation].description} {self.limit:,}"


@dataclass(frozen=True)
class Placeholder(Check):
    placeholder: int

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        return value == self.placeholder

    def __str__(self) -> str:
        return f"is the placeholder {self.placeholder}"


@dataclass(frozen=True)
class MagnitudeAtLeast(Check):
    limit: float

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        return not -self.limit < value < self.limit

    def __str__(self) -> str:
        return f"is not between -{self.limit} and {self.limit}"


@dataclass(frozen=True)
class Comparison(Check):
    """The value has `relation` to `factor` times the attribute `field`."""

    relation: str
    field: str
    factor: int = 1

    @property
    def operand_fields(self) -> Sequence[str]:
        return (self.field,)

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        return operands[0] is not None and _RELATIONS[self.relation].compare(value, self.factor * operands[0])

    def __str__(self) -> str:
        factor = "" if self.factor == 1 else f"{self.factor} times "
        return f"{_RELATIONS[self.relation].description} {factor}{self.field}"


@dataclass(frozen=True)
class MissingField(Check):
    field: str
    applies_without_operands = True

    @property
    def operand_fields(self) -> Sequence[str]:
        return (self.field,)

    def is_violated(self, value: object, operands: Sequence[Any], now: float) -> bool:
        return operands[0] is None

    def __str__(self) -> str:
        return f"is given without {self.field}"


@dataclass(frozen=True)
class TimeOffset(Check):
    """A time is later than now plus a positive `seconds`, or earlier than now plus any other `seconds`."""

    seconds: int
    unless_field: str = ""  # the check does not apply if this attribute is present
    applies_without_operands = True

    @property
    def operand_fields(self) -> Sequence[str]:
        return (self.unless_field,) if self.unless_field else ()

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        if operands and operands[0] is not None:
            return False
        return value > now + self.seconds if self.seconds > 0 else value < now + self.seconds

    def __str__(self) -> str:
        seconds = abs(self.seconds)
        duration = f"{seconds // DAY_SECONDS} days" if seconds >= DAY_SECONDS else f"{seconds} s"
        direction = "ahead" if self.seconds > 0 else "ago"
        text = f"is over {duration} {direction}" if seconds else "is in the past"
        return f"{text}, with no {self.unless_field}" if self.unless_field else text


@dataclass(frozen=True)
class Expired(Check):
    """A validity period, which starts at the time in the attribute `start_field`, has ended."""

    start_field: str

    @property
    def operand_fields(self) -> Sequence[str]:
        return (self.start_field,)

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        return operands[0] is not None and operands[0] + _VALIDITY_SUBSTITUTES.get(value, value) < now

    def __str__(self) -> str:
        return "has expired"


@dataclass(frozen=True)
class SumMismatch(Check):
    """A total differs from the sum of `part_fields` by more than the two tolerances together."""

    part_fields: tuple[str, ...]
    relative_tolerance: float
    absolute_tolerance: int = 0
    last_part_may_equal_total: bool = False  # as in a storage share that is itself a reservation
    required_part_count: int = 2  # the check applies only if this many of the first parts are published

    @property
    def operand_fields(self) -> Sequence[str]:
        return self.part_fields

    def is_violated(self, value: float, operands: Sequence[Any], now: float) -> bool:
        if None in operands[: self.required_part_count]:
            return False
        parts = operands[:-1] if self.last_part_may_equal_total and operands[-1] == value else operands
        difference: float = abs(sum(filter(None, parts)) - value)
        return difference > self.relative_tolerance * value + self.absolute_tolerance

    def __str__(self) -> str:
        return f"differs by over {self.relative_tolerance * 100:g}% from the sum of its parts"


@dataclass(frozen=True)
class PatternMatch(Check):
    pattern: str
    description: str

    def is_violated(self, value: str, operands: Sequence[Any], now: float) -> bool:
        return bool(re.search(self.pattern, value))

    def __str__(self) -> str:
        return self.description
