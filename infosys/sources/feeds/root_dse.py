"""What a pull learns from a server's root DSE. Reading it also serves as the heartbeat of a subscription."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from infosys.ldap import messages
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.messages import Scope, SearchRequest
from infosys.ldap.result import LdapError
from infosys.sources.feeds.ldap_client import LdapConnection
from infosys.sources.feeds.pull_queries import PullQuery
from infosys.sources.health import HEALTH_ATTRIBUTES, DataHealth

_ATTRIBUTES = ("namingContexts", *HEALTH_ATTRIBUTES)
_REQUEST = SearchRequest(b"", Scope.BASE, attributes=messages.encode_attribute_list(_ATTRIBUTES)).encode()


@dataclass(frozen=True)
class RootDse:
    values: defaultdict[bytes, list[bytes]]  # by lowercase attribute name

    @property
    def naming_contexts(self) -> list[bytes]:
        return self.values[b"namingcontexts"]

    @property
    def replication_chain(self) -> list[bytes]:
        """The ID of the server's process, and of each node that it copies from."""
        return self.values[b"infosyslineage"]

    @property
    def is_infosys(self) -> bool:
        return bool(self.replication_chain)

    def has_naming_context(self, normalized_dn: bytes, normalizer: DnNormalizer) -> bool:
        """Return whether the server lists `normalized_dn` in namingContexts."""
        for context in self.naming_contexts:
            with suppress(LdapError):
                if normalizer.parse(context).normalized == normalized_dn:
                    return True
        return False

    def get_health(self, queries: Sequence[PullQuery], normalizer: DnNormalizer) -> DataHealth:
        """Return what the server reports about the subtrees that `queries` read, under this node's DNs."""
        return DataHealth.from_root_dse(self.values, partial(_map_remote_subtree, queries, normalizer))


async def read_root_dse(connection: LdapConnection) -> RootDse:
    """Return the root DSE of the server on `connection`. It is empty if the server does not show it."""
    response = await connection.execute_request(_REQUEST)
    return RootDse(collect_values(response.entries))


def collect_values(entries: list[bytes]) -> defaultdict[bytes, list[bytes]]:
    """Return all values of the encoded `entries`, by lowercase attribute name."""
    values_by_name = defaultdict[bytes, list[bytes]](list)
    for entry in entries:
        _, attributes = messages.split_entry(entry)
        for name, values in map(messages.decode_attribute, attributes):
            values_by_name[name.lower()] += values
    return values_by_name


def _map_remote_subtree(queries: Sequence[PullQuery], normalizer: DnNormalizer, remote_dn: bytes) -> Iterator[bytes]:
    try:
        canonical_dn, normalized_dn = normalizer.parse(remote_dn)
    except LdapError:
        return
    for query in queries:
        if query.remote_base.startswith(normalized_dn):
            yield from query.local_subtrees
        elif normalized_dn.startswith(query.remote_base) and query.rule.rewrite_dn(canonical_dn, normalized_dn):
            yield query.rule.map_subtree(normalized_dn, normalizer)
