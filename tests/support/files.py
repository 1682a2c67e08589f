"""Writers of the data files, scripts and configurations that tests give to a node."""

import json
import os


def write_file(path, content, mode=0o644):
    """Replace `path` atomically with `content`, which is text or bytes, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_file = path.with_name(f".{path.name}.tmp")
    temporary_file.write_bytes(content if isinstance(content, bytes) else content.encode())
    temporary_file.chmod(mode)
    temporary_file.replace(path)
    return path


def write_script(path, body):
    """Write an executable shell script, and return `path`."""
    return write_file(path, f"#!/bin/sh\n{body}\n", 0o755)


def write_config(path, **settings):
    """Write a YAML configuration, and return `path`.

    Under root it sets `user: root`, unless `settings` name a user, so that the node can read the test's files.
    """
    if os.getuid() == 0:
        settings = {"user": "root"} | settings
    return write_file(path, json.dumps(settings, default=str))
