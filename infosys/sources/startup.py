"""Decides when a starting node has enough data to open its LDAP port."""

from collections.abc import Iterable

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from infosys.runtime.timer import Timer
from infosys.sources.source import OVERDUE_SECONDS, RunState, Source


class StartupBarrier:
    """Fires `opened` when each periodic source in `sources` has data or has failed.

    It also fires when no further source has finished for OVERDUE_SECONDS, unless a required source has no data.
    """

    def __init__(self, clock: IReactorTime, sources: Iterable[Source]) -> None:
        self.opened = Deferred[None]()
        self._pending_sources = set(filter(_is_pending, sources))
        self._timer = Timer(clock)
        if self._pending_sources:
            self._timer.schedule(OVERDUE_SECONDS, self._open_if_ready)
        else:
            self.opened.callback(None)

    def update_source(self, source: Source) -> None:
        """Take account of `source`, which is new, has changed or has been closed."""
        if self.opened.called or _is_pending(source) == (source in self._pending_sources):
            return
        self._pending_sources ^= {source}
        self._timer.schedule(OVERDUE_SECONDS if self._pending_sources else 0, self._open_if_ready)

    def cancel(self) -> None:
        """Stop waiting, without firing `opened`."""
        self._timer.cancel()

    def _open_if_ready(self) -> None:
        if any(source.is_publishing or source.spec.is_required for source in self._pending_sources):
            self._timer.schedule(OVERDUE_SECONDS, self._open_if_ready)
        else:
            self.opened.callback(None)


def _is_pending(source: Source) -> bool:
    spec = source.spec
    if spec.on_demand or spec.reads_own_node or source.run_state is RunState.CLOSED:
        return False
    return source.last_success is None and (spec.is_required or not source.runs)
