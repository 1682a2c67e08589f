"""The delay between a client's attempts to reconnect."""

import time

_FIRST_DELAY_SECONDS = 0.25
_MAX_DELAY_SECONDS = 10


class RetryDelay:
    """A delay that doubles after each consecutive failure."""

    def __init__(self) -> None:
        self._seconds = _FIRST_DELAY_SECONDS

    def wait_before_retry(self) -> None:
        """Sleep for the current delay, and double it."""
        time.sleep(self._seconds)
        self._seconds = min(2 * self._seconds, _MAX_DELAY_SECONDS)

    def reset(self) -> None:
        """Return to the first delay, after a success."""
        self._seconds = _FIRST_DELAY_SECONDS
