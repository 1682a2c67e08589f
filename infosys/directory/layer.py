"""The data that one source publishes into the tree, and who may see it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from pyroaring import BitMap

from infosys.directory.entry import Entry
from infosys.directory.overlays import Modification


class Visibility(IntEnum):
    ANYONE = 0
    AUTHENTICATED = 1
    OPERATORS = 2


@dataclass(eq=False)
class Layer:
    """The data of one source. If several layers have the same DN, the entry of the lowest `rank` is served.

    Only the tree changes `entries`, `modifications`, `nodes` and `version`.
    """

    name: str
    rank: tuple[int, int] = (0, 0)
    visibility: Visibility = Visibility.ANYONE
    is_internal: bool = False  # it describes this node, not the grid
    groups_results: bool = False  # a search returns its entries together and in order of rank, as an MDS-2 server does
    entries: dict[bytes, Entry] = field(default_factory=dict)  # by normalized DN
    # To the entries of any layer, by lowercase normalized DN.
    modifications: dict[bytes, list[Modification]] = field(default_factory=dict)
    # The keys of `entries` and `modifications` that are stale, and when each expires.
    stale_until: dict[bytes, float] = field(default_factory=dict)
    nodes: BitMap = field(default_factory=BitMap)  # the nodes at which its entry is the one served
    version: int = 0  # of the tree, when this layer last changed
    cache: dict[Hashable, Any] = field(default_factory=dict)  # values that readers derived from this version

    def mark_stale(self, expiry_times: Mapping[bytes, float]) -> None:
        """Set the `expiry_times` of stale data. The served entries change when the tree is given them again."""
        self.stale_until.update(expiry_times)

    def clear_stale(self, normalized_dns: Iterable[bytes]) -> None:
        """Undo `mark_stale` for `normalized_dns`."""
        for normalized_dn in normalized_dns:
            self.stale_until.pop(normalized_dn, None)

    def rename(self, name: str) -> None:
        self.name = name

    def set_rank(self, rank: tuple[int, int]) -> None:
        """Set `rank`. It takes effect at the next `Tree.apply_ranks`."""
        self.rank = rank

    def set_visibility(self, visibility: Visibility) -> None:
        """Set the `visibility` of this layer, which must be empty."""
        self.visibility = visibility
