"""Waiting for the directory to change."""

from functools import cache

from twisted.internet.defer import Deferred

from infosys.runtime.timer import Timer
from infosys.server.context import ServerContext

# The changes within this time wake the waiters once, and never in the middle of an update of the tree.
_COALESCING_SECONDS = 0.1


class ChangeNotifier:
    """Wakes the coroutines that wait for a new version of the tree in `context`."""

    def __init__(self, context: ServerContext) -> None:
        self._reactor = context.reactor
        self._tree = context.directory.tree
        self._waiters: set[Deferred[None]] = set()
        self._timer = Timer(context.reactor)
        self._tree.add_listener(self._schedule_notification)

    async def wait_for_change(self, known_version: int, timeout_seconds: float) -> None:
        """Return when the version of the tree differs from `known_version`, or after `timeout_seconds`."""
        waiter = Deferred[None]()
        self._waiters.add(waiter)
        if self._tree.version != known_version:
            self._schedule_notification()
        timeout = Timer(self._reactor)
        timeout.schedule(timeout_seconds, lambda: waiter.callback(None))
        try:
            await waiter
        finally:
            timeout.cancel()
            self._waiters.remove(waiter)

    def _schedule_notification(self, changes: object = None) -> None:
        if self._waiters and self._timer.due_time is None:
            self._timer.schedule(_COALESCING_SECONDS, self._notify_waiters)

    def _notify_waiters(self) -> None:
        for waiter in list(self._waiters):
            if not waiter.called:
                waiter.callback(None)


get_change_notifier = cache(ChangeNotifier)
