"""Maintains one source's layer of the tree: publishes new output, marks entries stale, and expires them."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, DiagnosticLog
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.overlays import Modification
from infosys.ldap.matching_rules import parse_generalized_time
from infosys.runtime.timer import Timer
from infosys.sources.output_reader import ParsedOutput, read_output
from infosys.sources.spec import (
    WHOLE_TREE,
    FeedOutput,
    SourceContext,
    SourceError,
    SourceErrorCode,
    SourceSpec,
    SourceType,
)
from infosys.steps import Steps

log = logging.getLogger(__name__)

# A layer can exceed `spec.max_bytes`, which limits one response, through held entries and pushed changes.
_LAYER_SIZE_FACTOR = 2


class ChangeCounts(NamedTuple):
    added: int = 0
    modified: int = 0
    deleted: int = 0


class Publisher:
    """Owns the layer of the source that `spec` describes. `on_expiry` is called after stale entries have expired."""

    def __init__(self, spec: SourceSpec, context: SourceContext, on_expiry: Callable[[], None]) -> None:
        self.layer = Layer(
            spec.name,
            spec.rank,
            spec.visibility,
            is_internal=spec.is_internal,
            groups_results=not spec.is_internal and (spec.on_demand or spec.source_type == SourceType.STUB),
        )
        self.diagnostics = DiagnosticLog()  # of the latest output
        self.conflict_diagnostics = DiagnosticLog()  # those that depend on other sources too
        self.change_counts = ChangeCounts()  # of the latest output
        self.revision = 0  # incremented whenever there is something new to save
        self._spec = spec
        self._tree = context.tree
        self._get_time: Callable[[], float] = context.reactor.seconds
        self._on_expiry = on_expiry
        self._published_digest: tuple[bytes, tuple[bytes, ...]] | None = None  # with its unread subtrees
        self._had_records = False  # the latest successful output was not empty
        self._missing_dns: set[bytes] = set()  # the entries that are held because an incomplete output lacked them
        self._layer_bytes = 0
        self._logged_diagnostics: set[tuple[str, str, DiagnosticCode]] = set()
        self._expiry_timer = Timer(context.reactor)

    @property
    def is_empty(self) -> bool:
        return not (self.layer.entries or self.layer.modifications)

    @property
    def served_count(self) -> int:
        """The number of entries that are not shadowed, plus the number that a plugin modifies."""
        return len(self.layer.nodes) + len(self.layer.modifications)

    @property
    def error_count(self) -> int:
        return self.diagnostics.error_count + self.conflict_diagnostics.error_count

    @property
    def warning_count(self) -> int:
        return self.diagnostics.warning_count + self.conflict_diagnostics.warning_count

    @property
    def stale_count(self) -> int:
        return len(self.layer.stale_until)

    def has_stale_entries(self, subtrees: tuple[bytes, ...], excluded_subtrees: tuple[bytes, ...] = ()) -> bool:
        """Return whether a stale entry lies inside `subtrees` and outside `excluded_subtrees`."""
        return any(dn.startswith(subtrees) and not dn.startswith(excluded_subtrees) for dn in self.layer.stale_until)

    def apply_spec(self, spec: SourceSpec) -> None:
        """Continue under `spec`, and delete the entries that it no longer permits."""
        previous_spec = self._spec
        self._spec = spec
        self.layer.rename(spec.name)
        self.layer.set_rank(spec.rank)
        if (previous_spec.subtrees, previous_spec.max_entries) != (spec.subtrees, spec.max_entries):
            self._published_digest = None
            self._update_layer(deleted_dns=[dn for dn in self.layer.entries if not dn.startswith(spec.subtrees)])
        if spec.visibility != previous_spec.visibility:
            self._published_digest = None
            self._update_layer(deleted_dns=list(self.layer.entries))
            self.layer.set_visibility(spec.visibility)

    def remove_all(self) -> None:
        """Remove the layer from the tree."""
        self._expiry_timer.cancel()
        self._tree.remove_layer(self.layer, self._get_time())
        # Without this reference cycle, a removed source is freed at once, and not by one long garbage collection.
        self._on_expiry = lambda: None

    # New output

    def create_parser(self) -> EntryParser:
        """Return a parser for one run. The names that it auto-registers count against this source."""
        return EntryParser(self._tree.schema, self._spec.subtrees, self.layer)

    def publish_output(self, output: FeedOutput) -> Steps[None]:
        """Parse `output` in steps, then publish it in one step. Raises SourceError if it is unusable."""
        digest = None if output.digest is None else (output.digest, output.unread_subtrees)
        if digest and digest == self._published_digest:
            self.change_counts = ChangeCounts()
            return
        parsed = yield from read_output(output, self.create_parser(), self.layer, self._spec.max_entries)
        first_error = next((diagnostic for diagnostic in parsed.diagnostics.listed if diagnostic.is_error), None)
        self._replace_diagnostics(output, parsed)
        if output.replaced_subtrees == WHOLE_TREE:
            has_records = bool(parsed.entries or parsed.modifications)
            if not has_records:
                self._check_empty_output(output, first_error)
            self._had_records = has_records
        self._publish_entries(output, parsed)
        self._published_digest = digest

    def _check_empty_output(self, output: FeedOutput, first_error: Diagnostic | None) -> None:
        if output.partial_failure:
            raise output.partial_failure
        if first_error:
            raise SourceError("no usable entry", str(first_error), code=SourceErrorCode.NO_USABLE_ENTRY)
        if output.error_if_empty and self._had_records:
            raise output.error_if_empty

    def _publish_entries(self, output: FeedOutput, parsed: ParsedOutput) -> None:
        published_entries = self.layer.entries
        stale_until = self.layer.stale_until
        updated_entries = [
            entry for dn, entry in parsed.entries.items() if published_entries.get(dn) is not entry or dn in stale_until
        ]
        new_entries = [entry for entry in updated_entries if entry.normalized_dn not in published_entries]
        self._check_layer_size(new_entries)
        if stale_until:
            self.layer.clear_stale(parsed.entries)
            self._missing_dns.difference_update(parsed.entries)
        now = self._get_time()
        deleted_dns = []
        for dn in self._find_omitted_dns(output, parsed):
            if dn in self._missing_dns and dn.startswith(output.unconfirmed_subtrees):
                continue
            hold_seconds = self._spec.delete_delay
            if dn.startswith(output.incomplete_subtrees):
                hold_seconds = max(hold_seconds, self._spec.hold_seconds)
                self._missing_dns.add(dn)
            if not hold_seconds:
                deleted_dns.append(dn)
            elif dn not in stale_until:
                self.layer.mark_stale({dn: now + hold_seconds})
                updated_entries.append(published_entries[dn])
        self.change_counts = ChangeCounts(len(new_entries), len(updated_entries) - len(new_entries), len(deleted_dns))
        self._update_layer(updated_entries, deleted_dns)
        if parsed.modifications or self.layer.modifications:
            self._publish_modifications(parsed.modifications, output.incomplete_subtrees)
        self._schedule_expiry()

    def _check_layer_size(self, new_entries: list[Entry]) -> None:
        max_bytes = self._spec.max_bytes
        if self._layer_bytes + _count_bytes(new_entries) > _LAYER_SIZE_FACTOR * max_bytes:
            raise SourceError(f"more than {max_bytes:.0f} bytes", code=SourceErrorCode.OUTPUT_TOO_LARGE)

    def _find_omitted_dns(self, output: FeedOutput, parsed: ParsedOutput) -> set[bytes]:
        published_entries = self.layer.entries
        omitted_dns = {dn for dn in parsed.deleted_dns if dn in published_entries and dn not in parsed.entries}
        if output.replaced_subtrees:
            absent_dns = published_entries.keys() - parsed.entries.keys()
            omitted_dns.update(dn for dn in absent_dns if dn.startswith(output.replaced_subtrees))
        return omitted_dns

    def _publish_modifications(
        self, modifications: dict[bytes, list[Modification]], incomplete_subtrees: tuple[bytes, ...]
    ) -> None:
        held_modifications = {}
        for dn, previous_modifications in self.layer.modifications.items():
            if dn not in modifications and dn.startswith(incomplete_subtrees):
                held_modifications[dn] = previous_modifications
        newly_held_dns = held_modifications.keys() - self.layer.stale_until.keys()
        self.layer.mark_stale(dict.fromkeys(newly_held_dns, self._get_time() + self._spec.hold_seconds))
        self.layer.clear_stale(self.layer.modifications.keys() - held_modifications.keys())
        self._set_modifications(modifications | held_modifications)

    def restore_entries(
        self, entries: Iterable[Entry], modifications: dict[bytes, list[Modification]], stale_until: dict[bytes, float]
    ) -> None:
        """Publish saved `entries` and `modifications`. `stale_until` has the expiry time of those that were stale."""
        permitted_entries = [entry for entry in entries if entry.normalized_dn.startswith(self._spec.subtrees)]
        restored_dns = (
            {entry.normalized_dn for entry in permitted_entries} | modifications.keys() if stale_until else ()
        )
        self.layer.mark_stale({dn: time for dn, time in stale_until.items() if dn in restored_dns})
        self._update_layer(permitted_entries)
        self._set_modifications(modifications)
        self._had_records = not self.is_empty

    # Stale entries

    def mark_all_stale(self, since: float) -> None:
        """Mark all entries stale. Each expires at its Mds-keepto, or at `since` + `spec.hold_seconds`."""
        self._published_digest = None
        layer = self.layer
        expiry_time = since + self._spec.hold_seconds
        fresh_entries = [entry for dn, entry in layer.entries.items() if dn not in layer.stale_until]
        layer.mark_stale({entry.normalized_dn: self._get_keep_to(entry) or expiry_time for entry in fresh_entries})
        fresh_modified_dns = layer.modifications.keys() - layer.stale_until.keys()
        if fresh_modified_dns:
            layer.mark_stale(dict.fromkeys(fresh_modified_dns, expiry_time))
            self._set_modifications(layer.modifications)
        self._update_layer(fresh_entries)
        self.delete_expired_entries()

    def extend_hold(self, seconds: float) -> None:
        """Move each expiry time by `seconds`, which may be negative. An Mds-keepto is not moved."""
        if not seconds:
            return
        layer = self.layer
        expiry_times = layer.stale_until.items()
        layer.mark_stale({dn: self._get_keep_to(layer.entries.get(dn)) or time + seconds for dn, time in expiry_times})
        self.revision += 1
        self._schedule_expiry()

    def expire_now(self, stale_dns: Iterable[bytes]) -> None:
        """Delete the entries at `stale_dns` without waiting for their expiry time."""
        self.layer.mark_stale(dict.fromkeys(stale_dns, 0))
        self.delete_expired_entries()

    def delete_expired_entries(self) -> None:
        """Delete the stale entries whose expiry time has passed, and set the timer for the next."""
        layer = self.layer
        now = self._get_time()
        expired_dns = {dn for dn, expiry_time in layer.stale_until.items() if expiry_time <= now}
        if expired_dns:
            self._update_layer(deleted_dns=list(expired_dns))
            if layer.modifications.keys() & expired_dns:
                self._set_modifications(
                    {dn: edits for dn, edits in layer.modifications.items() if dn not in expired_dns}
                )
            log.info("source %s: %d held entries have expired", layer.name, len(expired_dns))
            self._on_expiry()
        self._schedule_expiry()

    def _get_keep_to(self, entry: Entry | None) -> float | None:
        """In MDS-2, an entry's own Mds-keepto overrides the source's hold time."""
        if not (entry and self._spec.on_demand):
            return None
        keep_to = entry.get_first_value("Mds-keepto")
        return parse_generalized_time(keep_to.encode()) if keep_to else None

    def _schedule_expiry(self) -> None:
        if self.layer.stale_until:
            delay_seconds = min(self.layer.stale_until.values()) - self._get_time()
            self._expiry_timer.schedule(delay_seconds, self.delete_expired_entries)
        else:
            self._expiry_timer.cancel()

    # Writing to the tree

    def _update_layer(self, updated_entries: Sequence[Entry] = (), deleted_dns: Sequence[bytes] = ()) -> None:
        changed_dns = [*(entry.normalized_dn for entry in updated_entries), *deleted_dns]
        replaced_entries = filter(None, map(self.layer.entries.get, changed_dns))
        self._layer_bytes += _count_bytes(updated_entries) - _count_bytes(replaced_entries)
        self.layer.clear_stale(deleted_dns)
        self._missing_dns.difference_update(deleted_dns)
        if changed_dns:
            self.revision += 1
        self._tree.update(self.layer, self._get_time(), updated_entries, deleted_dns)

    def _set_modifications(self, modifications: dict[bytes, list[Modification]]) -> None:
        if modifications or self.layer.modifications:
            self.revision += 1
        self._tree.set_modifications(self.layer, self._get_time(), modifications)

    # Diagnostics

    def set_conflict_diagnostics(self, diagnostics: DiagnosticLog) -> None:
        """Replace the diagnostics that depend on other sources, and log the new ones."""
        self.conflict_diagnostics = diagnostics
        self._log_new_diagnostics()

    def _replace_diagnostics(self, output: FeedOutput, parsed: ParsedOutput) -> None:
        """A partial output replaces only the diagnostics of the entries that it changes."""
        if output.replaced_subtrees == WHOLE_TREE:
            self.diagnostics = parsed.diagnostics
            new_diagnostics = list(output.diagnostics)
        else:
            if self.diagnostics.listed:
                deleted_entries = filter(None, map(self.layer.entries.get, parsed.deleted_dns))
                self.diagnostics.discard_for_dns({entry.dn for entry in (*parsed.entries.values(), *deleted_entries)})
            new_diagnostics = [
                diagnostic
                for diagnostic in (*parsed.diagnostics.listed, *output.diagnostics)
                if diagnostic not in self.diagnostics.listed
            ]
        for diagnostic in new_diagnostics:
            self.diagnostics.add(diagnostic)
        self._log_new_diagnostics()

    def _log_new_diagnostics(self) -> None:
        """A diagnostic is logged when it first appears, and not again if only its line or quoted value changes."""
        current_keys = set()
        for diagnostic in (*self.diagnostics.listed, *self.conflict_diagnostics.listed):
            key = diagnostic.dn, diagnostic.attribute, diagnostic.code
            if key not in self._logged_diagnostics:
                log.warning("source %s: %s", self._spec.name, diagnostic)
            current_keys.add(key)
        self._logged_diagnostics = current_keys


def _count_bytes(entries: Iterable[Entry]) -> int:
    return sum([len(entry.encoded) for entry in entries])
