"""Maps the DNs of a remote server to DNs of this node."""

import re
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from infosys.ldap.dn import DnNormalizer

# The depth to which ARC's monitor follows a hierarchy. The limit also ends loops that `loop_rdn` does not detect.
MAX_HIERARCHY_DEPTH = 10
_LEVEL_MARKERS = (b",mds-vo-name=", b",glue2domainid=")
# A first RDN that no rule examines, and that ends at the first comma.
_ORDINARY_RDN = re.compile(rb"(?!(?i:mds-vo-name|glue2domainid|glue2groupid|o) *=)[A-Za-z][^,;\\\"+]*,")
_CACHED_PARENT_COUNT = 4096


class OutsideBaseError(Exception):
    """The server returned an entry outside the subtrees that the rule accepts."""


@dataclass(frozen=True, kw_only=True)
class RewriteRule:
    """Replaces the suffix of each DN by `target_dn`. The defaults leave DNs unchanged."""

    accepted_subtrees: tuple[bytes, ...]  # normalized DNs on the server
    replaced_suffixes: tuple[bytes, ...] = ()  # normalized; the first match is removed, and otherwise nothing
    target_dn: bytes = b""  # canonical
    loop_rdn: bytes = b""  # lowercase; an entry with this RDN is our own data, returned by a loop of servers
    exempt_rdn_count: int = 0  # trailing RDNs that may equal `loop_rdn`, as when the server has the same name as we

    def get_replaced_suffix(self, normalized_dn: bytes) -> bytes:
        """Return the part of `normalized_dn` that `target_dn` replaces."""
        return next((suffix for suffix in self.replaced_suffixes if normalized_dn.startswith(suffix)), b"")

    def rewrite_dn(self, canonical_dn: bytes, normalized_dn: bytes) -> bytes | None:
        """Return the local DN for the two forms of a remote DN, or None if the entry came through a loop."""
        rdns = canonical_dn.split(b",")
        replaced_count = self.get_replaced_suffix(normalized_dn).count(b",")
        examined_rdns = rdns[: len(rdns) - max(replaced_count, self.exempt_rdn_count)]
        if any(rdn.lower() == self.loop_rdn for rdn in examined_rdns):
            return None
        if any(normalized_dn.count(marker) >= MAX_HIERARCHY_DEPTH for marker in _LEVEL_MARKERS):
            return None
        local_rdns = rdns[: len(rdns) - replaced_count]
        if self.target_dn:
            local_rdns.append(self.target_dn)
        return b",".join(local_rdns)

    def map_subtree(self, normalized_dn: bytes, normalizer: DnNormalizer) -> bytes:
        """Return the normalized local DN of the remote subtree `normalized_dn`."""
        _, target = normalizer.parse(self.target_dn)
        return target + normalized_dn.removeprefix(self.get_replaced_suffix(normalized_dn))


class _Rewrite(NamedTuple):
    is_accepted: bool
    is_replaced_suffix: bool
    local_dn: bytes | None


def _compute_rewrite(rule: RewriteRule, normalizer: DnNormalizer, remote_dn: bytes) -> _Rewrite:
    canonical_dn, normalized_dn = normalizer.parse(remote_dn)
    return _Rewrite(
        is_accepted=normalized_dn.startswith(rule.accepted_subtrees),
        is_replaced_suffix=normalized_dn == rule.get_replaced_suffix(normalized_dn),
        local_dn=rule.rewrite_dn(canonical_dn, normalized_dn),
    )


class DnRewriter:
    """Applies a rule to the DNs of one response, and parses each parent DN only once."""

    def __init__(self, rule: RewriteRule, normalizer: DnNormalizer) -> None:
        self._get_rewrite = lru_cache(_CACHED_PARENT_COUNT)(partial(_compute_rewrite, rule, normalizer))

    def rewrite_dn(self, remote_dn: bytes) -> bytes | None:
        """Return the local DN for `remote_dn`, or None for an entry that is skipped without a diagnostic.

        Raises OutsideBaseError, or LdapError for an invalid DN.
        """
        first_rdn = _ORDINARY_RDN.match(remote_dn)
        if first_rdn:
            parent = self._get_rewrite(remote_dn[first_rdn.end() :])
            if parent.is_accepted:
                return None if parent.local_dn is None else first_rdn[0] + parent.local_dn
        rewrite = self._get_rewrite(remote_dn)
        if not rewrite.is_accepted:
            raise OutsideBaseError
        # The entry at a replaced suffix describes the server's container, not ours.
        return None if rewrite.is_replaced_suffix else rewrite.local_dn
