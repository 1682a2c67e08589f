"""Matches jobs with HTCondor's ClassAd library, for comparison with infosys in the same run.

HTCondor gets the same candidates as ready ClassAds, with authorization and availability already evaluated. Its
results must equal those of infosys.
"""

import statistics
import time
from typing import NamedTuple

import classad2

from infosys.broker import Options, match
from infosys.broker.classad.values import UNDEFINED, List
from infosys.glue.access_rules import User

POLICY_CLAUSES = """member("{vo}", other.AdmittedVOs) && other.Available && !regexp("sdj$", other.GlueCEUniqueID)
    && ((other.GlueCEPolicyMaxTotalJobs ?: 0) == 0 || other.GlueCEStateTotalJobs < other.GlueCEPolicyMaxTotalJobs)"""


class BenchmarkJob(NamedTuple):
    vo: str
    requirements: str
    rank: str


def measure_call(function, *arguments):
    """Return the CPU seconds and the result of `function(*arguments)`."""
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def run_infosys_jobs(grid, jobs):
    """Return the seconds and the report for each of `jobs`. Run this first, so that it pays for decoding attributes."""
    texts = [f"Requirements = {job.requirements}; Rank = {job.rank};" for job in jobs]
    return [measure_call(match, text, grid, Options(vo=job.vo)) for job, text in zip(jobs, texts, strict=True)]


def build_classads(grid, vos):
    """Return the queue ID and the ClassAd of each candidate of `grid`, for jobs of `vos`."""
    users = [User(vo) for vo in vos]
    ads = []
    for candidate in grid.rows:
        values = {name: candidate[name.lower()] for name in set(candidate.get_names()) if name.startswith("Glue")}
        values = {name: list(value.items) if type(value) is List else value for name, value in values.items()}
        ad = classad2.ClassAd({name: value for name, value in values.items() if value is not UNDEFINED})
        ad["AdmittedVOs"] = [user.vo for user in users if candidate["authorized"].admits_user(user)]
        ad["Available"] = candidate["available"].get_reason(time.time()) is None
        ad["Requirements"] = True
        ads.append((candidate.address.queue_id, ad))
    return ads


def _select_best_ranks(ranked_ids):
    ranks = {}
    for rank, queue_id in sorted(ranked_ids, key=lambda pair: pair[0], reverse=True):
        ranks.setdefault(queue_id, rank)
    return list(ranks.items())


def _format_job_ad(job):
    return f"[Requirements = {POLICY_CLAUSES.format(vo=job.vo)} && {job.requirements}; Rank = {job.rank}]"


def match_with_api(ads, job):
    job_ad = classad2.ClassAd(_format_job_ad(job))
    rank = job_ad.lookup("Rank")
    return _select_best_ranks([(rank.eval(job_ad, ad), queue_id) for queue_id, ad in ads if ad.matches(job_ad)])


def match_without_context(ads, job):
    """HTCondor's fastest method: no match context, with the expressions evaluated inside each ad."""
    job_ad = classad2.ClassAd(_format_job_ad(job).replace("other.", ""))
    evaluate_requirements = job_ad.lookup("Requirements").eval
    evaluate_rank = job_ad.lookup("Rank").eval
    ranked_ids = [(evaluate_rank(ad), queue_id) for queue_id, ad in ads if evaluate_requirements(ad) is True]
    return _select_best_ranks(ranked_ids)


def print_comparison(label, ads, jobs, infosys_runs):
    """Match `jobs` against `ads`, check the results against `infosys_runs`, and print the ratios."""
    timings = []
    match_counts = []
    for job, (infosys_seconds, report) in zip(jobs, infosys_runs, strict=True):
        api_seconds, api_result = measure_call(match_with_api, ads, job)
        tuned_seconds, tuned_result = measure_call(match_without_context, ads, job)
        assert [(match.queue_id, match.rank) for match in report.matches] == api_result == tuned_result
        timings.append((infosys_seconds, api_seconds, tuned_seconds))
        match_counts.append(len(api_result))
    infosys_ms, api_ms, tuned_ms = (1000 * statistics.median(column) for column in zip(*timings, strict=True))
    infosys_mean, api_mean, tuned_mean = map(statistics.mean, zip(*timings, strict=True))
    print(
        f"{label}: {statistics.median(match_counts):.0f} CEs in {infosys_ms:.1f} ms;"
        f" matches() {api_ms:.0f} ms, {api_ms / infosys_ms:.0f}x; tuned {tuned_ms:.1f} ms, {tuned_ms / infosys_ms:.1f}x"
        f" (by means, first uses included: {api_mean / infosys_mean:.0f}x and {tuned_mean / infosys_mean:.1f}x)"
    )
