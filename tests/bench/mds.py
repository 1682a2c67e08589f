"""Time a one-host GRIS and a GIIS of five under 600 clients, and measure an idle GRIS.

As in Zhang and Schopf's study of MDS-2, each client connects, fetches everything, waits a second and begins again.
"""

import asyncio
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from infosys.ldap import messages
from infosys.ldap.client import FINAL_RESPONSE_TAGS, ClientCodec
from tests.bench.measurement import format_latencies, get_cpu_seconds, get_resident_mib
from tests.support.processes import run_infosys, start_node, wait_until

CLIENTS = 600
SECONDS = 10


async def fetch_entry_count(port, base):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    client = ClientCodec()
    entry_count = 0
    for request in messages.encode_simple_bind(), messages.SearchRequest(base).encode():
        writer.write(client.encode_request(request))
        tags = [0]
        while tags[-1] not in FINAL_RESPONSE_TAGS:
            data = await reader.read(1 << 20)
            assert data, "the server closed a connection"
            tags += [response.tag for response in client.decode_responses(data)]
        entry_count += tags.count(messages.SEARCH_ENTRY)
    writer.close()
    return entry_count


async def measure_clients(label, port, base):
    expected = await fetch_entry_count(port, base)
    latencies = []
    end_time = time.monotonic() + SECONDS

    async def run_client():
        await asyncio.sleep(random.random())
        while (start_time := time.monotonic()) < end_time:
            assert await fetch_entry_count(port, base) == expected
            latencies.append((time.monotonic() - start_time) * 1e3)
            await asyncio.sleep(1)

    await asyncio.gather(*(run_client() for _ in range(CLIENTS)))
    print(f"{label}, {expected} entries: {len(latencies) / SECONDS:.0f} /s, {format_latencies(latencies)}")


def main():
    with start_node() as node:
        asyncio.run(fetch_entry_count(node.port, b"Mds-Vo-name=site,o=grid"))
        time.sleep(2)
        cpu_before = get_cpu_seconds(node)
        time.sleep(SECONDS)
        cpu_seconds = get_cpu_seconds(node) - cpu_before
        print(f"an idle node: {get_resident_mib(node)} MiB, {cpu_seconds:.2f} CPU s in {SECONDS} s")
        asyncio.run(measure_clients("GRIS", node.port, b"Mds-Vo-name=local,o=grid"))
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:

        def start_configured_node(name, text):
            (path := Path(directory, name)).write_text(text)
            return stack.enter_context(start_node("-c", path))

        giis = start_configured_node("giis", "giis: {policy: (Mds-Service-hn=127.0.0.1)}")
        for number in range(5):
            start_configured_node(
                f"gris{number}",
                f"hostname: n{number}.example.org\ngris:\nregister: {{giis: '{giis.url}/Mds-Vo-name=site,o=grid'}}",
            )
        wait_until(lambda: giis.log.count("registered with GIIS") == 5)
        asyncio.run(measure_clients("GIIS of five", giis.port, b"Mds-Vo-name=site,o=grid"))
    for command in "serve", "status", "search", "watch", "sql", "match", "validate", "provide":
        start_time = time.monotonic()
        run_infosys(command, "--help")
        print(f"infosys {command} --help: {time.monotonic() - start_time:.2f} s")


if __name__ == "__main__":
    main()
