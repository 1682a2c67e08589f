"""Formats a match report as text."""

from collections.abc import Iterator, Sequence

from infosys.broker.report import Answer, Explanation, Plan, Report
from infosys.cli.output.table import format_table
from infosys.errors import escape_unprintable


def format_report(report: Report) -> Iterator[str]:
    """Yield the lines of `report`: its plan, the answer for each node of a collection, or its only answer."""
    if report.plan:
        yield from _format_plan(report.plan)
    elif report.nodes is None:
        yield from _format_answer(report)
    for index, answer in enumerate(report.nodes or ()):
        if index > 0:
            yield ""
        yield f"Node {escape_unprintable(answer.node or '')}"
        yield from _format_answer(answer)


def format_warnings(report: Report) -> Iterator[str]:
    """Yield the lines for stderr: the warnings of `report`, and the reason for each job that has no match."""
    for warning in report.warnings:
        yield f"warning: {escape_unprintable(warning)}"
    jobs = report.plan.jobs if report.plan else get_answers(report)
    for job in jobs:
        if job.reason:
            label = f"no match for {job.node}" if job.node else "no match"
            yield escape_unprintable(f"{label}: {job.reason}")


def get_answers(report: Report) -> Sequence[Answer]:
    """Return the answer for each node of a collection in `report`, or the answer for its only job."""
    return report.nodes or [report]


def format_explanation(explanation: Explanation) -> Iterator[str]:
    """Yield the lines of `explanation`: the candidates that each clause removed, and the verdict on each named CE."""
    yield f"{explanation.candidates} candidates, one for each VO, endpoint and node type of each queue"
    rows = [(step.removed, step.undefined, step.left, step.origin, step.clause) for step in explanation.steps]
    yield from format_table(("REMOVED", "UNDEFINED", "LEFT", "FROM", "CLAUSE"), rows)
    for verdict in explanation.verdicts:
        yield ""
        outcome = "does not match" if verdict.failures else f"matches with rank {verdict.rank}"
        yield escape_unprintable(f"{verdict.id} {outcome}")
        for failure in verdict.failures:
            yield escape_unprintable(f"  {failure.origin}: {failure.clause} is {failure.result}")
            for name, value in failure.values.items():
                yield escape_unprintable(f"    {name} = {value}")


def _format_answer(answer: Answer) -> Iterator[str]:
    rows = [
        (match.rank, match.id, match.site, match.batch_system, match.queue, match.endpoint) for match in answer.matches
    ]
    yield from format_table(("RANK", "CE", "SITE", "BATCH", "QUEUE", "ENDPOINT"), rows)
    if answer.pick:
        yield f"Pick: {escape_unprintable(answer.pick)}"
    if answer.explanation:
        if rows:
            yield ""
        yield from format_explanation(answer.explanation)


def _format_plan(plan: Plan) -> Iterator[str]:
    job_rows = [(job.node, job.match.id, job.match.rank, job.score) for job in plan.jobs if job.match]
    yield from format_table(("JOB", "CE", "RANK", "SCORE"), job_rows)
    for file_name, reads in plan.files.items():
        yield ""
        yield escape_unprintable(file_name)
        read_rows = [
            (read.node, read.ce, read.fragment, "local" if read.local else "remote", read.replica) for read in reads
        ]
        for line in format_table(("JOB", "CE", "FRAGMENT", "READ", "REPLICA"), read_rows):
            yield f"  {line}"
