"""What a node tells the nodes above it about the completeness and freshness of its data, in its root DSE."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

from msgspec import Struct

from infosys.ldap.dn import format_normalized_dn

_INCOMPLETE = "InfosysIncomplete"
_STALE = "InfosysStale"
_ALL_STALE = "InfosysAllStale"
_LINEAGE = "InfosysLineage"
HEALTH_ATTRIBUTES = (_INCOMPLETE, _STALE, _ALL_STALE, _LINEAGE)


class DataHealth(Struct, frozen=True, kw_only=True):
    """Each subtree is a normalized DN. The default value is that of complete and current data."""

    # Entries that the node served before its last restart may be missing here, so their absence is no deletion.
    incomplete_subtrees: tuple[bytes, ...] = ()
    # A source is failing here, on this node or further down.
    stale_subtrees: tuple[bytes, ...] = ()
    is_all_stale: bool = False
    instance_id: bytes = b""  # of a peer's process: the first value of its InfosysLineage

    @classmethod
    def from_root_dse(
        cls, values_by_lowercase_name: Mapping[bytes, Sequence[bytes]], map_dn: Callable[[bytes], Iterable[bytes]]
    ) -> Self:
        """Read a peer's root DSE. `map_dn` returns the subtrees of this node that a DN of the peer corresponds to."""

        def get_values(name: str) -> Sequence[bytes]:
            return values_by_lowercase_name.get(name.lower().encode(), ())

        def map_subtrees(name: str) -> tuple[bytes, ...]:
            return remove_nested_subtrees(subtree for peer_dn in get_values(name) for subtree in map_dn(peer_dn))

        return cls(
            incomplete_subtrees=map_subtrees(_INCOMPLETE),
            stale_subtrees=map_subtrees(_STALE),
            is_all_stale=b"TRUE" in get_values(_ALL_STALE),
            instance_id=next(iter(get_values(_LINEAGE)), b""),
        )

    def format_root_dse(self) -> dict[str, list[bytes]]:
        """Return the root DSE attributes of this node by name. An attribute that does not apply has none."""
        return {
            _INCOMPLETE: [format_normalized_dn(subtree).encode() for subtree in self.incomplete_subtrees],
            _STALE: [format_normalized_dn(subtree).encode() for subtree in self.stale_subtrees],
            _ALL_STALE: [b"TRUE"] if self.is_all_stale else [],
        }

    def merge(self, other: DataHealth) -> DataHealth:
        """Return the health that has every defect of this one and of `other`."""
        return DataHealth(
            incomplete_subtrees=remove_nested_subtrees(self.incomplete_subtrees + other.incomplete_subtrees),
            stale_subtrees=remove_nested_subtrees(self.stale_subtrees + other.stale_subtrees),
            is_all_stale=self.is_all_stale or other.is_all_stale,
            instance_id=self.instance_id,
        )


def remove_nested_subtrees(subtrees: Iterable[bytes]) -> tuple[bytes, ...]:
    """Return `subtrees` sorted, without those that lie inside another."""
    outermost: list[bytes] = []
    for subtree in sorted(subtrees):
        if not (outermost and subtree.startswith(outermost[-1])):
            outermost.append(subtree)
    return tuple(outermost)


def intersect_subtrees(first: tuple[bytes, ...], second: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Return the subtrees that lie inside both `first` and `second`."""
    inside_second = [subtree for subtree in first if subtree.startswith(second)]
    inside_first = [subtree for subtree in second if subtree.startswith(first)]
    return remove_nested_subtrees(inside_second + inside_first)
