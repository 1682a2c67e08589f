"""Distinguished names (RFC 4514, and the older forms that slapd accepts).

A DN has two derived forms:

- The *canonical* DN is sent to clients.
- The *normalized* DN is used for comparison. It lists the normalized RDNs from the root down, each followed by a
  comma, as in `o=grid,mds-vo-name=local,`.

In both, a comma inside a value is hex-escaped. So a comma always ends an RDN, and the normalized DN of an entry is a
prefix of those of its descendants.
"""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple, Protocol

from infosys.cache import BoundedCache
from infosys.ldap import matching_rules
from infosys.ldap.matching_rules import MatchingRule
from infosys.ldap.messages import Scope
from infosys.ldap.result import LdapError, ResultCode

# Real trees are under a dozen levels deep, with DNs of a few hundred bytes.
MAX_RDNS = 64
MAX_DN_BYTES = 8192
_MIN_BYTES_OF_MAX_RDNS = len(b",".join([b"c=a"] * MAX_RDNS))
_DN_CACHE_BYTES = 3 << 20
_MAX_CACHED_TYPES = 1024

# The attribute names and unescaped values of one RDN.
type Rdn = list[tuple[bytes, bytes]]

_TYPE_AND_VALUE = re.compile(
    rb"\s*+(?P<type>[A-Za-z0-9][\w.-]*+)\s*+=\s*+"
    rb'(?:"(?P<quoted>(?:[^"\\]|\\.)++)"\s*+|(?!#)(?P<unquoted>(?:[^,;+"\\\0]|\\.)++))'
    rb"(?P<separator>[,;+]|\Z)",
    re.DOTALL,
)
_WITHOUT_TRAILING_SPACE = re.compile(rb"(?:\s*+(?:[^\\\s]|\\.))*+", re.DOTALL)
_ESCAPE_SEQUENCE = re.compile(rb"\\(?:(?P<hex>[0-9a-fA-F]{2})|(?P<character>.))", re.DOTALL)
_SPECIAL_CHARACTER = re.compile(rb'[,;+"\\<>=\x00-\x1f]|\A[ #]| \Z')
# ASCII characters that need no escaping and that no normalization changes, except for their case.
_PLAIN_CHARACTERS = bytes(range(0x21, 0x7F)).translate(None, b'#,;+"\\<>=')


class NamingType(Protocol):
    """The parts of an attribute type that DN normalization uses."""

    name: str
    canonical_name: bytes
    lowercase_name: bytes
    rule: MatchingRule


class ParsedDn(NamedTuple):
    canonical: bytes
    normalized: bytes


def _build_syntax_error(text: bytes, reason: str) -> LdapError:
    return LdapError(ResultCode.INVALID_DN_SYNTAX, f"{text[:200].decode(errors='replace')!r} {reason}")


def parse_rdns(text: bytes) -> list[Rdn]:
    """Return the RDNs of the DN `text`, from the entry up to the root. Raises LdapError if it is malformed."""
    rdns: list[Rdn] = []
    if not text.strip(b" "):
        return rdns
    offset = 0
    separator = b","
    while separator:
        match = _TYPE_AND_VALUE.match(text, offset)
        if not match:
            raise _build_syntax_error(text, "is not a list of type=value parts")
        if separator != b"+":
            rdns.append([])
        value = match["quoted"] or _strip_unescaped_spaces(match["unquoted"])
        rdns[-1].append((match["type"], unescape_value(value)))
        offset = match.end()
        separator = match["separator"]
    return rdns


def _strip_unescaped_spaces(value: bytes) -> bytes:
    match = _WITHOUT_TRAILING_SPACE.match(value)
    return match[0] if match else b""


def escape_value(value: bytes) -> bytes:
    """Hex-escape the characters of `value` that have a meaning in a DN."""
    return _SPECIAL_CHARACTER.sub(lambda match: b"\\%02X" % ord(match[0]), value)


def escape_text(value: str) -> str:
    """Return `value` for use in an RDN: escaped, and without leading and trailing spaces."""
    return escape_value(value.strip(" ").encode(errors="replace")).decode()


def unescape_value(value: bytes) -> bytes:
    """Replace each escape sequence in the RDN `value` with its byte."""
    return _ESCAPE_SEQUENCE.sub(lambda match: match["character"] or bytes([int(match["hex"], 16)]), value)


def get_parent_dn(normalized_dn: bytes) -> bytes:
    """Return the normalized DN of the parent of `normalized_dn`. That of a suffix, or of the root, is empty."""
    return normalized_dn[: normalized_dn.rfind(b",", 0, -1) + 1]


def format_normalized_dn(normalized_dn: bytes) -> str:
    """Return `normalized_dn` in the usual order of RDNs, for a message."""
    return b",".join(reversed(normalized_dn.removesuffix(b",").split(b","))).decode(errors="replace")


def is_in_scope(normalized_dn: bytes, base: bytes, scope: int) -> bool:
    """Return whether a search of the normalized `base` with `scope` covers `normalized_dn`."""
    if not normalized_dn.startswith(base):
        return False
    if scope == Scope.SUB:
        return True
    depth = normalized_dn.count(b",", len(base))
    if scope == Scope.BASE:
        return depth == 0
    if scope == Scope.ONE:
        return depth == 1
    return depth > 0


class _TextType(NamedTuple):
    """How to write an RDN of an attribute type with a text matching rule."""

    canonical_prefix: bytes
    normalized_prefix: bytes
    ignores_case: bool


def _get_cached_dn_size(text: bytes, parsed: ParsedDn) -> int:
    return 2 * len(text) + len(parsed.normalized)


class DnNormalizer:
    """Computes the canonical and normalized forms of DNs. Results are cached, so siblings share their parent's."""

    def __init__(self, find_attribute_type: Callable[[bytes], NamingType | None]) -> None:
        """`find_attribute_type` returns the type with a given name, or None if a DN may not use that name."""
        self._find_attribute_type = find_attribute_type
        self._text_types = BoundedCache[bytes, _TextType](None, _MAX_CACHED_TYPES)
        self._parsed_dns = BoundedCache[bytes, ParsedDn](max_bytes=_DN_CACHE_BYTES, get_size=_get_cached_dn_size)

    def normalize(self, text: str) -> bytes:
        """Return the normalized form of the DN `text`. Raises LdapError if it is invalid."""
        return self.parse(text.encode(errors="surrogateescape")).normalized

    def parse(self, text: bytes) -> ParsedDn:
        """Return both forms of the DN `text`. Raises LdapError if it is invalid."""
        return self._parsed_dns.get(text) or self._parsed_dns.store(text, self.parse_uncached(text))

    def parse_uncached(self, text: bytes) -> ParsedDn:
        """Like `parse`, but cache only the parent of `text`. This is faster for a DN that is unlikely to recur."""
        if len(text) > MAX_DN_BYTES:
            raise _build_syntax_error(text, f"is longer than {MAX_DN_BYTES} bytes")
        # Most DNs start with a known text type and a plain value, which at most needs to be lowercased.
        rdn, _, parent_text = text.partition(b",")
        type_name, _, value = rdn.partition(b"=")
        text_type = self._text_types.get(type_name)
        if not text_type or not value or value.translate(None, _PLAIN_CHARACTERS):
            return self._parse_all_rdns(text)
        # This also bounds the recursion. An RDN may end with a semicolon, so count the equals signs.
        if len(parent_text) >= _MIN_BYTES_OF_MAX_RDNS and parent_text.count(b"=") >= MAX_RDNS:
            return self._parse_all_rdns(text)
        canonical_parent, normalized_parent = self._parsed_dns.get(parent_text) or self.parse(parent_text)
        if not normalized_parent:
            return self._parse_all_rdns(text)
        canonical_prefix, normalized_prefix, ignores_case = text_type
        normalized_value = value.lower() if ignores_case else value
        return ParsedDn(
            b"".join((canonical_prefix, value, b",", canonical_parent)),
            b"".join((normalized_parent, normalized_prefix, normalized_value, b",")),
        )

    def clear_cache(self) -> None:
        """Discard all cached results. Call this when an attribute type is removed."""
        self._text_types.clear()
        self._parsed_dns.clear()

    def _parse_all_rdns(self, text: bytes) -> ParsedDn:
        rdns = parse_rdns(text)
        if len(rdns) > MAX_RDNS:
            raise _build_syntax_error(text, f"has more than {MAX_RDNS} parts")
        canonical_rdns = []
        normalized_rdns = []
        for rdn in rdns:
            parts = sorted((self._parse_type_and_value(*pair) for pair in rdn), key=attrgetter("normalized"))
            canonical_rdns.append(b"+".join(part.canonical for part in parts))
            normalized_rdns.append(b"+".join(part.normalized for part in parts) + b",")
        return ParsedDn(b",".join(canonical_rdns), b"".join(reversed(normalized_rdns)))

    def _parse_type_and_value(self, type_name: bytes, value: bytes) -> ParsedDn:
        attribute_type = self._find_attribute_type(type_name)
        if not attribute_type:
            raise _build_syntax_error(type_name, "is not a known attribute type")
        normalize = attribute_type.rule.normalize
        normalized_value = normalize(value) if value else None
        if normalized_value is None:
            raise _build_syntax_error(value, f"is not a valid {attribute_type.name}")
        if not isinstance(normalized_value, bytes):
            normalized_value = str(normalized_value).encode()
        canonical_prefix = attribute_type.canonical_name + b"="
        normalized_prefix = attribute_type.lowercase_name + b"="
        if normalize in matching_rules.TEXT_NORMALIZERS and type_name not in self._text_types:
            ignores_case = normalize is matching_rules.normalize_case_ignore
            self._text_types.store(type_name, _TextType(canonical_prefix, normalized_prefix, ignores_case))
        return ParsedDn(canonical_prefix + escape_value(value), normalized_prefix + escape_value(normalized_value))
