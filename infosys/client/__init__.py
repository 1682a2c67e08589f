"""A typed, blocking client: list queues, match jobs, search and watch by URL. docs/client.md describes it.

The exports load on first use, because the search commands import this package and must start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from infosys.errors import UserError
from infosys.ldap.result import LdapError

if TYPE_CHECKING:
    from infosys.client.api import list_queues, match_job, search_entries, watch_entries, watch_queues
    from infosys.client.ldap import SearchEntry, ServerUnreachableError
    from infosys.client.watch import EntryChange
    from infosys.glue.queue_record import QueueRecord

__all__ = [
    "EntryChange",
    "LdapError",
    "QueueRecord",
    "SearchEntry",
    "ServerUnreachableError",
    "UserError",
    "list_queues",
    "match_job",
    "search_entries",
    "watch_entries",
    "watch_queues",
]

_MODULES_BY_EXPORT = {
    "EntryChange": "infosys.client.watch",
    "QueueRecord": "infosys.glue.queue_record",
    "SearchEntry": "infosys.client.ldap",
    "ServerUnreachableError": "infosys.client.ldap",
    "list_queues": "infosys.client.api",
    "match_job": "infosys.client.api",
    "search_entries": "infosys.client.api",
    "watch_entries": "infosys.client.api",
    "watch_queues": "infosys.client.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_EXPORT[name]), name)
