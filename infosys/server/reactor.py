"""Twisted's epoll reactor, with timers that are not affected by a step of the system clock."""

# mypy: allow-untyped-calls

import time
from typing import Any

from twisted.internet import main
from twisted.internet.epollreactor import EPollReactor

_MIN_CLOCK_STEP_SECONDS = 1


class Reactor(EPollReactor):
    """Twisted schedules timers by the system clock. If that were set back one hour, no source would run for an hour."""

    def __init__(self) -> None:
        self._clock_offset = time.time() - time.monotonic()
        super().__init__()

    def seconds(self) -> float:
        """Return the system time. If the clock has stepped, first shift all timers by the same amount."""
        now = time.time()
        clock_step = now - time.monotonic() - self._clock_offset
        if abs(clock_step) > _MIN_CLOCK_STEP_SECONDS:
            self._clock_offset += clock_step
            for delayed_call in self.getDelayedCalls():
                delayed_call.delay(clock_step)
        return now

    def timeout(self) -> float | None:
        self.seconds()  # shift the timers before the base class reads the earliest one
        return super().timeout()


def install_reactor() -> Any:
    """Create a `Reactor`, install it as Twisted's global reactor, and return it."""
    reactor = Reactor()
    main.installReactor(reactor)
    return reactor
