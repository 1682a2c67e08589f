"""Tracks where a source may lack entries that the nodes above still have, and what its peer reports."""

import math
from dataclasses import replace

from infosys.sources.health import DataHealth, intersect_subtrees, remove_nested_subtrees
from infosys.sources.spec import FeedOutput, SourceSpec, SourceType

# A peer that reports more subtrees is treated as affected as a whole, so one site cannot inflate the root DSE.
# An upstream reports for a whole grid, and is exempt.
MAX_PEER_SUBTREES = 64


class CompletenessTracker:
    """A new source is incomplete in each subtree until a run has covered that subtree without a failure.

    That holds for restored data too, because the last changes before a crash are not saved. It ends one hold time
    after `start_time`: by then the source would have expired the missing entries anyway.
    """

    def __init__(self, spec: SourceSpec, start_time: float) -> None:
        self._spec = spec
        self._start_time = start_time
        self._unread_subtrees = spec.subtrees
        self._published_instance_id = b""
        self.peer_health = DataHealth()

    def apply_spec(self, spec: SourceSpec) -> None:
        """Continue under `spec`."""
        self._spec = spec
        self._unread_subtrees = intersect_subtrees(self._unread_subtrees, spec.subtrees)

    def get_incomplete_subtrees(self, now: float) -> tuple[bytes, ...]:
        """Return the subtrees in which the absence of an entry at `now` proves no deletion."""
        # A URL list has no entries and no hold time. Until it is read, any of the sources in it may be missing.
        hold_seconds = math.inf if self._spec.source_type == SourceType.LIST else self._spec.hold_seconds
        return self._unread_subtrees if now < self._start_time + hold_seconds else ()

    def mark_complete_except(self, subtrees: tuple[bytes, ...]) -> None:
        """Record that the source's entries are complete outside `subtrees`."""
        if self._unread_subtrees:
            self._unread_subtrees = intersect_subtrees(self._unread_subtrees, subtrees)

    def set_peer_health(self, health: DataHealth) -> None:
        """Store `health`, restricted to the source's own subtrees."""
        self.peer_health = DataHealth(
            incomplete_subtrees=self._restrict_subtrees(health.incomplete_subtrees),
            stale_subtrees=self._restrict_subtrees(health.stale_subtrees),
            is_all_stale=health.is_all_stale,
            instance_id=health.instance_id,
        )

    def annotate_output(self, output: FeedOutput) -> FeedOutput:
        """Return `output` with the subtrees that the peer reports as incomplete."""
        subtrees = intersect_subtrees(self.peer_health.incomplete_subtrees, output.replaced_subtrees)
        if not subtrees:
            return output
        # A peer's process forgets nothing while it runs. If it omits an entry that it has served, that is a deletion.
        if self.peer_health.instance_id and self.peer_health.instance_id == self._published_instance_id:
            return replace(output, unconfirmed_subtrees=subtrees)
        return replace(output, incomplete_subtrees=output.incomplete_subtrees + subtrees)

    def record_full_output(self, output: FeedOutput, is_source_empty: bool) -> None:
        """Record that the annotated `output` has replaced all entries. `is_source_empty` if none are left."""
        self._published_instance_id = self.peer_health.instance_id
        # After a restart, only the nodes above know whether a program with suspect empty output had entries.
        if not (output.error_if_empty and is_source_empty):
            self.mark_complete_except(output.unread_subtrees)

    def _restrict_subtrees(self, subtrees: tuple[bytes, ...]) -> tuple[bytes, ...]:
        if len(subtrees) > MAX_PEER_SUBTREES and self._spec.source_type != SourceType.UPSTREAM:
            return remove_nested_subtrees(self._spec.subtrees)
        return intersect_subtrees(subtrees, self._spec.subtrees)
