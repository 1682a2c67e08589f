"""Converts between a source's data and the value that its state file holds."""

import hashlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct, field, structs

from infosys.directory.entry import Entry, get_layout
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Visibility
from infosys.directory.overlays import Modification
from infosys.errors import escape_unprintable
from infosys.ldap import ber, messages
from infosys.ldap.schema import Schema
from infosys.sources.health import DataHealth
from infosys.sources.source import Source


class SavedModification(NamedTuple):
    operation: bytes
    attribute_name: bytes
    values: list[bytes]


class SavedSource(Struct, kw_only=True):
    last_success: float
    is_private: bool = field(name="private")  # it was pulled with a credential
    stale_until: dict[bytes, float] = field(name="held")
    origin: str  # of an on-demand source, else empty: the others run again at the start
    modifications: dict[bytes, list[SavedModification]] = field(name="edits")
    # Each entry's normalized DN, encoding, index into `layouts`, and attribute offsets. All except the encoding only
    # save parsing time, and are valid only under the schema with `schema_digest`.
    entries: list[tuple[bytes, bytes, int, bytes]]
    schema_digest: bytes = field(name="schema")
    layouts: list[list[bytes]] = field(name="shapes")  # the attribute names of each
    auto_registered_names: list[str] = field(name="learnt_classes")
    # These three are optional in format 1.
    identity: str = ""
    hold_seconds: float | None = None
    stale_subtrees: tuple[bytes, ...] = ()  # as the peer reported them


def compute_schema_digest(schema: Schema) -> bytes:
    """Return a digest of the attribute definitions that `schema` has from files."""
    definitions = "".join(attribute.definition for attribute in schema.attributes if not attribute.is_auto_registered)
    return hashlib.sha256(definitions.encode()).digest()


def get_saved_origin(source: Source) -> str:
    """Return the value of SavedSource.origin for `source`."""
    return escape_unprintable(source.spec.feed.origin) if source.spec.on_demand else ""


def get_saved_identity(source: Source) -> str:
    """Return the value of SavedSource.identity for `source`."""
    return escape_unprintable(source.spec.identity)


def snapshot_source(
    source: Source, last_success: float, schema: Schema, schema_digest: bytes
) -> Callable[[], SavedSource]:
    """Copy the mutable data of `source`. The returned function builds the SavedSource, and may run in any thread."""
    layer = source.publisher.layer
    entries = list(layer.entries.values())
    saved = SavedSource(
        last_success=last_success,
        is_private=source.spec.visibility != Visibility.ANYONE,
        stale_until=dict(layer.stale_until),
        origin=get_saved_origin(source),
        modifications={dn: list(map(_save_modification, edits)) for dn, edits in layer.modifications.items()},
        entries=[],
        schema_digest=schema_digest,
        layouts=[],
        auto_registered_names=schema.get_registered_names(layer),
        identity=get_saved_identity(source),
        hold_seconds=source.spec.hold_seconds,
        stale_subtrees=source.peer_health.stale_subtrees,
    )

    def build_saved_source() -> SavedSource:
        layout_indexes = {layout: index for index, layout in enumerate({entry.layout for entry in entries})}
        return structs.replace(
            saved,
            entries=[
                (entry.normalized_dn, entry.encoded, layout_indexes[entry.layout], entry.offsets) for entry in entries
            ],
            layouts=[[attribute.canonical_name for attribute in layout.attribute_types] for layout in layout_indexes],
        )

    return build_saved_source


def _save_modification(modification: Modification) -> SavedModification:
    return SavedModification(modification.operation, modification.attribute_type.canonical_name, modification.values)


def publish_saved_data(source: Source, saved: SavedSource, schema_digest: bytes) -> None:
    """Publish the entries and modifications of `saved` as those of `source`."""
    parser = source.publisher.create_parser()
    modifications = {dn: list(_load_modifications(edits, parser)) for dn, edits in saved.modifications.items()}
    entries = _load_entries(saved, parser, schema_digest)
    source.set_peer_health(DataHealth(stale_subtrees=saved.stale_subtrees))
    source.publisher.restore_entries(entries, modifications, saved.stale_until)
    if saved.hold_seconds is not None and saved.stale_until:
        source.publisher.extend_hold(source.spec.hold_seconds - saved.hold_seconds)
    source.publisher.delete_expired_entries()


def _load_modifications(saved_modifications: list[SavedModification], parser: EntryParser) -> Iterator[Modification]:
    for operation, attribute_name, values in saved_modifications:
        attribute_type = parser.register_attribute(attribute_name)
        if attribute_type:
            if attribute_type.name == "objectClass":
                for class_name in values:
                    parser.names.resolve_class(class_name)
            yield Modification(operation, attribute_type, values)


def _load_entries(saved: SavedSource, parser: EntryParser, schema_digest: bytes) -> Iterator[Entry]:
    # Only the parser registers names, and counts them against the source.
    if saved.schema_digest == schema_digest and not saved.auto_registered_names:
        schema = parser.schema
        layouts = [get_layout(tuple(schema[name.decode()] for name in names)) for names in saved.layouts]
        intern_offsets = dict[bytes, bytes]().setdefault
        for normalized_dn, encoded, layout_index, offsets in saved.entries:
            yield Entry(normalized_dn, encoded, layouts[layout_index], intern_offsets(offsets, offsets))
        return
    for _, encoded, _, _ in saved.entries:
        content_start, _ = ber.get_content_range(encoded)
        entry = parser.parse_ldap_entry(*messages.split_entry(encoded[content_start:]))
        if entry:
            yield entry
