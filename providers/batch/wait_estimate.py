"""Estimates how long a new job would wait in a queue, from the observed ages of its jobs."""

import heapq
import math

from infosys.providers.batch.job_counts import JobTotals
from infosys.providers.batch.report import NO_LIMIT, WaitEstimate

# No job starts before the scheduler's next cycle. This is the cycle length that lcg-info-dynamic-scheduler assumes.
CYCLE_SECONDS = 26
MAX_SAMPLES = 1000
# The assumed run time of a job if there are no samples.
DEFAULT_AGE_SECONDS = 86_400
# The estimate for a job that starts in the next cycle.
NEXT_CYCLE_ESTIMATE = WaitEstimate(CYCLE_SECONDS // 2, CYCLE_SECONDS)

# The start time and the last observed age of each job.
Samples = list[tuple[int, int]]


def collect_samples(start_times: list[int], previous_samples: Samples, now: int) -> Samples:
    """Return a sample for each of `start_times`, and the latest ended jobs of `previous_samples` up to MAX_SAMPLES."""
    running_starts = set(start_times)
    ended_samples = [(start, age) for start, age in previous_samples if start not in running_starts]
    running_samples = [(start, now - start if start < now else 0) for start in start_times]
    return running_samples + select_latest_samples(ended_samples, MAX_SAMPLES - len(start_times))


def select_latest_samples(samples: Samples, count: int = MAX_SAMPLES) -> Samples:
    """Return the `count` of `samples` that were observed last."""
    return heapq.nlargest(count, samples, key=sum)


def estimate_wait(totals: JobTotals, samples: Samples, now: int, *, starts_jobs: bool) -> WaitEstimate:
    """Return the wait of a job that cannot start now, in a queue with the jobs in `totals`.

    If `starts_jobs` is false, the end of a job frees nothing for this queue, so `samples` are not used.
    """
    if starts_jobs and totals.oldest_submission_time and not totals.load.running:
        average_seconds = max(now - totals.oldest_submission_time, 1)
        worst_seconds = 2 * average_seconds
    else:
        ages = [age for _, age in samples] if starts_jobs and samples else [DEFAULT_AGE_SECONDS]
        job_generations = math.ceil(totals.competing_job_count / max(totals.load.running, 1)) + 1
        average_seconds = job_generations * sum(ages) // len(ages)
        worst_seconds = job_generations * max(ages)
    if average_seconds < CYCLE_SECONDS:
        average_seconds = NEXT_CYCLE_ESTIMATE.average_seconds
    return WaitEstimate(min(average_seconds, NO_LIMIT), min(max(worst_seconds, CYCLE_SECONDS), NO_LIMIT))


def delay_estimate(estimate: WaitEstimate, minimum_seconds: int) -> WaitEstimate:
    """Return `estimate` with both times raised to at least `minimum_seconds`."""
    return WaitEstimate(*(min(max(seconds, minimum_seconds), NO_LIMIT) for seconds in estimate))
