"""Globus signing policy files (HASH.signing_policy), which list the subjects that each CA may certify."""

import re
from collections.abc import Iterator
from pathlib import Path

from infosys.errors import UserError
from infosys.security.file_cache import read_content_lines
from infosys.security.x509_names import normalize_subject

# A line is a keyword, an authority and a value. In a quoted value, a backslash escapes the next character.
_STATEMENT = re.compile(r"(?P<keyword>\w+)\s+\S+\s+(?:'(?P<quoted>(?:[^'\\]|\\.)*)'|(?P<bare>[^\s']+))\s*(?:#.*)?")
_ESCAPED_CHARACTER = re.compile(r"\\(.)")
_QUOTED_PATTERN = re.compile(r'"([^"]*)"')

# The patterns of the subjects that each CA may certify, by the subject of the CA. Both are normalized.
type SigningPolicy = dict[str, list[str]]


def read_signing_policy(path: Path) -> SigningPolicy:
    """Parse the signing policy file `path`, or raise UserError."""
    policy: SigningPolicy = {}
    ca_patterns: list[str] | None = None
    for line_number, keyword, value in _read_statements(path):
        if keyword == "access_id_ca":
            ca_patterns = policy.setdefault(normalize_subject(value), [])
        elif ca_patterns is None:
            raise UserError(f"{path}:{line_number}: expected access_id_CA first")
        elif keyword == "cond_subjects":
            ca_patterns += map(normalize_subject, _QUOTED_PATTERN.findall(value) or [value])
        elif keyword != "pos_rights":
            raise UserError(f"{path}:{line_number}: expected access_id_CA, pos_rights or cond_subjects")
    if not policy or not all(policy.values()):
        raise UserError(f"{path}: expected an access_id_CA line, and a cond_subjects line after each")
    return policy


def _read_statements(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the lowercase keyword and the value of each statement."""
    for line_number, line in read_content_lines(path):
        match = _STATEMENT.fullmatch(line)
        if not match:
            raise UserError(
                f"{path}:{line_number}: expected one statement, such as cond_subjects globus '\"/O=Grid/*\"'"
            )
        value = match["bare"] or _ESCAPED_CHARACTER.sub(r"\1", match["quoted"])
        yield line_number, match["keyword"].lower(), value


def matches_subject_pattern(pattern: str, subject: str) -> bool:
    """Return whether the normalized `subject` matches `pattern`. As in Globus, only the last `*` is a wildcard."""
    prefix, wildcard, suffix = pattern.rpartition("*")
    if not wildcard:
        return subject == pattern
    return len(subject) > len(prefix) + len(suffix) and subject.startswith(prefix) and subject.endswith(suffix)
