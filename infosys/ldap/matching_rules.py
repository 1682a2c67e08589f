"""Syntaxes and matching rules (RFC 4517).

A rule maps each value to a *normalized value*. Two values match if their normalized values are equal, and they are
ordered as their normalized values are.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

NormalizedValue = Any  # bytes, int or float; each rule gives one of these types

SYNTAX_ARC = "1.3.6.1.4.1.1466.115.121.1."
BOOLEAN = SYNTAX_ARC + "7"
DN = SYNTAX_ARC + "12"
DIRECTORY_STRING = SYNTAX_ARC + "15"
GENERALIZED_TIME = SYNTAX_ARC + "24"
IA5_STRING = SYNTAX_ARC + "26"
INTEGER = SYNTAX_ARC + "27"
NAME_AND_OPTIONAL_UID = SYNTAX_ARC + "34"
NUMERIC_STRING = SYNTAX_ARC + "36"
OID = SYNTAX_ARC + "38"
OCTET_STRING = SYNTAX_ARC + "40"
TELEPHONE_NUMBER = SYNTAX_ARC + "50"
SUBSTRING_ASSERTION = SYNTAX_ARC + "58"
UUID = "1.3.6.1.1.16.1"

_SYNTAX_NAMES_BY_NUMBER = {
    3: "Attribute Type Description",
    5: "Binary",
    6: "Bit String",
    7: "Boolean",
    8: "Certificate",
    9: "Certificate List",
    10: "Certificate Pair",
    11: "Country String",
    12: "Distinguished Name",
    15: "Directory String",
    22: "Facsimile Telephone Number",
    24: "Generalized Time",
    26: "IA5 String",
    27: "Integer",
    28: "JPEG",
    30: "Matching Rule Description",
    34: "Name And Optional UID",
    36: "Numeric String",
    37: "Object Class Description",
    38: "OID",
    40: "Octet String",
    41: "Postal Address",
    44: "Printable String",
    50: "Telephone Number",
    54: "LDAP Syntax Description",
    58: "Substring Assertion",
}
SYNTAX_NAMES = {f"{SYNTAX_ARC}{number}": name for number, name in _SYNTAX_NAMES_BY_NUMBER.items()} | {UUID: "UUID"}
BINARY_SYNTAXES = {f"{SYNTAX_ARC}{number}" for number in (5, 8, 9, 10, 28, 40)}

_REPEATED_SPACES = re.compile(rb"  +")
_SPACE = ord(" ")
# 1,000 digits is far above any count or size, and far below Python's limit for converting an integer.
_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,999}")
_GENERALIZED_TIME = re.compile(
    rb"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?P<hour>\d\d)(?:(?P<minute>\d\d)(?P<second>\d\d)?)?"
    rb"(?:[.,](?P<fraction>\d{1,20}))?"
    rb"(?:Z|(?P<zone_sign>[+-])(?P<zone_hours>\d\d)(?P<zone_minutes>\d\d)?)"
)
_LEAP_SECOND = 60


def fold_text(value: bytes, ignore_case: bool) -> bytes | None:
    """Return `value` in Unicode NFKC with each run of spaces reduced to one, and in lowercase if `ignore_case`.

    Return None if `value` is not UTF-8.
    """
    if not value.isascii():
        try:
            text = unicodedata.normalize("NFKC", value.decode())
        except UnicodeDecodeError:
            return None
        if ignore_case:
            text = text.lower().replace("\N{GREEK SMALL LETTER FINAL SIGMA}", "\N{GREEK SMALL LETTER SIGMA}")
        value = text.encode()
    elif ignore_case:
        value = value.lower()
    if _SPACE in value:
        return _REPEATED_SPACES.sub(b" ", value)
    return value


def normalize_case_exact(value: bytes) -> bytes | None:
    """Normalize the text `value`, keeping its case."""
    folded = fold_text(value, False)
    return folded and folded.strip(b" ")


def normalize_case_ignore(value: bytes) -> bytes | None:
    """Normalize the text `value` to lowercase."""
    folded = fold_text(value, True)
    return folded and folded.strip(b" ")


TEXT_NORMALIZERS = (normalize_case_exact, normalize_case_ignore)


def normalize_numeric_string(value: bytes) -> bytes | None:
    """Return the digits of `value`, or None if it has any character but digits and spaces."""
    digits = value.replace(b" ", b"")
    return digits if digits.isdigit() else None


def normalize_telephone_number(value: bytes) -> bytes | None:
    """Return `value` in lowercase without spaces and hyphens (RFC 4518, section 2.6.3)."""
    folded = fold_text(value, True)
    return folded and folded.translate(None, b" -")


def parse_integer(value: bytes) -> int | None:
    """Return `value` as a number, or None if it is not a decimal integer without padding."""
    return int(value) if _INTEGER.fullmatch(value) else None


def parse_boolean(value: bytes) -> bytes | None:
    """Return `value` if it is TRUE or FALSE, else None."""
    return value if value in (b"TRUE", b"FALSE") else None


def parse_generalized_time(value: bytes) -> float | None:
    """Return `value` as seconds since the epoch, or None if it is not a valid GeneralizedTime."""
    match = _GENERALIZED_TIME.fullmatch(value)
    if not match:
        return None
    fields = match.group("year", "month", "day", "hour", "minute", "second", "zone_hours", "zone_minutes")
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (int(field or 0) for field in fields)
    if second > _LEAP_SECOND:
        return None
    utc_offset = timedelta(hours=zone_hours, minutes=zone_minutes)
    if match["zone_sign"] == b"-":
        utc_offset = -utc_offset
    try:
        start_of_minute = datetime(year, month, day, hour, minute, tzinfo=UTC) - utc_offset
    except ValueError, OverflowError:
        return None
    return round(start_of_minute.timestamp() + second + _get_fraction_seconds(match), 6)


def _get_fraction_seconds(time_match: re.Match[bytes]) -> float:
    digits = time_match["fraction"] or b"0"
    fraction = float(b"." + digits)
    if time_match["second"]:
        return fraction
    if not time_match["minute"]:
        return fraction * 3600
    if len(digits) == 2:
        return int(digits)  # MDS 2.1 wrote 22:38:40 as 2238.40
    return fraction * 60


def format_generalized_time(seconds: float) -> str:
    """Return `seconds` since the epoch as a GeneralizedTime in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y%m%d%H%M%SZ")


class MatchingRule(NamedTuple):
    name: str
    oid: str
    syntax: str
    normalize: Callable[[bytes], NormalizedValue | None]  # returns None for an invalid value
    is_ordering: bool = False

    def applies_to(self, syntax: str) -> bool:
        """Return whether this rule can compare values of `syntax`."""
        return syntax == self.syntax

    def normalize_assertion(self, value: bytes) -> NormalizedValue | None:
        """Normalize the `value` of a filter or a compare request. Return None if the rule's syntax forbids it."""
        if self.syntax == IA5_STRING and not value.isascii():
            return None
        if self.syntax == DIRECTORY_STRING and not value:
            return None
        return self.normalize(value)

    def normalize_all(self, values: Sequence[bytes]) -> list[NormalizedValue | None]:
        """Return the result of `normalize` for each of `values`. ASCII text is folded in one call, for speed."""
        if self.normalize in TEXT_NORMALIZERS:
            joined = b"\n".join(values)
            if joined.isascii() and joined.count(b"\n") == len(values) - 1:
                folded = fold_text(joined, self.normalize is normalize_case_ignore) or b""
                return [value.strip(b" ") for value in folded.split(b"\n")]
        return list(map(self.normalize, values))


# Comparing DNs requires a schema, so `Schema.find_matching_rule` replaces the normalizer of these two rules.
DN_RULES = (
    MatchingRule("distinguishedNameMatch", "2.5.13.1", DN, normalize_case_ignore),
    MatchingRule("uniqueMemberMatch", "2.5.13.23", NAME_AND_OPTIONAL_UID, normalize_case_ignore),
)
CASE_IGNORE_MATCH = MatchingRule("caseIgnoreMatch", "2.5.13.2", DIRECTORY_STRING, normalize_case_ignore)
MATCHING_RULES = [
    MatchingRule("objectIdentifierMatch", "2.5.13.0", OID, normalize_case_ignore),
    *DN_RULES,
    CASE_IGNORE_MATCH,
    MatchingRule("caseIgnoreOrderingMatch", "2.5.13.3", DIRECTORY_STRING, normalize_case_ignore, is_ordering=True),
    MatchingRule("caseExactMatch", "2.5.13.5", DIRECTORY_STRING, normalize_case_exact),
    MatchingRule("caseExactOrderingMatch", "2.5.13.6", DIRECTORY_STRING, normalize_case_exact, is_ordering=True),
    MatchingRule("numericStringMatch", "2.5.13.8", NUMERIC_STRING, normalize_numeric_string),
    MatchingRule("numericStringOrderingMatch", "2.5.13.9", NUMERIC_STRING, normalize_numeric_string, is_ordering=True),
    MatchingRule("booleanMatch", "2.5.13.13", BOOLEAN, parse_boolean),
    MatchingRule("integerMatch", "2.5.13.14", INTEGER, parse_integer),
    MatchingRule("integerOrderingMatch", "2.5.13.15", INTEGER, parse_integer, is_ordering=True),
    MatchingRule("octetStringMatch", "2.5.13.17", OCTET_STRING, bytes),
    MatchingRule("telephoneNumberMatch", "2.5.13.20", TELEPHONE_NUMBER, normalize_telephone_number),
    MatchingRule("generalizedTimeMatch", "2.5.13.27", GENERALIZED_TIME, parse_generalized_time),
    MatchingRule(
        "generalizedTimeOrderingMatch", "2.5.13.28", GENERALIZED_TIME, parse_generalized_time, is_ordering=True
    ),
    MatchingRule("caseExactIA5Match", "1.3.6.1.4.1.1466.109.114.1", IA5_STRING, normalize_case_exact),
    MatchingRule("caseIgnoreIA5Match", "1.3.6.1.4.1.1466.109.114.2", IA5_STRING, normalize_case_ignore),
    MatchingRule("UUIDMatch", "1.3.6.1.1.16.2", UUID, normalize_case_ignore),
]
# Substring filters use the normalizer of the equality rule, so these rules are only listed in the subschema.
SUBSTRING_RULE_OIDS = {
    "caseIgnoreSubstringsMatch": "2.5.13.4",
    "caseExactSubstringsMatch": "2.5.13.7",
    "numericStringSubstringsMatch": "2.5.13.10",
    "telephoneNumberSubstringsMatch": "2.5.13.21",
    "caseIgnoreIA5SubstringsMatch": "1.3.6.1.4.1.1466.109.114.3",
    "caseExactIA5SubstringsMatch": "1.3.6.1.4.1.4203.1.2.1",
}
SUBSTRING_NORMALIZERS = (*TEXT_NORMALIZERS, normalize_numeric_string, normalize_telephone_number)
# Other standard equality rules that a schema file may name. The default rule of the syntax is used in their place.
SUBSTITUTED_RULES = re.compile(
    r"2\.5\.13\.\d+"
    r"|(bitString|caseIgnoreList|word|keyword|\w+FirstComponent|presentationAddress|protocolInformation"
    r"|certificate\w*Exact)Match",
    re.IGNORECASE,
)
_RULES_BY_NAME = {name.lower(): rule for rule in MATCHING_RULES for name in (rule.name, rule.oid)}


def find_rule(name: str) -> MatchingRule | None:
    """Return the rule that has `name`, in any case, as its name or OID."""
    return _RULES_BY_NAME.get(name.lower())


def get_default_rule(syntax: str) -> MatchingRule:
    """Return the equality rule for an attribute type of `syntax` that names no supported rule."""
    if syntax in BINARY_SYNTAXES:
        syntax = OCTET_STRING
    return next((rule for rule in MATCHING_RULES if rule.applies_to(syntax)), CASE_IGNORE_MATCH)
