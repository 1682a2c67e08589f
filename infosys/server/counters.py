"""The traffic counters that /metrics reports. They are plain numbers, which are cheap to update for every search."""

from bisect import bisect_left
from collections import Counter, defaultdict

LATENCY_BOUNDS_SECONDS = (0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


class Counters:
    def __init__(self) -> None:
        self.search_counts: dict[int, int] = defaultdict(int)  # by LDAP result code
        # One bucket for each bound, and a last one for slower searches. The counts are not cumulative.
        self.latency_counts = [0] * (len(LATENCY_BOUNDS_SECONDS) + 1)
        self.search_seconds = 0.0
        self.accepted_connections = 0
        self.open_connections = 0
        self.open_subscriptions = 0
        self.rejection_counts = Counter[str]()  # by the name of the limit, or `malformed`

    def record_search(self, result_code: int, duration_seconds: float) -> None:
        """Count a search that ended with `result_code` after `duration_seconds`."""
        self.search_counts[result_code] += 1
        self.latency_counts[bisect_left(LATENCY_BOUNDS_SECONDS, duration_seconds)] += 1
        self.search_seconds += duration_seconds
