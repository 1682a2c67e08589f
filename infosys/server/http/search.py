"""`GET /api/search`: an LDAP search with a JSON result."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from infosys.directory.entry import Entry, EntryLayout, decode_values
from infosys.errors import UserError
from infosys.glue.conversion import batch_by_size
from infosys.ldap import matching_rules
from infosys.ldap.messages import Scope
from infosys.ldap.schema import AttributeType, Schema
from infosys.server.http.messages import JSON, Request, Response, compute_etag
from infosys.steps import Steps

# A longer result is not buffered for each client. Its ETag changes with any change in the directory.
_MAX_BUFFERED_ENTRIES = 8192
_HASHED_BYTES_PER_STEP = 1024 * 1024
# Short attributes, such as classes, states and counts, recur all over a grid, so their JSON is cached.
_MAX_CACHED_ATTRIBUTE_BYTES = 200
_MAX_LIMIT_DIGITS = 9


async def search_entries(request: Request) -> Response:
    """Return the entries that the query parameters of `request` select."""
    request.reject_unknown_parameters("base", "scope", "filter", "attributes", "limit")
    base = request.get_parameter("base")
    scope = _parse_scope(request.get_parameter("scope", "sub"))
    limit = _parse_limit(request.get_parameter("limit", "0"))
    view = await request.wait_for_view(base, scope)
    filter_text = request.get_parameter("filter") or "(objectClass=*)"
    result = await request.run_steps(view.search_text(base, scope, filter_text))
    total = len(result.nodes)
    entry_count = min(total, limit or total)
    entries: Iterable[Entry] = islice(result.entries, entry_count)
    if entry_count <= _MAX_BUFFERED_ENTRIES:
        entries = list(entries)
        etag = compute_etag((await request.run_steps(_hash_entries(entries)), total))
    else:
        await request.context.scheduler.wait_for_slice(request.client_key)
        cache_keys = tuple(snapshot.cache_key for snapshot in view.get_source_snapshots().values())
        etag = compute_etag((result.version, cache_keys, total))
    attribute_names = {name.strip() for name in ",".join(request.query.get("attributes", ())).split(",")} - {""}
    encode_entry = _build_entry_encoder(view.schema, attribute_names)
    return Response(_stream_result(total, entries, encode_entry), JSON, etag=etag)


def _parse_scope(text: str) -> Scope:
    if text.upper() not in Scope.__members__:
        raise UserError(f"invalid scope {text!r}; expected base, one, sub or children")
    return Scope[text.upper()]


def _parse_limit(text: str) -> int:
    if not text.isdecimal() or len(text) > _MAX_LIMIT_DIGITS:
        raise UserError(f"invalid limit {text!r}; expected a number of entries, or 0 for all")
    return int(text)


def _hash_entries(entries: list[Entry]) -> Steps[bytes]:
    """Hash the result itself, so that its ETag stays valid while other parts of the grid change."""
    result_hash = hashlib.sha256()
    for batch in batch_by_size(entries, _HASHED_BYTES_PER_STEP):
        result_hash.update(b"".join([entry.encoded for entry in batch]))
        yield
    return result_hash.digest()


def _stream_result(total: int, entries: Iterable[Entry], encode_entry: Callable[[Entry], bytes]) -> Iterator[bytes]:
    yield b'{"total":%d,"entries":[' % total
    for index, batch in enumerate(batch_by_size(entries)):
        if index > 0:
            yield b""
            yield b","
        yield b",".join(map(encode_entry, batch))
    yield b"]}"


def _build_entry_encoder(schema: Schema, attribute_names: set[str]) -> Callable[[Entry], bytes]:
    selects_all = not attribute_names or "*" in attribute_names
    selected_types: set[AttributeType] = set()
    for name in attribute_names:
        attribute_type = schema.find_attribute(name.encode())
        if attribute_type is not None:
            selected_types.update(attribute_type.get_type_and_subtypes())

    @lru_cache(1024)
    def select_attributes(layout: EntryLayout) -> list[tuple[int, AttributeType]]:
        return [
            (index, attribute_type)
            for index, attribute_type in enumerate(layout.attribute_types)
            if selects_all or attribute_type in selected_types
        ]

    def encode_entry(entry: Entry) -> bytes:
        members = []
        for index, attribute_type in select_attributes(entry.layout):
            attribute = entry.get_attribute_at(index)
            encode = _encode_cached_member if len(attribute) < _MAX_CACHED_ATTRIBUTE_BYTES else _encode_member
            members.append(encode(attribute_type, attribute))
        return b'{"dn":%s,"attributes":{%s}}' % (msgspec.json.encode(entry.dn), b",".join(members))

    return encode_entry


def _encode_member(attribute_type: AttributeType, attribute: bytes) -> bytes:
    """Encode `"name":value`. The schema decides the JSON type, so it is the same in every entry."""
    values: list[Any] = decode_values(attribute)
    if attribute_type.syntax == matching_rules.INTEGER:
        values = [int(value) for value in values]
    elif attribute_type.syntax == matching_rules.BOOLEAN:
        values = [value == b"TRUE" for value in values]
    elif attribute_type.syntax in matching_rules.BINARY_SYNTAXES:
        values = [base64.b64encode(value).decode() for value in values]
    else:
        values = [value.decode(errors="replace") for value in values]
    encoded_value = msgspec.json.encode(values[0] if attribute_type.is_single_valued else values)
    return b'"%s":%s' % (attribute_type.canonical_name, encoded_value)


_encode_cached_member = lru_cache(4096)(_encode_member)
