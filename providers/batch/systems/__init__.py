"""A reader for each batch system. Each module without a leading underscore is one, named as in `--system`."""

import os


def list_system_names() -> list[str]:
    """Return the valid values of `--system`, without importing any reader."""
    file_names = os.listdir(__path__[0])
    return sorted(name.removesuffix(".py") for name in file_names if name.endswith(".py") and name[0] not in "_.")
