"""The identity of a client."""

import re
from dataclasses import dataclass

_ESCAPED_BYTE = re.compile(rb"\\x([89A-F][0-9A-F])")


@dataclass(frozen=True, slots=True)
class Caller:
    subject: str | None = None  # of a verified certificate, in slash form
    fqans: tuple[str, ...] = ()  # from verified VOMS attributes
    account: str | None = None  # from the grid-mapfile
    local: bool = False  # connected over loopback

    @property
    def subject_forms(self) -> set[str]:
        """The subject with its non-ASCII characters escaped, as OpenSSL prints it, and unescaped, as users type it."""
        if self.subject is None:
            return set()
        unescaped = _ESCAPED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), self.subject.encode())
        return {self.subject, unescaped.decode(errors="backslashreplace")}


ANONYMOUS = Caller()
LOCAL = Caller(local=True)
