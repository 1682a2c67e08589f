"""The results of validation."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from infosys.errors import escape_unprintable


class Problem(NamedTuple):
    """A finding without its location."""

    code: str
    attribute: str
    text: str


class Severity(Enum):
    """In descending order. Each value is the letter that the codes of that severity start with."""

    ERROR = "E"
    WARNING = "W"
    INFO = "I"


class Finding(Struct, frozen=True, gc=False):
    code: str
    site: str  # empty for a resource's own data
    dn: str
    attribute: str
    text: str
    source: str = ""
    line: int = 0  # 0 if it is not known

    @property
    def severity(self) -> Severity:
        return Severity(self.code[0])

    @property
    def detail(self) -> str:
        """The location and the text on one line, without the code."""
        location = f"{self.source}:{self.line}" if self.line else ""
        return escape_unprintable(": ".join(filter(None, (location, self.dn, self.attribute, self.text))))
