"""Many GRISes in one process: each has a loopback port, one host's entries, and keeps itself registered."""

import asyncio
import socket
import time
from functools import partial
from itertools import cycle

from infosys.config.settings import LdapUrl, RegistrationSettings
from infosys.ldap import controls, framing, messages
from infosys.ldap.framing import MessageFramer
from infosys.ldap.messages import SUCCESS, SearchRequest
from infosys.ldap.result import ResultCode
from infosys.sources.grrp.messages import encode_registration
from tests.bench.measurement import raise_descriptor_limit

ENTRIES_PER_HOST = 15  # as many as the bundled host providers give
REGISTRATION_SECONDS = 60


def is_dead(number):
    return number % 10 == 9


def build_host_entries(number):
    host = f"Mds-Host-hn=host{number}.example.org,Mds-Vo-name=local,o=grid"
    entries = {host: {"objectClass": "MdsHost", "Mds-Host-hn": f"host{number}.example.org"}}
    for index in range(1, ENTRIES_PER_HOST):
        sizes = {"Mds-Fs-sizeMB": "100000", "Mds-Fs-freeMB": str(number * index), "Mds-Fs-mount": f"/data{index}"}
        entries[f"Mds-Device-name=disk{index},{host}"] = {
            "objectClass": "MdsFs",
            "Mds-Device-name": f"disk{index}",
        } | sizes
    return [
        messages.encode_entry(
            dn.encode(),
            b"".join(messages.encode_attribute(name.encode(), [value.encode()]) for name, value in fields.items()),
        )
        for dn, fields in entries.items()
    ]


class GrisProtocol(asyncio.Protocol):
    def __init__(self, entries, pushes_changes):
        self._entries, self._pushes, self._framer = entries, pushes_changes, MessageFramer(1 << 16)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        for message_id, tag, content, request_controls in self._framer.feed(data):
            if tag == messages.BIND:
                replies = [SUCCESS.encode(messages.BIND_RESPONSE)]
            elif tag != messages.SEARCH:
                replies = []
            elif not SearchRequest.decode(content).base.endswith(b"o=grid"):
                replies = [messages.LdapResult(ResultCode.NO_SUCH_OBJECT).encode(messages.SEARCH_DONE)]
            elif request_controls and self._pushes:
                replies = [
                    entry + controls.encode_sync_add_controls(index.to_bytes(16))
                    for index, entry in enumerate(self._entries)
                ]
                replies.append(controls.encode_refresh_done(b"cookie", True))
            else:
                replies = [*self._entries, SUCCESS.encode(messages.SEARCH_DONE)]
            self._transport.write(framing.encode_messages(message_id, replies))


async def send_registration(giis, port, timing):
    reader, writer = await asyncio.open_connection(giis.parsed.host, giis.parsed.port)
    writer.write(
        framing.encode_message(
            1, encode_registration(RegistrationSettings(giis=giis, **timing), "127.0.0.1", port, time.time())
        )
    )
    ((_, _, content, _),) = MessageFramer(1 << 16).feed(await reader.read(1 << 16))
    messages.LdapResult.decode(content).raise_for_code()
    writer.close()


async def serve_registrants(giis, count, pushes_changes, timing, registered):
    """Half of the dead registrants refuse connections. The others accept them and never respond."""
    sockets, servers = [socket.socket() for _ in range(count)], []
    for number, listener in enumerate(sockets):
        listener.bind(("127.0.0.1", 0))
        if not is_dead(number):
            create_protocol = partial(GrisProtocol, build_host_entries(number), pushes_changes)
            servers.append(await asyncio.get_running_loop().create_server(create_protocol, sock=listener))
        elif number % 20 == 9:
            listener.listen(100)
        await send_registration(giis, listener.getsockname()[1], timing)
    registered.set()
    for listener in cycle(sockets):
        await asyncio.sleep(REGISTRATION_SECONDS / count)
        await send_registration(giis, listener.getsockname()[1], timing)


def run_registrants(giis, count, pushes_changes, timing, registered):
    raise_descriptor_limit()
    asyncio.run(serve_registrants(LdapUrl(giis), count, pushes_changes, timing, registered))
