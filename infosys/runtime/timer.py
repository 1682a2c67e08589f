"""A reusable one-shot timer."""

import math
from collections.abc import Callable

from twisted.internet.interfaces import IDelayedCall, IReactorTime


class Timer:
    """At most one delayed call. It can be rescheduled or cancelled whether or not it is pending."""

    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        self._delayed_call: IDelayedCall | None = None

    @property
    def due_time(self) -> float | None:
        """The time of the pending call, or None if no call is pending."""
        if self._delayed_call and self._delayed_call.active():
            return self._delayed_call.getTime()
        return None

    def schedule(self, delay_seconds: float, callback: Callable[[], object]) -> None:
        """Replace the pending call with a call of `callback` after `delay_seconds`. An infinite delay only cancels."""
        self.cancel()
        if delay_seconds < math.inf:
            self._delayed_call = self._clock.callLater(max(delay_seconds, 0), callback)

    def cancel(self) -> None:
        """Cancel the pending call, if there is one."""
        if self._delayed_call and self._delayed_call.active():
            self._delayed_call.cancel()
        self._delayed_call = None
