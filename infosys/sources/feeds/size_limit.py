"""Reads a search result that is larger than the server's size limit."""

import re

from infosys.ldap import ber, controls, framing, messages
from infosys.ldap.filter_parser import AND, encode_filter
from infosys.ldap.messages import SearchRequest
from infosys.ldap.result import ResultCode
from infosys.sources.feeds.ldap_client import LdapConnection, Response

_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UUID_ATTRIBUTE = messages.encode_attribute_list(["entryUUID"])


async def search_in_parts(connection: LdapConnection, request: SearchRequest, part_size: int) -> Response | None:
    """Return the complete response to `request`, or None if the server offers no way to get it.

    `part_size` is the number of entries that the server returned before it reported its limit.
    """
    return await _search_by_pages(connection, request, part_size) or await _search_by_uuid_ranges(connection, request)


async def _search_by_pages(connection: LdapConnection, request: SearchRequest, page_size: int) -> Response | None:
    """Use the paged results control (RFC 2696)."""
    combined = Response()
    cookie = b""
    while True:
        page = await connection.execute_request(request.encode(), [controls.build_paging_control(cookie, page_size)])
        if page.result.code:
            return None
        combined.entries += page.entries
        combined.references += page.references
        cookie = _get_paging_cookie(page.encoded_controls)
        if not cookie:
            return combined


def _get_paging_cookie(encoded_controls: bytes) -> bytes:
    for control in framing.decode_controls(encoded_controls):
        if control.oid == controls.PAGING:
            _, cookie = controls.decode_paging(control.value)
            return cookie
    return b""


async def _search_by_uuid_ranges(connection: LdapConnection, request: SearchRequest) -> Response | None:
    """Split the search by entryUUID (RFC 4530), because slapd's `sizelimit` also limits the total of all pages."""
    combined = Response()
    ranges = [(b"", b"")]  # the inclusive lower and the exclusive upper bound; empty for none
    while ranges:
        lower_bound, upper_bound = ranges.pop()
        range_request = request._replace(filter=_restrict_filter(request.filter, lower_bound, upper_bound))
        sample = await connection.execute_request(range_request._replace(attributes=_UUID_ATTRIBUTE).encode())
        if sample.result.code == ResultCode.SIZE_LIMIT_EXCEEDED:
            median = _find_median_uuid(sample.entries)
            if median is None or median == lower_bound:
                return None
            ranges += [(median, upper_bound), (lower_bound, median)]
            continue
        part = await connection.execute_request(range_request.encode())
        if part.result.code:
            return None
        combined.entries += part.entries
        combined.references += part.references
    # A server that cannot order UUIDs evaluates each range as Undefined, and returns nothing.
    return combined if combined.entries else None


def _restrict_filter(encoded_filter: bytes, lower_bound: bytes, upper_bound: bytes) -> bytes:
    terms = [encoded_filter]
    if lower_bound:
        terms.append(encode_filter(f"(entryUUID>={lower_bound.decode()})"))
    if upper_bound:
        terms.append(encode_filter(f"(!(entryUUID>={upper_bound.decode()}))"))
    return ber.encode_sequence(*terms, tag=AND)


def _find_median_uuid(entries: list[bytes]) -> bytes | None:
    """Return None unless each of `entries` has a UUID."""
    uuids = []
    for entry in entries:
        _, attributes = messages.split_entry(entry)
        values = [value for attribute in attributes for value in messages.decode_attribute(attribute)[1]]
        if len(values) != 1 or not _UUID.fullmatch(values[0].lower()):
            return None
        uuids.append(values[0].lower())
    return sorted(uuids)[len(uuids) // 2] if uuids else None
