"""The life cycle that all sources share: when one runs, who waits for it, and what is served when it fails."""

import logging
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import structs
from twisted.internet.defer import CancelledError, Deferred

from infosys.runtime.timer import Timer
from infosys.sources.completeness import CompletenessTracker
from infosys.sources.health import DataHealth, remove_nested_subtrees
from infosys.sources.publisher import Publisher
from infosys.sources.refresh_policy import RefreshPolicy
from infosys.sources.spec import WHOLE_TREE, FeedOutput, SourceContext, SourceError, SourceErrorCode, SourceSpec
from infosys.sources.status import RunResult, SourceState, SourceStatus

log = logging.getLogger(__name__)

RUN_HISTORY_LENGTH = 30
# The subscription to a registrant ends when no search has touched it for this long, so that its providers stop running.
IDLE_SUBSCRIPTION_SECONDS = 600
# A first run that takes longer is reported as overdue, and does not delay the node's start.
OVERDUE_SECONDS = 3
_MIN_RESUBSCRIBE_SECONDS = 1

_MISSING_SUBTREE = SourceError(
    "the response is incomplete; the entries that it lacks are held", code=SourceErrorCode.MISSING_SUBTREE
)
_STALE_DOWNSTREAM = SourceError(
    "the server serves held or incomplete data, because a source further down is failing",
    code=SourceErrorCode.STALE_DOWNSTREAM,
)
_RESTORED_DATA = SourceError("saved data is held until the first run ends", code=SourceErrorCode.RESTORED_DATA)
_OVERDUE = SourceError(f"the first run has taken more than {OVERDUE_SECONDS} s", code=SourceErrorCode.OVERDUE)


class RunState(Enum):
    IDLE = auto()  # -> RUNNING, by a timer or a search
    RUNNING = auto()  # -> IDLE when the feed returns, fails or is stopped; -> SUBSCRIBED
    SUBSCRIBED = auto()  # the run continues, and the peer pushes its changes; -> IDLE
    CLOSED = auto()  # final, and reachable from every state


class _Condition(NamedTuple):
    state: SourceState
    error: SourceError | None = None


class Source:
    """Runs the feed of `spec`, and is its Sink. `on_change` is called after each change of state or data."""

    def __init__(self, spec: SourceSpec, context: SourceContext, on_change: Callable[[Source], None]) -> None:
        self.spec = spec
        self.publisher = Publisher(spec, context, self._on_entries_expired)
        self.run_state = RunState.IDLE
        self.is_publishing = False
        self.runs: deque[RunResult] = deque(maxlen=RUN_HISTORY_LENGTH)
        self.failure: SourceError | None = None
        self.partial_failure: SourceError | None = None
        self._context = context
        self._get_time: Callable[[], float] = context.reactor.seconds
        self._on_change = on_change
        self._policy = RefreshPolicy(spec)
        self._completeness = CompletenessTracker(spec, self._get_time())
        self._failing_since: float | None = None
        self._current_run: Deferred[None] | None = None
        self._run_start_time = 0.0
        self._last_search_time = 0.0
        self._needs_full_read = False
        self._waiters: list[Deferred[None]] = []
        self._next_run_timer = Timer(context.reactor)
        self._soft_timeout_timer = Timer(context.reactor)

    @property
    def last_success(self) -> float | None:
        return self._policy.last_success

    @property
    def peer_health(self) -> DataHealth:
        return self._completeness.peer_health

    @property
    def is_subscribed(self) -> bool:
        return self.run_state is RunState.SUBSCRIBED

    # Control

    def start_run(self) -> None:
        """Start a run, unless one is in progress."""
        if self.run_state is not RunState.IDLE:
            return
        self._next_run_timer.cancel()
        self.run_state = RunState.RUNNING
        self._run_start_time = self._get_time()
        # The Deferred exists before the coroutine starts, because a feed may finish without ever suspending.
        run = Deferred[None]()
        self._current_run = run
        run.addCallback(lambda _: Deferred.fromCoroutine(self._run_feed(run)))
        self._notify_change()
        run.callback(None)

    def stop(self) -> None:
        """Cancel the current run and the next one. The entries stay published."""
        run = self._current_run
        self._current_run = None
        self._next_run_timer.cancel()
        self._soft_timeout_timer.cancel()
        self.is_publishing = False
        if run:
            self.run_state = RunState.IDLE
            run.cancel()

    def close(self) -> None:
        """Stop permanently, remove the entries, and release the searches that wait."""
        self.stop()
        self.run_state = RunState.CLOSED
        self.publisher.remove_all()
        self._release_waiters()

    def apply_spec(self, spec: SourceSpec) -> None:
        """Continue under `spec`. The present entries are served until the next run ends."""
        previous_spec = self.spec
        # Even an equal spec replaces the previous one, because its feed can hold other callbacks.
        self.spec = spec
        self.publisher.apply_spec(spec)
        if structs.replace(previous_spec, rank=spec.rank) == spec:
            return
        has_started = bool(self.runs or self._current_run)
        self.stop()
        self._policy.apply_spec(spec)
        self._completeness.apply_spec(spec)
        if self.failure or self.partial_failure or not self.runs:
            self.publisher.extend_hold(spec.hold_seconds - previous_spec.hold_seconds)
        if has_started and (self._waiters or self.failure or not spec.on_demand):
            self.start_run()
        self._notify_change()

    def resume_from_saved(self, last_success: float, is_outdated: bool) -> None:
        """Age the restored entries, which were current at `last_success`. With `is_outdated` they are never fresh."""
        now = self._get_time()
        if is_outdated or last_success > now:
            last_success = min(last_success, now - self.spec.period_seconds)
        self._policy.record_success(last_success)
        if not self._policy.is_fresh(now):
            self.publisher.mark_all_stale(since=self._policy.fresh_until)
        if self.publisher.is_empty:  # all expired, so the node waits for it as for a new source
            self._policy = RefreshPolicy(self.spec)
        self._notify_change()

    # On-demand runs

    @property
    def is_affected_by_search(self) -> bool:
        """False while `refresh_for_search` would change nothing, so that searches can skip most sources."""
        if self.is_subscribed:
            return self._last_search_time <= (self.last_success or 0)
        next_run_time = self._next_run_timer.due_time
        if next_run_time is None:
            return True
        return not self.failure and next_run_time >= self._policy.fresh_until

    def refresh_for_search(self) -> Deferred[None] | None:
        """Record that a search touches this source. Returns what the search must wait for, if anything."""
        now = self._get_time()
        self._last_search_time = now
        if self.is_subscribed:
            return None
        if not (self.failure or self._policy.is_fresh(now)):
            return self.wait_for_run()
        if self.run_state is RunState.IDLE and self._next_run_timer.due_time is None:
            if self.failure:
                delay_seconds = self._policy.get_retry_delay(now)
            else:
                last_duration_seconds = self.runs[-1].duration_seconds if self.runs else None
                delay_seconds = self._policy.get_prefetch_delay(now, last_duration_seconds)
            self._next_run_timer.schedule(delay_seconds, self.start_run)
        return None

    def wait_for_run(self) -> Deferred[None]:
        """Fires when the current run, or a new one, has published or failed. Cancelling it does not cancel the run."""
        waiter = Deferred[None](self._waiters.remove)
        self._waiters.append(waiter)
        self.start_run()
        return waiter

    def _release_waiters(self) -> None:
        for waiter in list(self._waiters):
            if not waiter.called:
                self._waiters.remove(waiter)
                waiter.callback(None)

    def _is_in_use(self) -> bool:
        return not self.spec.on_demand or self._get_time() - self._last_search_time < IDLE_SUBSCRIPTION_SECONDS

    # One run

    async def _run_feed(self, run: Deferred[None]) -> None:
        failure = None
        try:
            await self.spec.feed.run(self._context, self)
        except SourceError as error:
            # A copy has no traceback, which would keep the frames and buffers of the run in memory.
            failure = SourceError(error.cause, error.detail, code=error.code)
        except CancelledError:
            pass
        except Exception:
            log.exception("source %s: internal error", self.spec.name)
            failure = SourceError("internal error", code=SourceErrorCode.INTERNAL_ERROR)
        if self._current_run is not run:
            return
        was_subscribed = self.is_subscribed
        self._current_run = None
        self.run_state = RunState.IDLE
        if failure:
            self._record_failure(failure)
        self._schedule_next_run(has_failed=failure is not None, was_subscribed=was_subscribed)
        self._notify_change()

    def _schedule_next_run(self, *, has_failed: bool, was_subscribed: bool) -> None:
        now = self._get_time()
        if self._waiters:  # they arrived after this run had published
            self.start_run()
        elif was_subscribed and not has_failed and self._is_in_use():
            run_seconds = max(now - self._run_start_time, 0)
            self._next_run_timer.schedule(_MIN_RESUBSCRIBE_SECONDS - run_seconds, self.start_run)
        elif not self.spec.on_demand:
            delay_seconds = self._policy.get_retry_delay(now) if has_failed else self._policy.get_periodic_delay()
            self._next_run_timer.schedule(delay_seconds, self.start_run)

    def _record_failure(self, error: SourceError) -> None:
        now = self._get_time()
        self._soft_timeout_timer.cancel()
        self.publisher.mark_all_stale(since=self._policy.get_stale_since(now))
        if not self.failure or (error.code, error.cause) != (self.failure.code, self.failure.cause):
            held_count = self.publisher.stale_count
            holding = f"; holding {held_count} entries" if held_count else ""
            log.warning("source %s (%s) failed: %s%s", self.spec.name, self.spec.feed.origin, error, holding)
        self.failure = error
        self.partial_failure = None
        # A failed subscription is timed from its last heartbeat.
        duration_seconds = now - max(self._run_start_time, self.last_success or 0)
        self.runs.append(RunResult(now, max(duration_seconds, 0), succeeded=False))
        self._completeness.set_peer_health(DataHealth())
        self._policy.record_failure(now)
        self._notify_change()
        self._release_waiters()

    # The Sink protocol

    def set_subscribed(self, is_subscribed: bool) -> None:
        """See Sink."""
        if self._current_run:
            self.run_state = RunState.SUBSCRIBED if is_subscribed else RunState.RUNNING

    def start_timeout(self) -> None:
        """See Sink."""
        self._run_start_time = self._get_time()
        soft_timeout = self.spec.soft_timeout
        if soft_timeout and not self.failure:
            error = SourceError(f"no response within {soft_timeout:g} s", code=SourceErrorCode.RESPONSE_TIMEOUT)
            self._soft_timeout_timer.schedule(soft_timeout, lambda: self._record_failure(error))

    def set_peer_health(self, health: DataHealth) -> None:
        """See Sink."""
        previous_subtrees = self._completeness.peer_health.incomplete_subtrees
        self._completeness.set_peer_health(health)
        incomplete_subtrees = self._completeness.peer_health.incomplete_subtrees
        if self.is_subscribed and incomplete_subtrees != previous_subtrees:
            self._completeness.mark_complete_except(incomplete_subtrees)
            # Only a full read tells whether the entries that were missing have been deleted or are about to arrive.
            self._needs_full_read |= self.publisher.has_stale_entries(previous_subtrees, incomplete_subtrees)

    async def publish_output(self, output: FeedOutput) -> None:
        """See Sink."""
        self._soft_timeout_timer.cancel()
        output = self._completeness.annotate_output(output)
        self.is_publishing = True
        try:
            await self._context.scheduler.run_steps(self.publisher.publish_output(output))
        finally:
            self.is_publishing = False
        if self.failure:
            log.info("source %s works again", self.spec.name)
            self.failure = None
        is_full_output = output.replaced_subtrees == WHOLE_TREE
        self._update_partial_failure(output, is_full_output)
        if is_full_output:
            now = self._get_time()
            self.runs.append(RunResult(now, max(now - self._run_start_time, 0), succeeded=True))
            self._needs_full_read = False
            self._completeness.record_full_output(output, self.publisher.is_empty)
        self.confirm_freshness()
        self._release_waiters()

    def confirm_freshness(self) -> bool:
        """See Sink."""
        self._policy.record_success(self._get_time())
        self._notify_change()
        return self._is_in_use() and not self._needs_full_read

    def _update_partial_failure(self, output: FeedOutput, is_full_output: bool) -> None:
        error = output.partial_failure
        if not error and output.unread_subtrees and self.publisher.has_stale_entries(output.unread_subtrees):
            error = _MISSING_SUBTREE
        if error and str(error) != str(self.partial_failure):
            log.warning("source %s: %s", self.spec.name, error)
        if error or is_full_output:
            self.partial_failure = error
        self._clear_missing_subtree()

    def _clear_missing_subtree(self) -> None:
        if self.partial_failure is _MISSING_SUBTREE and not self.publisher.stale_count:
            self.partial_failure = None

    def _on_entries_expired(self) -> None:
        self._clear_missing_subtree()
        self._notify_change()

    def _notify_change(self) -> None:
        now = self._get_time()
        if not self._get_condition(now).error:
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = now
        self._on_change(self)

    # Reporting

    def _get_condition(self, now: float) -> _Condition:
        if self.failure:
            return _Condition("failed" if self.publisher.is_empty else "held", self.failure)
        if self.partial_failure:
            return _Condition("partial", self.partial_failure)
        is_fresh = self.is_subscribed or self._policy.is_fresh(now)
        if not self.runs:
            if self.publisher.stale_count and (is_fresh or not self.spec.on_demand):
                return _Condition("held", _RESTORED_DATA)
            if not is_fresh and self._current_run and now - self._run_start_time >= OVERDUE_SECONDS:
                return _Condition("overdue", _OVERDUE)
        if not is_fresh and (self.spec.on_demand or not self.runs):
            return _Condition("idle")
        peer_health = self.peer_health
        if peer_health.stale_subtrees or peer_health.is_all_stale:
            return _Condition("stale", _STALE_DOWNSTREAM)
        return _Condition("ok")

    def get_data_health(self) -> DataHealth:
        """Return what the nodes above must know about this source's data."""
        now = self._get_time()
        state = self._get_condition(now).state
        incomplete_subtrees = self._completeness.get_incomplete_subtrees(now)
        if state in ("ok", "idle"):
            return DataHealth(incomplete_subtrees=incomplete_subtrees)
        peer_health = self.peer_health
        stale_subtrees = peer_health.stale_subtrees
        if state != "stale":
            stale_subtrees += self.spec.subtrees if self.publisher.stale_count else incomplete_subtrees
        return DataHealth(
            incomplete_subtrees=incomplete_subtrees,
            stale_subtrees=remove_nested_subtrees(stale_subtrees),
            is_all_stale=peer_health.is_all_stale or state in ("failed", "held", "overdue"),
        )

    def get_status(self, for_operator: bool) -> SourceStatus:
        """Return the source's status. Its origin, error detail and diagnostics are included only `for_operator`."""
        state, error = self._get_condition(self._get_time())
        publisher = self.publisher
        status = SourceStatus(
            name=self.spec.name,
            source_type=self.spec.source_type,
            state=state,
            is_subscribed=self.is_subscribed,
            last_success=self.last_success,
            runs=tuple(self.runs),
            entry_count=publisher.served_count,
            data_error_count=publisher.error_count,
            data_warning_count=publisher.warning_count,
        )
        if error:
            failing_since = self._run_start_time if self._failing_since is None else self._failing_since
            status = structs.replace(status, error=error.cause, error_code=error.code, failing_since=failing_since)
        if for_operator:
            status = structs.replace(
                status,
                origin=self.spec.feed.origin,
                detail=error.detail if error else "",
                diagnostics=(*publisher.diagnostics.listed, *publisher.conflict_diagnostics.listed),
            )
        return status
