"""Fake site BDIIs in a thread of the test. Each has its own port, and can be made to fail in several ways."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cache, partial

from infosys.directory.entry_parser import EntryParser
from infosys.ldap import framing, messages
from infosys.ldap.result import ResultCode
from infosys.ldap.schema_parser import load_schema
from tests.bench.make_grid import SyntheticSite


class SiteMode(Enum):
    HEALTHY = auto()
    HANGING = auto()
    SLOW = auto()  # sends ten bytes a second
    NOT_LDAP = auto()
    DISCONNECTING = auto()  # in the middle of a response
    SIZE_LIMITED = auto()  # returns two entries, and supports no paging
    RESTARTED = auto()  # has only its base entries


@cache
def get_schema():
    return load_schema(())


def build_site_ldif(number):
    """Return the name of the synthetic site `number`, and its entries as its own BDII has them."""
    site = SyntheticSite(number, 1, 0, datetime.now(UTC))
    text = site.render_ldif().replace(",Mds-Vo-name=local,o=grid", ",o=grid")
    return site.name, text.replace(",GLUE2GroupID=grid,o=glue", ",o=glue")


class FakeSite:
    """Answers a search with all its entries below the base, whatever the filter. It has no root DSE."""

    def __init__(self, name, ldif):
        self.name = name
        self.mode = SiteMode.HEALTHY
        self.entries = []  # the normalized DN and the encoding of each
        self.stalled_request_count = 0
        self.add_entries(ldif)

    def add_entries(self, ldif):
        parsed_entries = EntryParser(get_schema()).parse_ldif(ldif.encode())
        self.entries = self.entries + [(entry.normalized_dn, entry.encoded) for entry in parsed_entries]

    def build_responses(self, tag, content):
        if tag == messages.BIND:
            return [messages.SUCCESS.encode(messages.BIND_RESPONSE)]
        if tag != messages.SEARCH:
            return []
        _, base = get_schema().dn_normalizer.parse(messages.SearchRequest.decode(content).base)
        matches = [encoded for normalized_dn, encoded in self.entries if base and normalized_dn.startswith(base)]
        result_code = ResultCode.SUCCESS if matches else ResultCode.NO_SUCH_OBJECT
        if self.mode == SiteMode.SIZE_LIMITED:
            matches = matches[:2]
            result_code = ResultCode.SIZE_LIMIT_EXCEEDED
        elif self.mode == SiteMode.RESTARTED:
            matches = matches[:1]
        return [*matches, messages.LdapResult(result_code).encode(messages.SEARCH_DONE)]


async def _serve_connection(site, reader, writer):
    framer = framing.MessageFramer(1 << 20)
    with suppress(ConnectionError, asyncio.CancelledError):
        while data := await reader.read(1 << 16):
            for message_id, tag, content, _ in framer.feed(data):
                responses = site.build_responses(tag, content)
                encoded = b"".join(framing.encode_message(message_id, response) for response in responses)
                await _send_response(site, writer, encoded, has_entries=len(responses) > 1)
    writer.close()


async def _send_response(site, writer, encoded, has_entries):
    if site.mode == SiteMode.HANGING:
        site.stalled_request_count += 1
    elif site.mode == SiteMode.NOT_LDAP:
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    elif site.mode == SiteMode.DISCONNECTING and has_entries:
        writer.write(encoded[: len(encoded) // 2])
        writer.close()
    elif site.mode == SiteMode.SLOW and has_entries:
        site.stalled_request_count += 1
        for byte in encoded:
            writer.write(bytes([byte]))
            await writer.drain()
            await asyncio.sleep(0.1)
    else:
        writer.write(encoded)


@contextmanager
def serve_sites(sites):
    """Yield the URL list of `sites`. Each gets its `url`, and `refuse_connections`, which closes its port."""
    loop = asyncio.new_event_loop()
    servers = []
    for site in sites:
        server = loop.run_until_complete(asyncio.start_server(partial(_serve_connection, site), "127.0.0.1", 0))
        servers.append(server)
        site.url = f"ldap://127.0.0.1:{server.sockets[0].getsockname()[1]}/mds-vo-name={site.name},o=grid"
        site.refuse_connections = partial(loop.call_soon_threadsafe, server.close)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield "".join(f"{site.name} {site.url}\n" for site in sites)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        for server in servers:
            server.close()
        tasks = asyncio.all_tasks(loop)
        for task in tasks:
            task.cancel()
        if tasks:
            loop.run_until_complete(asyncio.wait(tasks))
        loop.close()
