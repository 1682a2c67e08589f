"""Matches a job on a node, or locally against LDIF files or any BDII."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from infosys.broker import Options, Policy, Report, candidates
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.jdl import format_jdl, read_job_file
from infosys.broker.job import Job
from infosys.broker.matchmaker import match_jobs, read_jobs
from infosys.client.data_source import DataSource
from infosys.client.directory_loader import build_class_filter, load_directory
from infosys.client.http import send_request
from infosys.config.settings import Matchmaking
from infosys.directory.view import finish
from infosys.errors import UserError
from infosys.glue.constants import MATCHMAKING_CLASSES

# The name under which a node reports on the job that it was sent.
_REMOTE_JOB_NAME = "job"


@dataclass(frozen=True)
class JobDescription:
    """A JDL or ADL document. The client parses it first, so that an error names the file and comes at once."""

    jobs: list[Job]
    document: bytes
    warnings: list[str]

    @classmethod
    def from_document(
        cls, document: bytes, name: str = _REMOTE_JOB_NAME, directory: Path | None = None
    ) -> JobDescription:
        """Parse `document`. Errors name it as `name`. The nodes of a collection may name files in `directory`."""
        context = EvaluationContext()
        jobs = read_jobs(document, name, context, directory)
        description = cls(jobs, document, context.warnings)
        if any("file" in job.attributes and job.node for job in jobs):
            return description.replace_jobs(jobs)  # a node cannot read the client's files
        return description

    @classmethod
    def from_file(cls, path: Path) -> JobDescription:
        """Parse the file at `path`, or standard input for `-`."""
        document = read_job_file(Path("/dev/stdin") if str(path) == "-" else path)
        return cls.from_document(document, str(path), path.parent)

    def replace_jobs(self, jobs: list[Job]) -> JobDescription:
        """Return a description of `jobs`, with a JDL document that is generated from them."""
        return JobDescription(jobs, format_jdl(jobs).encode(), self.warnings)


def request_match(description: JobDescription, options: Options, source: DataSource, settings: Matchmaking) -> Report:
    """Match `description` with `options` against `source`. `settings` apply to a local match only."""
    if source.node_url:
        if settings != Matchmaking():
            raise UserError("a node matches with its own settings and catalogue; use its ldap:// URL to apply yours")
        report = _match_on_node(description, options, source.node_url)
    else:
        report = _match_locally(description, options, source, Policy(settings))
    report.warnings = [*description.warnings, *report.warnings]
    return report


def _match_on_node(description: JobDescription, options: Options, node_url: str) -> Report:
    # gLite configurations name a WMS endpoint with this path.
    node_url = node_url.rstrip("/").removesuffix("/glite_wms_wmproxy_server")
    response = send_request(node_url, "/match", parameters=msgspec.to_builtins(options), body=description.document)
    report = response.decode_json(Report)
    # The description already has the parser's warnings, under the name of its file.
    report.warnings = [warning for warning in report.warnings if not warning.startswith(f"{_REMOTE_JOB_NAME}:")]
    return report


def _match_locally(description: JobDescription, options: Options, source: DataSource, policy: Policy) -> Report:
    directory = load_directory(source.inputs, filter_text=build_class_filter(MATCHMAKING_CLASSES))
    grid_candidates = finish(candidates(directory.view))
    report = match_jobs(description.jobs, grid_candidates, options, policy, EvaluationContext(options.seed))
    report.warnings = [*directory.get_warnings(), *report.warnings]
    return report
