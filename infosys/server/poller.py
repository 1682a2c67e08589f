"""Polls all client sockets through one epoll descriptor, which is registered with Twisted's reactor.

The reactor sets up a logging context for each event that it dispatches. Here that cost is paid once for a batch of
events, and small replies are sent together at the end of the batch.
"""

import logging
import select
from time import perf_counter
from typing import Any, Protocol

from twisted.internet.interfaces import IReadDescriptor
from twisted.python.failure import Failure
from zope.interface import implementer

from infosys.runtime.scheduler import FairScheduler
from infosys.runtime.timer import Timer

log = logging.getLogger(__name__)

_MAX_EVENTS_PER_BATCH = 256
# While sockets stay ready, batches follow each other for this long before the reactor runs its timers.
_MAX_DISPATCH_SECONDS = 0.001


class SocketHandler(Protocol):
    def handle_events(self, event_mask: int) -> None:
        """Handle the epoll events in `event_mask`."""

    def handle_failure(self, reason: Failure) -> None:
        """Handle `reason`: an exception from this handler, or the shutdown of the reactor."""


class BufferedSocketHandler(SocketHandler, Protocol):
    def flush(self) -> None:
        """Send buffered output."""


@implementer(IReadDescriptor)
class SocketPoller:
    def __init__(self, reactor: Any, scheduler: FairScheduler) -> None:
        self._scheduler = scheduler
        self._epoll = select.epoll()
        self._handlers: dict[int, SocketHandler] = {}
        self._handlers_to_flush: list[BufferedSocketHandler] = []
        self._is_flush_scheduled = False
        self._flush_timer = Timer(reactor)
        reactor.addReader(self)

    def register(self, descriptor: int, handler: SocketHandler) -> None:
        """Call `handler` when `descriptor` is readable."""
        self._epoll.register(descriptor, select.EPOLLIN)
        self._handlers[descriptor] = handler

    def set_event_mask(self, descriptor: int, event_mask: int) -> None:
        """Watch `descriptor` for the events in `event_mask`. Errors and hang-ups are always reported."""
        self._epoll.modify(descriptor, event_mask)

    def unregister(self, descriptor: int) -> None:
        """Stop watching `descriptor`, which must still be open."""
        del self._handlers[descriptor]
        self._epoll.unregister(descriptor)

    def schedule_flush(self, handler: BufferedSocketHandler) -> None:
        """Flush `handler` after the current batch of events or, if called from a timer, as soon as possible."""
        self._handlers_to_flush.append(handler)
        if not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._flush_timer.schedule(0, self._flush_from_timer)

    def _flush_from_timer(self) -> None:
        self._flush_handlers()
        self._is_flush_scheduled = False

    def _flush_handlers(self) -> None:
        # A flush can resume a producer, which can append to the list. The loop includes those handlers.
        for handler in self._handlers_to_flush:
            try:
                handler.flush()
            except Exception:
                _report_failure(handler)
        self._handlers_to_flush.clear()

    def _dispatch_batch(self) -> bool:
        """Handle the sockets that are ready. Return False if there were none."""
        events = self._epoll.poll(0, _MAX_EVENTS_PER_BATCH)
        for descriptor, event_mask in events:
            handler = self._handlers.get(descriptor)
            if handler is not None:
                try:
                    handler.handle_events(event_mask)
                except Exception:
                    _report_failure(handler)
        self._flush_handlers()
        return bool(events)

    # IReadDescriptor

    def doRead(self) -> None:
        self._scheduler.begin_iteration()
        deadline = perf_counter() + _MAX_DISPATCH_SECONDS
        self._is_flush_scheduled = True
        while self._dispatch_batch() and perf_counter() < deadline:
            pass
        self._is_flush_scheduled = False

    def fileno(self) -> int:
        return self._epoll.fileno()

    def logPrefix(self) -> str:
        return "clients"

    def connectionLost(self, reason: Failure) -> None:
        for handler in list(self._handlers.values()):
            handler.handle_failure(reason)


def _report_failure(handler: SocketHandler) -> None:
    log.exception("internal error while serving a connection")
    handler.handle_failure(Failure())
