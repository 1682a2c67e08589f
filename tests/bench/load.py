"""Replays searches with ldapload.c, a client that is fast enough not to limit the measured rate."""

import json
import subprocess
from pathlib import Path


def compile_program(directory, name):
    """Return the executable for NAME.c, which is built in `directory` unless it is already there."""
    program = directory / name
    if not program.exists():
        subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name(f"{name}.c")], check=True)
    return program


def replay_searches(directory, port, searches, connection_count, seconds, reconnect=True, repeat=False):
    """Send `searches` to `port` for `seconds`, and return the figures that ldapload prints.

    With `reconnect`, each search has its own connection. Without `repeat`, each has a unique filter.
    """
    requests_path = directory / "requests"
    requests = [search.encode(repeat) for search in searches]
    requests_path.write_bytes(b"".join(len(request).to_bytes(4) + request for request in requests))
    arguments = [port, requests_path, connection_count, seconds, "1" if reconnect else "0"]
    command = [compile_program(directory, "ldapload"), *map(str, arguments)]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    if figures["errors"]:
        raise SystemExit(f"{figures['errors']} searches failed on port {port}")
    return figures
