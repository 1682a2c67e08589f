"""Decides whether a source's data is fresh, and when the source runs next."""

import math
import random

from twisted.application.internet import backoffPolicy

from infosys.sources.spec import SourceSpec

MAX_RETRY_SECONDS = 30
# Remote sources run after a random fraction of their period, so that their runs spread out.
_REMOTE_PERIOD_FRACTIONS = (0.9, 1.0)
# An on-demand source that is in use is refreshed this fraction of its cache time before the data expires. The fraction
# is random for registrants: if all ran at once, some would finish late.
_LOCAL_LEAD_FRACTION = 0.05
_REMOTE_LEAD_FRACTIONS = (0.1, 0.4)


class RefreshPolicy:
    """The timing state of the source that `spec` describes. It reads no clock: callers pass the time as `now`."""

    def __init__(self, spec: SourceSpec) -> None:
        self._spec = spec
        self.last_success: float | None = None
        self.fresh_until = -math.inf
        self._retry_time = -math.inf
        self._failure_count = 0

    def apply_spec(self, spec: SourceSpec) -> None:
        """Continue under `spec`. Data that was fetched under the previous one is not fresh."""
        self._spec = spec
        self.fresh_until = -math.inf
        self._retry_time = -math.inf

    def record_success(self, now: float) -> None:
        """Record that the data was current at `now`."""
        self.last_success = now
        self.fresh_until = now + self._spec.period_seconds
        self._failure_count = 0

    def record_failure(self, now: float) -> None:
        """Record that a run failed at `now`, and compute the time of the retry."""
        delay_seconds = min(self._spec.period_seconds, MAX_RETRY_SECONDS)
        if self._spec.is_remote:
            get_backoff = backoffPolicy(initialDelay=1, maxDelay=max(delay_seconds, 1), factor=2, jitter=lambda: 0)
            delay_seconds = get_backoff(self._failure_count)
        self._retry_time = now + delay_seconds
        self._failure_count += 1

    def is_fresh(self, now: float) -> bool:
        """Data dated after `now` is not fresh: the clock was set back, so its age is unknown."""
        return (self.last_success or 0) <= now < self.fresh_until

    def get_stale_since(self, now: float) -> float:
        """Return the time from which the hold time runs if a run fails at `now`."""
        if self._spec.on_demand and self.last_success is not None:
            return min(now, self.last_success + self._spec.period_seconds)
        return now

    def get_retry_delay(self, now: float) -> float:
        """Return the seconds from `now` until a failed source runs again."""
        return min(self._retry_time - now, MAX_RETRY_SECONDS)

    def get_periodic_delay(self) -> float:
        """Return the seconds between a successful run of a periodic source and its next run."""
        if self._spec.is_remote:
            return self._spec.period_seconds * random.uniform(*_REMOTE_PERIOD_FRACTIONS)
        return self._spec.period_seconds

    def get_prefetch_delay(self, now: float, last_duration_seconds: float | None) -> float:
        """Return the seconds from `now` until an on-demand source must run to finish before its data expires."""
        if last_duration_seconds is None:
            return self.fresh_until - now
        period_seconds = self._spec.period_seconds
        fraction = random.uniform(*_REMOTE_LEAD_FRACTIONS) if self._spec.is_remote else _LOCAL_LEAD_FRACTION
        lead_seconds = min(period_seconds / 2, period_seconds * fraction + 2 * last_duration_seconds)
        return self.fresh_until - lead_seconds - now
