"""Search-base aliases, like the `relay` databases of slapd. The entries keep their real DNs."""

from collections.abc import Iterable
from typing import NamedTuple

from infosys.config.settings import SearchAlias
from infosys.errors import UserError
from infosys.ldap import ber
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.filter_parser import AND, encode_filter
from infosys.ldap.messages import SearchRequest
from infosys.ldap.result import LdapError
from infosys.ldap.schema import Schema


class _ParsedAlias(NamedTuple):
    normalized_base: bytes
    target: bytes
    encoded_filter: bytes  # empty if every entry is visible


class AliasTable:
    """Redirects searches according to `aliases`. It is false if there are none."""

    def __init__(self, aliases: Iterable[SearchAlias], schema: Schema) -> None:
        self._normalizer = schema.dn_normalizer
        self._aliases = [_parse_alias(alias, self._normalizer) for alias in aliases]

    def __bool__(self) -> bool:
        return bool(self._aliases)

    def rewrite_request(self, request: SearchRequest) -> SearchRequest:
        """Return `request`, moved to the target of the first alias that contains its base."""
        try:
            canonical_base, normalized_base = self._normalizer.parse(request.base)
        except LdapError:
            return request  # the search reports the invalid DN
        for alias in self._aliases:
            if not normalized_base.startswith(alias.normalized_base):
                continue
            depth_below_alias = normalized_base.count(b",", len(alias.normalized_base))
            relative_rdns = canonical_base.split(b",")[:depth_below_alias]
            request = request._replace(base=b",".join([*relative_rdns, alias.target]))
            if alias.encoded_filter:
                request = request._replace(filter=ber.encode_tlv(AND, request.filter + alias.encoded_filter))
            break
        return request


def _parse_alias(alias: SearchAlias, normalizer: DnNormalizer) -> _ParsedAlias:
    try:
        normalized_base = normalizer.normalize(alias.base)
    except LdapError as error:
        raise UserError(f"the alias {alias.base!r} is invalid: {error}") from None
    encoded_filter = encode_filter(alias.filter) if alias.filter else b""
    return _ParsedAlias(normalized_base, alias.target.encode(), encoded_filter)
