"""The state that all evaluations of one request share: a deadline, a random generator and the warnings."""

import math
import time
from collections.abc import Callable
from random import Random

from infosys.errors import UserError

# Planning 10,000 jobs takes one or two seconds, and matching one job takes milliseconds.
MAX_SECONDS = 10.0
MAX_WARNINGS = 100


class EvaluationContext:
    def __init__(
        self,
        seed: int | None = None,
        seconds: float = MAX_SECONDS,
        clock: Callable[[], float] = time.monotonic,
        *,
        now: float | None = None,
    ) -> None:
        """Allow `seconds` by `clock`. `now` is the Unix time at which downtimes are evaluated."""
        self.random = Random(seed)
        self.warnings: list[str] = []
        self.now = time.time() if now is None else now
        self._timeout_seconds = seconds
        self._clock = clock
        self._deadline = clock() + seconds

    def add_warning(self, message: str) -> None:
        """Record `message`, unless it is a duplicate or there are already MAX_WARNINGS."""
        if len(self.warnings) < MAX_WARNINGS and message not in self.warnings:
            self.warnings.append(message)

    def cancel(self) -> None:
        """Make the next `check_deadline` fail. Another thread may call this."""
        self._deadline = -math.inf

    def check_deadline(self) -> None:
        """Raise UserError if the time is up. Call this between the steps of any work whose size the job decides."""
        if self._clock() > self._deadline:
            raise UserError(f"matching was stopped after {self._timeout_seconds:g} s; simplify the job or split it")
