"""Explains why candidates did not match."""

from collections import defaultdict

from infosys.broker.candidate import Candidate
from infosys.broker.classad.parser import parse_expression
from infosys.broker.classad.syntax_tree import Expression
from infosys.broker.classad.values import UNDEFINED, format_value, to_condition
from infosys.broker.input_data import InputData
from infosys.broker.matching import Selection
from infosys.broker.report import Explanation, Failure, Step, Verdict
from infosys.broker.requirements import Clause, CompiledJob, to_rank
from infosys.broker.suggestions import find_references, suggest_corrections
from infosys.errors import UserError, escape_unprintable

MAX_VERDICTS = 20
_MAX_TEXT_CHARACTERS = 400
_MAX_VALUES_PER_CLAUSE = 20
_DATA_CLAUSE = "input files on close storage, by a protocol of the job"
# The published values behind a computed attribute, which are shown with it where they are defined.
_RELATED_ATTRIBUTES = {
    "available": [parse_expression("other.UnavailableReason")],
    "authorized": [
        parse_expression("other.GlueCEAccessControlBaseRule"),
        parse_expression("other.GLUE2.Computing.Share.Policy"),
        parse_expression("other.GLUE2.Computing.Endpoint.Policy"),
    ],
}
_AUTHORIZATION_ATTRIBUTES = frozenset({"authorized", "glueceaccesscontrolbaserule"})


def build_explanation(selection: Selection, ce: str | None) -> Explanation:
    """Explain `selection` clause by clause, and in detail for the CEs whose ID is or contains `ce`."""
    return Explanation(
        candidates=len(selection.job.candidates.rows),
        steps=[step for step, _ in _build_steps(selection)],
        verdicts=_build_verdicts(selection, ce) if ce else [],
    )


def find_misspellings(job: CompiledJob) -> list[str]:
    """Return a hint for each undefined attribute in the Requirements and the Rank of `job`."""
    own_expressions = [clause.expression for clause in job.clauses if clause.origin == "job"]
    return suggest_corrections(job, [*own_expressions, job.rank.expression])


def describe_missing_input(input_data: InputData, *, has_catalogue: bool) -> str | None:
    """Return why none of `input_data` was found, or None if some was found or none is needed."""
    if input_data.fragments or not input_data.file_names:
        return None
    return "no input file has a replica in the catalogue" if has_catalogue else "input data needs a replica catalogue"


def describe_empty_selection(selection: Selection) -> str:
    """Return why `selection` is empty. Raise UserError if the cause is a rank that is nowhere a number."""
    job = selection.job
    if not job.candidates.rows:
        return "the directory has no computing element (a GlueCE or a GLUE2ComputingShare)"
    if selection.ranked:
        protocols = escape_unprintable(" or ".join(sorted(job.protocols))[:200])
        return f"no CE that suits the job is close to storage that has its input and supports {protocols}"
    if selection.eligible:
        raise UserError(_describe_rank_failure(selection))
    return _describe_short_deadline_mismatch(job) or _describe_last_step(selection)


def _describe_short_deadline_mismatch(job: CompiledJob) -> str | None:
    for clause in job.clauses:
        if clause.origin == "site" and "shortdeadlinejob" in str(clause.expression).lower():
            suitable_rows = job.filter_rows(
                job.candidates.rows, [other for other in job.clauses if other is not clause]
            )
            if not suitable_rows:
                continue
            if suitable_rows[0].address.id.endswith("sdj"):
                return "only Short Deadline Job queues suit this job, and they need ShortDeadlineJob = true"
            return "a Short Deadline Job goes only to queues whose id ends in sdj, and none of those suits it"
    return None


def _describe_last_step(selection: Selection) -> str:
    user = selection.job.user
    for step, clause in _build_steps(selection):
        if step.left:
            continue
        dependencies = clause.compiled.dependencies if clause else frozenset()
        if step.origin == "site" and dependencies & _AUTHORIZATION_ATTRIBUTES:
            return f'no CE\'s access rules admit VO {user.vo[:80]} as "{user.fqan}"'
        if step.origin == "default" and dependencies == {"available"}:
            return f"every queue that admits VO {user.vo[:80]} is unavailable; --ce ID shows why"
        undefined = f" (undefined or error for {step.undefined})" if step.undefined else ""
        return f"the {step.origin} clause {step.clause} removed the last {step.removed} candidates{undefined}"
    return "no candidate passed with the random numbers that were drawn"


def _describe_rank_failure(selection: Selection) -> str:
    job = selection.job
    candidate = selection.eligible[0]
    causes = suggest_corrections(job, [job.rank.expression])
    causes = causes or [f"{name} is {value}" for name, value in _read_values(job.rank, candidate, job).items()]
    result = f"{_format_expression(job.rank.expression)} is {_format_result(job.rank, candidate)}"
    return "; ".join(
        [f"Problems during rank evaluation: {result} for {escape_unprintable(candidate.address.id)}", *causes]
    )


def _format_expression(expression: Expression) -> str:
    text = escape_unprintable(str(expression))
    return text if len(text) <= _MAX_TEXT_CHARACTERS else text[:_MAX_TEXT_CHARACTERS] + " ..."


def _format_result(clause: Clause, candidate: Candidate) -> str:
    return escape_unprintable(format_value(clause.compiled.evaluate(candidate))[:80])


def _build_steps(selection: Selection) -> list[tuple[Step, Clause | None]]:
    job = selection.job
    steps: list[tuple[Step, Clause | None]] = []
    rows = job.candidates.rows
    for clause in job.clauses:
        results = list(clause.compiled.evaluate_all(rows, job.context, to_condition))
        rows = [row for row, result in zip(rows, results, strict=True) if result is True]
        removed = len(results) - len(rows)
        text = _format_expression(clause.expression)
        step = Step(clause.origin, text, removed=removed, undefined=removed - results.count(False), left=len(rows))
        steps.append((step, clause))
    ranked_count = len(selection.ranked)
    removed = len(selection.eligible) - ranked_count
    text = _format_expression(job.rank.expression)
    steps.append((Step("rank", text, removed=removed, undefined=removed, left=ranked_count), job.rank))
    if selection.input_data.file_names:
        left = len(selection.selected)
        steps.append((Step("data", _DATA_CLAUSE, removed=ranked_count - left, undefined=0, left=left), None))
    return steps


def _read_values(clause: Clause, candidate: Candidate, job: CompiledJob) -> dict[str, str]:
    """Return the formatted value of each attribute that `clause` reads for `candidate`."""
    attributes = [attribute for attribute, gang_list in find_references(clause.expression, job) if not gang_list]
    values = {
        attribute: job.compiler.compile(attribute).evaluate(candidate)
        for attribute in attributes[:_MAX_VALUES_PER_CLAUSE]
    }
    for name in sorted(clause.compiled.dependencies & _RELATED_ATTRIBUTES.keys()):
        for attribute in _RELATED_ATTRIBUTES[name]:
            value = job.compiler.compile(attribute).evaluate(candidate)
            if value is not UNDEFINED:
                values[attribute] = value
    return {
        _format_expression(attribute): escape_unprintable(format_value(value)[:_MAX_TEXT_CHARACTERS])
        for attribute, value in values.items()
    }


def _build_verdicts(selection: Selection, ce: str) -> list[Verdict]:
    job = selection.job
    requested = ce.lower()
    rows = [row for row in job.candidates.rows if requested in f"{row.key}\n{row.address.queue_id}".lower()]
    exact_rows = [row for row in rows if requested in map(str.lower, (row.key, row.address.id, row.address.queue_id))]
    rows_by_queue: dict[str, list[Candidate]] = defaultdict(list)
    for row in exact_rows or rows:
        rows_by_queue[row.address.queue_id].append(row)
    if not rows:
        job.context.add_warning(f"no CE has {escape_unprintable(ce)} in its id")
    if len(rows_by_queue) > MAX_VERDICTS:
        job.context.add_warning(
            f"{len(rows_by_queue)} CEs have {escape_unprintable(ce)} in their id; {MAX_VERDICTS} are explained"
        )

    def get_distance_from_match(row: Candidate) -> tuple[list[bool], bool, float]:
        job.context.check_deadline()
        failures = [to_condition(clause.compiled.evaluate(row)) is not True for clause in job.clauses]
        rank = to_rank(job.rank.compiled.evaluate(row))
        return failures, rank is None, -(rank or 0)

    explained_groups = list(rows_by_queue.values())[:MAX_VERDICTS]
    return [_build_verdict(selection, min(group, key=get_distance_from_match)) for group in explained_groups]


def _build_verdict(selection: Selection, row: Candidate) -> Verdict:
    job = selection.job
    failures = []
    for clause in (*job.clauses, job.rank):
        job.context.check_deadline()
        result = clause.compiled.evaluate(row)
        has_passed = to_rank(result) is not None if clause is job.rank else to_condition(result) is True
        if not has_passed:
            text = _format_expression(clause.expression)
            values = _read_values(clause, row, job)
            failures.append(Failure(clause.origin, text, escape_unprintable(format_value(result)[:80]), values))
    selected_rows = [candidate for _, candidate in selection.selected]
    if selection.input_data.file_names and not failures and all(row is not selected for selected in selected_rows):
        count_local_files = selection.locality.count_local_files
        values = {
            "files close here": f"{count_local_files(row):g}",
            "files close to the best CE": f"{max(map(count_local_files, selected_rows), default=0):g}",
        }
        failures.append(Failure("data", _DATA_CLAUSE, "false", values))
    return Verdict(id=row.address.id, view=row.key, rank=_format_result(job.rank, row), failures=failures)
