"""The interface of the modules in `systems`, and their loader."""

import importlib
from typing import Protocol, cast

from infosys.providers.batch import systems
from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import Cluster
from infosys.providers.batch.settings import Settings


class Reader(Protocol):
    # The name of the batch system in GLUE 2.
    PRODUCT: str
    # Its name in IDs.
    LRMS: str

    def read(self, commands: Commands, settings: Settings) -> Cluster:
        """Return the state of the cluster. Output that cannot be parsed may raise ValueError or LookupError."""


def load_reader(system_name: str) -> Reader:
    """Import the reader for `system_name`."""
    return cast(Reader, importlib.import_module(f"{systems.__name__}.{system_name}"))
