"""Parses a feed's output in time slices, without changing the tree."""

from dataclasses import dataclass, field

from infosys.directory.diagnostics import Diagnostic, DiagnosticCode, DiagnosticLog
from infosys.directory.entry import Entry
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.loading import build_duplicate_diagnostic
from infosys.directory.overlays import Modification
from infosys.directory.plugin_parser import PluginChange
from infosys.sources.spec import EntryDeletion, FeedOutput, FeedRecord
from infosys.steps import Steps

_RECORDS_PER_STEP = 32


@dataclass
class ParsedOutput:
    diagnostics: DiagnosticLog
    entries: dict[bytes, Entry] = field(default_factory=dict)  # by normalized DN
    modifications: dict[bytes, list[Modification]] = field(default_factory=dict)  # by lowercase DN
    deleted_dns: set[bytes] = field(default_factory=set)


def read_output(output: FeedOutput, parser: EntryParser, layer: Layer, max_entries: int) -> Steps[ParsedOutput]:
    """Parse `output` with `parser`, keeping at most `max_entries` entries unless that is 0.

    An entry that equals its version in `layer` is represented by that object, so identity shows what has changed.
    """
    parsed = ParsedOutput(parser.diagnostics)
    entries = parsed.entries
    published_entries = layer.entries
    record: FeedRecord = None
    for record_count, record in enumerate(output.parse_records(parser), 1):
        if isinstance(record, Entry):
            entry = record
            published_entry = published_entries.get(entry.normalized_dn)
            if published_entry:
                entry.normalized_dn = published_entry.normalized_dn  # keeps one copy in memory
                published_entry.line = entry.line
                if published_entry.encoded == entry.encoded:
                    published_entry.input_hash = entry.input_hash  # a restored entry has none
                    entry = published_entry
            if max_entries and len(entries) == max_entries and entry.normalized_dn not in entries:
                message = f"the sizelimit of {max_entries} entries is reached; the entry is skipped"
                parsed.diagnostics.add(
                    Diagnostic(message, entry.line, entry.dn, code=DiagnosticCode.SIZE_LIMIT_EXCEEDED)
                )
            elif entries.setdefault(entry.normalized_dn, entry).encoded != entry.encoded:
                parsed.diagnostics.add(build_duplicate_diagnostic(entry))
        elif isinstance(record, PluginChange):
            parsed.modifications.setdefault(record.normalized_dn, record.modifications)
        elif isinstance(record, EntryDeletion):
            parsed.deleted_dns.add(record.normalized_dn)
        if record is None or record_count % _RECORDS_PER_STEP == 0:
            yield
    if output.is_last_record_unterminated:
        _discard_if_truncated(record, parsed, layer)
    return parsed


def _discard_if_truncated(record: FeedRecord, parsed: ParsedOutput, layer: Layer) -> None:
    """Discard the unterminated last `record` of a failed run if it is only a part of its published version.

    Many programs print no blank line after their last record, so the missing terminator alone proves nothing.
    """
    if isinstance(record, Entry):
        published_entry = layer.entries.get(record.normalized_dn)
        published_values = _list_entry_values(published_entry) if published_entry else []
        is_accepted = parsed.entries.get(record.normalized_dn) is record
        if is_accepted and _is_truncation(_list_entry_values(record), published_values):
            del parsed.entries[record.normalized_dn]
    elif isinstance(record, PluginChange) and parsed.modifications[record.normalized_dn] is record.modifications:
        published_modifications = layer.modifications.get(record.normalized_dn, [])
        if _is_truncation(_list_modified_values(record.modifications), _list_modified_values(published_modifications)):
            del parsed.modifications[record.normalized_dn]


def _is_truncation(values: list[bytes], published_values: list[bytes]) -> bool:
    if len(values) < len(published_values):
        return True
    # A folded last value can end at any of its line breaks.
    return bool(published_values) and values[-1] != published_values[-1] and published_values[-1].startswith(values[-1])


def _list_entry_values(entry: Entry) -> list[bytes]:
    return [value for values in entry.decode_attributes().values() for value in values]


def _list_modified_values(modifications: list[Modification]) -> list[bytes]:
    return [value for modification in modifications for value in (modification.operation, *modification.values)]
