"""LDAP operations as generators, and the state of one that has to wait.

An operation yields None to wait for its next time slice, or a Deferred to wait for that. It ends by writing its
response or by raising LdapError. Most operations end without waiting, and then need no timer and no Deferred.
"""

from collections.abc import Callable, Generator
from typing import Any

from twisted.internet.defer import Deferred

from infosys.ldap.result import LdapError, ResultCode
from infosys.runtime.timer import Timer
from infosys.server.address_counter import ClientKey
from infosys.server.context import ServerContext


class TimeLimit(int):
    """The time limit of an operation in seconds, which it yields before it first waits. 0 is the server's maximum."""

    __slots__ = ()


type WaitingSteps[T] = Generator[Deferred[Any] | TimeLimit | None, None, T]
type OperationSteps = WaitingSteps[None]


class SuspendedOperation:
    """Runs the rest of an operation that has yielded."""

    def __init__(
        self,
        context: ServerContext,
        client_key: ClientKey,
        request_tag: int,
        steps: OperationSteps,
        on_finish: Callable[[Exception | None], None],
    ) -> None:
        """Run `steps` in the time slices of `client_key`. `on_finish` gets the exception that ends them, or None."""
        self.request_tag = request_tag
        self._context = context
        self._client_key = client_key
        self._steps = steps
        self._on_finish = on_finish
        self._timer = Timer(context.reactor)
        self._awaited: Deferred[Any] | None = None

    def set_time_limit(self, time_limit: TimeLimit) -> None:
        """Raise timeLimitExceeded in the operation after `time_limit`, or after limits.search_seconds if less."""
        max_seconds = self._context.settings.limits.search_seconds
        self._timer.schedule(min(time_limit or max_seconds, max_seconds), self._raise_time_limit)

    def resume_after(self, event: Deferred[Any] | None) -> None:
        """Run the next step when `event` fires, or in the next time slice if it is None."""
        awaited = event or self._context.scheduler.wait_for_slice(self._client_key)
        self._awaited = awaited
        awaited.addCallback(self._resume_operation, awaited)

    def cancel(self) -> None:
        """End the operation without calling `on_finish`."""
        self._timer.cancel()
        self._stop_waiting()
        self._steps.close()

    def _resume_operation(self, _result: object, awaited: Deferred[Any]) -> None:
        if awaited is not self._awaited:
            return
        if self._context.scheduler.is_iteration_overdue():
            self.resume_after(None)
        else:
            self._awaited = None
            self._run_step(None)

    def _raise_time_limit(self) -> None:
        self._stop_waiting()
        self._run_step(LdapError(ResultCode.TIME_LIMIT_EXCEEDED))

    def _run_step(self, interruption: LdapError | None) -> None:
        try:
            event = self._steps.throw(interruption) if interruption else next(self._steps)
        except StopIteration:
            self._on_finish(None)
        except Exception as error:
            self._on_finish(error)
        else:
            assert not isinstance(event, TimeLimit)
            self.resume_after(event)

    def _stop_waiting(self) -> None:
        awaited = self._awaited
        if awaited:
            self._awaited = None
            awaited.addErrback(lambda cancellation: None).cancel()
