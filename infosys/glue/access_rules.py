"""Decides whether a user may submit to a queue, from GLUE access rules such as `VO:atlas` and `DENY:/atlas/it`.

A rule names a *principal*: everybody, a VO, an FQAN (a VOMS group and role) or a certificate's DN. Principals are
compared without regard to case.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from infosys.errors import UserError

ANY_VO = "*"
# The longest real certificate subjects have about 300 characters.
MAX_NAME_CHARACTERS = 1024
# Of one share, endpoint, CE or VO view. Real ones have up to a few hundred.
MAX_RULES = 2000
# Each wildcard rule is tested in turn, unlike the other rules. Real policies have at most a few.
MAX_WILDCARD_RULES = 20
_MAX_CACHED_RULE_CHARACTERS = 4096
_SMALL_SET_SIZE = 10
_LEGACY_FQAN_PREFIX = re.compile(r"^/VO=[^/]*/GROUP=", re.IGNORECASE)
_CAPABILITY = re.compile(r"/Capability=.*", re.IGNORECASE | re.DOTALL)
_ROLE_SEPARATOR = re.compile("/Role=", re.IGNORECASE)
_RULE_PREFIX = re.compile(r"(?:(vo|voms|fqan|dn):\s*)?", re.IGNORECASE)
_DN_START = re.compile(r"/?\w+=")
_NO_ROLE = "NULL"


class Fqan(NamedTuple):
    group: str  # /atlas/it
    role: str  # NULL if the FQAN names no role

    @classmethod
    def from_text(cls, text: str) -> Fqan:
        """Parse `text`, such as `/atlas/it/Role=pilot/Capability=NULL`."""
        text = _CAPABILITY.sub("", _LEGACY_FQAN_PREFIX.sub("", text.strip()))
        group, *roles = _ROLE_SEPARATOR.split(text.rstrip("/"), maxsplit=1)
        return cls(group, "".join(roles) or _NO_ROLE)

    @property
    def vo(self) -> str:
        return self.group.removeprefix("/").partition("/")[0]

    def to_lowercase(self) -> Fqan:
        return Fqan(self.group.lower(), self.role.lower())

    def matches_pattern(self, pattern: Fqan) -> bool:
        """Return whether the group and the role both match `pattern`, in which `*` stands for any text."""
        return _matches_glob(self.group, pattern.group) and _matches_glob(self.role, pattern.role)

    def __str__(self) -> str:
        return f"{self.group}/Role={self.role}"


def _matches_glob(text: str, pattern: str) -> bool:
    if "*" not in pattern:
        return pattern == text
    prefix, *infixes, suffix = pattern.split("*")
    offset = len(prefix)
    # The leftmost occurrence of each infix is always a valid choice, so there is no backtracking.
    for infix in infixes:
        offset = text.find(infix, offset)
        if offset < 0:
            return False
        offset += len(infix)
    return text.startswith(prefix) and text.endswith(suffix, offset)


class Principal(NamedTuple):
    """Whom a rule names, in lower case."""

    vo: str  # ANY_VO for everybody, for a DN, and for an FQAN with a wildcard in its VO
    fqan: Fqan | None = None
    dn: str | None = None


EVERYBODY = Principal(ANY_VO)


class User:
    """The identity that a job or a query claims. It selects queues, and is not authenticated."""

    def __init__(self, vo: str | None = None, fqan: str | None = None, dn: str | None = None) -> None:
        """`vo` defaults to the VO of `fqan`, and `fqan` to `/vo`. Raise UserError if a value is malformed."""
        for name, value in ("vo", vo), ("fqan", fqan), ("dn", dn):
            if value and not (value.isprintable() and len(value) <= MAX_NAME_CHARACTERS):
                raise UserError(f"{name} must be printable text of at most {MAX_NAME_CHARACTERS} characters")
        if fqan and not fqan.startswith("/"):
            raise UserError(f"invalid fqan {fqan!r}: expected an FQAN such as /atlas/Role=production")
        self.fqan = Fqan.from_text(fqan or f"/{vo or ''}")
        self.vo = vo or self.fqan.vo
        self.dn = dn or None
        self.lowercase_fqan = self.fqan.to_lowercase()
        self.vo_principal = Principal(self.vo.lower())
        principals = {EVERYBODY, self.vo_principal, Principal(self.lowercase_fqan.vo, self.lowercase_fqan)}
        if dn:
            principals.add(Principal(ANY_VO, dn=dn.lower()))
        self.principals = frozenset(principals)


def _parse_principal(rule: str) -> tuple[Principal, str] | None:
    """Return the principal that `rule` names, and its name as published. Return None if `rule` names nobody."""
    prefix = _RULE_PREFIX.match(rule)
    assert prefix
    scheme = (prefix[1] or "").lower()
    name = rule[prefix.end() :].strip()
    if not name or rule.upper() == "NONE":
        return None
    if rule.upper() == "ALL":
        return EVERYBODY, ANY_VO
    if scheme == "dn" or (_DN_START.match(name) and not _LEGACY_FQAN_PREFIX.match(name)):
        return Principal(ANY_VO, dn=name.lower()), name
    fqan = Fqan.from_text("/" + name.removeprefix("/")).to_lowercase()
    if "*" in fqan.vo:
        return Principal(ANY_VO, fqan), name
    if fqan.group == f"/{fqan.vo}" and fqan.role == _NO_ROLE.lower():
        return Principal(fqan.vo), name
    return Principal(fqan.vo, fqan), name


class PrincipalSet:
    """The principals that some rules name. Compared and hashed by identity."""

    __slots__ = ("_patterns", "names", "vos")

    def __init__(self, rules: Iterable[str]) -> None:
        self.names = dict(filter(None, map(_parse_principal, rules)))
        self.vos = frozenset(principal.vo for principal in self.names)
        fqans = (principal.fqan for principal in self.names if principal.fqan)
        self._patterns = [fqan for fqan in fqans if "*" in fqan.group or "*" in fqan.role][:MAX_WILDCARD_RULES]

    def __contains__(self, user: User) -> bool:
        if not self.names.keys().isdisjoint(user.principals):
            return True
        return any(user.lowercase_fqan.matches_pattern(pattern) for pattern in self._patterns)

    def covers_principal(self, principal: Principal) -> bool:
        """Return whether every user that `principal` names is certain to be in this set."""
        return principal in self.names or EVERYBODY in self.names or Principal(principal.vo) in self.names

    def covers_small_set(self, other: PrincipalSet) -> bool:
        """Return True if `other` is certain to be a subset. A large `other` is not examined."""
        return other is self or (len(other.names) <= _SMALL_SET_SIZE and all(map(self.covers_principal, other.names)))

    def get_breadth(self, user: User) -> tuple[bool, bool, int]:
        """Return a sort key that is lower for a set that names `user` more specifically."""
        return EVERYBODY in self.names, user.vo_principal in self.names, len(self.vos)


def is_denial(rule: str) -> bool:
    """Return whether `rule` starts with `DENY:`."""
    return rule[:5].upper() == "DENY:"


class RuleSet:
    """The access rules of one share, endpoint, CE or VO view."""

    __slots__ = ("denials", "grants", "policy", "texts")

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts = texts
        self.grants = PrincipalSet(rule for rule in texts if not is_denial(rule))
        self.denials = PrincipalSet(rule[5:].strip() for rule in texts if is_denial(rule))
        # Rules that are all denials leave it to other rules to grant access. `NONE` is a grant to nobody.
        self.policy = AccessPolicy(
            required=() if all(map(is_denial, texts)) else (self.grants,),
            excluded=(self.denials,) if self.denials.names else (),
        )

    def __bool__(self) -> bool:
        return bool(self.texts)


_get_shared_rule_set = lru_cache(4096)(RuleSet)


def parse_rules(rules: Sequence[str]) -> RuleSet:
    """Parse `rules`. Equal short lists give the same object, so a decision about one queue is reused for others."""
    if len(rules) > MAX_RULES:
        return TOO_MANY_RULES
    if sum(map(len, rules)) > _MAX_CACHED_RULE_CHARACTERS:
        return RuleSet(tuple(rules))
    return _get_shared_rule_set(tuple(rules))


class AccessPolicy(Struct, frozen=True, cache_hash=True, gc=False):
    """Admits the users who are in all of the `required` sets and in none of the `excluded` sets."""

    required: tuple[PrincipalSet, ...] = ()
    excluded: tuple[PrincipalSet, ...] = ()

    @property
    def possible_vos(self) -> frozenset[str]:
        """A superset of the VOs that this policy admits. If it contains ANY_VO, that is every VO."""
        vo_sets = [users.vos for users in self.required] or [frozenset({ANY_VO})]
        return vo_sets[0] if len(vo_sets) == 1 else min(vo_sets, key=lambda vos: (ANY_VO in vos, len(vos)))

    def intersect_with(self, other: AccessPolicy) -> AccessPolicy:
        """Return the policy that applies the conditions of both this policy and `other`."""
        required = self.required
        for users in other.required:
            # An endpoint usually admits all users of its share. Omitting its set makes many policies equal.
            if not (required and users.covers_small_set(required[0])):
                required += (users,)
        if required is self.required and not other.excluded:
            return self
        return AccessPolicy(required, self.excluded + other.excluded)

    def admits_user(self, user: User) -> bool:
        """Return whether `user` may submit. A policy without any grant admits nobody."""
        if not self.required or any(user in principals for principals in self.excluded):
            return False
        return all(user in principals for principals in self.required)


# Replaces a list of more than MAX_RULES. Keeping only a part of that list could drop a denial.
TOO_MANY_RULES = RuleSet(("NONE",))
