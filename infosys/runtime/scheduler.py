"""Cooperative scheduling: long tasks run in time slices of a few milliseconds, between reactor iterations."""

import math
import time
from collections import OrderedDict, deque
from collections.abc import Hashable

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from infosys.steps import Steps, Task

# Much longer than the overhead of a reactor iteration, and short enough not to delay a look-up noticeably.
SLICE_SECONDS = 0.003
# Requests are handled on arrival until an iteration has lasted this long. The remaining ones wait for a slice.
ITERATION_SECONDS = 0.02


class FairScheduler:
    """Gives all waiting tasks together one time slice in each reactor iteration.

    Clients are served round-robin by `client_key`, so a client gains nothing from concurrent requests. The key None
    stands for the node's own work.
    """

    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock
        self._waiters_by_client: OrderedDict[Hashable, deque[Deferred[None]]] = OrderedDict()
        self._waiter_count = 0
        self._is_slice_scheduled = False
        self._slice_end_time = 0.0
        self._iteration_start_time = math.inf  # a fake clock has no iterations

    def begin_iteration(self) -> None:
        """Record that the reactor has started to handle a batch of events."""
        self._iteration_start_time = time.perf_counter()

    def is_busy(self) -> bool:
        """Return whether a task that is known to be long should wait for a slice before it starts."""
        return self._waiter_count > 0 or self.is_iteration_overdue(SLICE_SECONDS)

    def is_iteration_overdue(self, seconds: float = ITERATION_SECONDS) -> bool:
        """Return whether the reactor iteration has lasted more than `seconds` and no slice is in progress."""
        now = time.perf_counter()
        return now > self._iteration_start_time + seconds and now > self._slice_end_time

    def wait_for_slice(self, client_key: Hashable = None) -> Deferred[None]:
        """Return a Deferred that fires when the client `client_key` may run. It can be cancelled."""
        waiter = Deferred[None](lambda cancelled_waiter: None)
        self._waiters_by_client.setdefault(client_key, deque()).append(waiter)
        self._waiter_count += 1
        self._schedule_slice()
        return waiter

    async def run_steps[T](self, steps: Steps[T], client_key: Hashable = None) -> T:
        """Run the generator `steps` in the slices of `client_key` and return its result. Step one runs at once."""
        task = Task(steps)
        while not task.advance():
            if time.perf_counter() > self._slice_end_time:
                await self.wait_for_slice(client_key)
        return task.result

    def _schedule_slice(self) -> None:
        if self._waiters_by_client and not self._is_slice_scheduled:
            self._is_slice_scheduled = True
            self._clock.callLater(0, self._run_slice)

    def _run_slice(self) -> None:
        self._slice_end_time = time.perf_counter() + SLICE_SECONDS
        for _ in range(self._waiter_count):
            client_key, waiters = self._waiters_by_client.popitem(last=False)
            waiter = waiters.popleft()
            self._waiter_count -= 1
            if waiters:
                self._waiters_by_client[client_key] = waiters
            if not waiter.called:
                waiter.callback(None)
            if time.perf_counter() > self._slice_end_time:
                break
        self._is_slice_scheduled = False
        self._schedule_slice()
