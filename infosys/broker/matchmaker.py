"""Handles a whole request, from the job description to the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import structs

from infosys.broker import explain
from infosys.broker.adl import read_adl
from infosys.broker.candidate import Candidates
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.input_data import InputData
from infosys.broker.jdl import read_jdl
from infosys.broker.job import MAX_JOBS, Job, check_size
from infosys.broker.matching import Selection, compute_pick_weights
from infosys.broker.placement import Planner
from infosys.broker.policy import Options, Policy
from infosys.broker.report import Answer, Plan, Report
from infosys.broker.requirements import CompiledJob, CompiledJobCache
from infosys.errors import UserError, escape_unprintable

# Matches or replica reads in one report. This many are about 50 MB of JSON.
MAX_ROWS = 200_000
NO_OPTIONS = Options()
DEFAULT_POLICY = Policy()
# Byte order marks, the zero bytes of UTF-16, and white space.
_XML_LEADING_BYTES = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


def read_jobs(
    description: str | bytes, source: str, context: EvaluationContext, job_directory: Path | None = None
) -> list[Job]:
    """Read the JDL or ADL `description`. Errors name `source`. Nodes may name files only in a `job_directory`."""
    if isinstance(description, str):
        description = description.encode(errors="replace")
    check_size(description, source)
    if description.lstrip(_XML_LEADING_BYTES).startswith(b"<"):
        return [read_adl(description, source, context)]
    return read_jdl(description, source, context, job_directory)


def match(
    description: str | bytes,
    candidates: Candidates,
    options: Options = NO_OPTIONS,
    policy: Policy = DEFAULT_POLICY,
    *,
    source: str = "job",
    folder: Path | None = None,
) -> Report:
    """Match the JDL or ADL `description` against `candidates`, with the caller's `options` and the node's `policy`.

    Raise UserError, which names `source`, if the job is invalid or exceeds a limit. The nodes of a collection may
    name files only if their directory is given as the last argument.
    """
    context = EvaluationContext(options.seed)
    return match_jobs(read_jobs(description, source, context, folder), candidates, options, policy, context)


def match_jobs(
    jobs: list[Job], candidates: Candidates, options: Options, policy: Policy, context: EvaluationContext
) -> Report:
    """Like `match`, for `jobs` that were already read, within the deadline of `context`."""
    request = _MatchRequest(candidates, options, policy, context)
    report = Report(result="success", ceid=[], rank=[], matches=[], warnings=context.warnings)
    if options.plan or options.copies:
        report.plan = request.build_plan(jobs)
    elif jobs[0].node is not None:
        report.nodes = [request.build_answer(job) for job in jobs]
    else:
        report = structs.replace(report, **structs.asdict(request.build_answer(jobs[0])))
    for site_name in candidates.truncated_sites:
        context.add_warning(f"site {escape_unprintable(site_name[:80])} is too large; some of its queues are ignored")
    return report


class _Outcome(NamedTuple):
    """The result that jobs with the same requirements and input files share."""

    file_names: tuple[str, ...]
    answer: Answer
    pickable_ids: list[str]
    pick_weights: list[float]


class _MatchRequest:
    def __init__(self, candidates: Candidates, options: Options, policy: Policy, context: EvaluationContext) -> None:
        self._options = options
        self._policy = policy
        self._context = context
        self._compiled_jobs = CompiledJobCache(candidates, policy, options, context)
        self._outcomes: WeakKeyDictionary[CompiledJob, _Outcome] = WeakKeyDictionary()
        self._reasons: WeakKeyDictionary[CompiledJob, str] = WeakKeyDictionary()
        self._row_count = 0

    def _prepare_job(self, job: Job) -> tuple[CompiledJob, InputData]:
        self._context.check_deadline()
        compiled_job = self._compiled_jobs.compile_job(job)
        return compiled_job, InputData(job, compiled_job.protocols, self._policy, self._context)

    def _reserve_rows(self, row_count: int, remedy: str) -> None:
        self._row_count += row_count
        if self._row_count > MAX_ROWS:
            raise UserError(f"the answer would have more than {MAX_ROWS} rows; {remedy}")

    def _describe_no_match(self, job: CompiledJob, input_data: InputData, selection: Selection | None = None) -> str:
        reason = explain.describe_missing_input(input_data, has_catalogue=self._policy.catalogue is not None)
        if reason:
            return reason
        # With an empty shortlist, the reason does not depend on the input files.
        if job.shortlist or job not in self._reasons:
            self._reasons[job] = explain.describe_empty_selection(selection or Selection(job, input_data))
            self._warn_of_misspellings(job)
        return self._reasons[job]

    def _warn_of_misspellings(self, job: CompiledJob) -> None:
        for hint in explain.find_misspellings(job):
            self._context.add_warning(hint)

    def build_answer(self, job: Job) -> Answer:
        with _prefix_errors_with_node(job):
            compiled_job, input_data = self._prepare_job(job)
            outcome = self._outcomes.get(compiled_job)
            if not outcome or outcome.file_names != input_data.file_names:
                outcome = self._outcomes[compiled_job] = self._compute_outcome(compiled_job, input_data)
            answer = structs.replace(outcome.answer, node=job.node)
            self._reserve_rows(_count_rows(answer), "set a limit for each job, or request a plan")
            if outcome.pickable_ids:
                answer.pick = self._context.random.choices(outcome.pickable_ids, cum_weights=outcome.pick_weights)[0]
            return answer

    def _compute_outcome(self, job: CompiledJob, input_data: InputData) -> _Outcome:
        options = self._options
        selection = Selection(job, input_data)
        matches = selection.build_matches()
        ce_ids = [match.id for match in matches]
        ranks = [match.rank for match in matches]
        limit = options.limit
        answer = Answer(vo=job.user.vo, ceid=ce_ids[:limit], rank=ranks[:limit], matches=matches[:limit])
        if not matches:
            answer.reason = self._describe_no_match(job, input_data, selection)
        if options.explain or options.ce:
            answer.explanation = explain.build_explanation(selection, options.ce)
            self._warn_of_misspellings(job)
        weights = compute_pick_weights(ranks, job.fuzzy_factor) if matches else []
        return _Outcome(input_data.file_names, answer, ce_ids[: len(weights)], weights)

    def build_plan(self, jobs: list[Job]) -> Plan:
        copy_count = self._options.copies or 1
        if len(jobs) * copy_count > MAX_JOBS:
            raise UserError(f"a plan may have at most {MAX_JOBS} jobs, not {len(jobs) * copy_count}")
        planner = Planner()
        for job in jobs:
            with _prefix_errors_with_node(job):
                compiled_job, input_data = self._prepare_job(job)
                self._reserve_rows(len(input_data.fragments) * copy_count, "plan fewer jobs at a time")
                job_name = job.node or "job"
                for copy_number in range(1, copy_count + 1):
                    self._context.check_deadline()
                    copy_name = f"{job_name}#{copy_number}" if copy_count > 1 else job_name
                    placement = planner.place_job(copy_name, compiled_job, input_data)
                    if not placement.match:
                        placement.reason = self._describe_no_match(compiled_job, input_data)
        return planner.plan


def _count_rows(answer: Answer) -> int:
    row_count = len(answer.matches)
    if answer.explanation:
        verdicts = answer.explanation.verdicts
        row_count += len(answer.explanation.steps) + len(verdicts)
        row_count += sum(1 + len(failure.values) for verdict in verdicts for failure in verdict.failures)
    return row_count


@contextmanager
def _prefix_errors_with_node(job: Job) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if job.node is None:
            raise
        raise UserError(f"node {escape_unprintable(job.node[:80])}: {error}") from None
