"""Asks each projection of the queue model the same question."""

from infosys.broker import Options, candidates
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.matchmaker import DEFAULT_POLICY, match_jobs, read_jobs
from infosys.directory.view import finish
from infosys.glue.queue_list import list_queues
from infosys.glue.queue_record import QueueQuery
from infosys.glue.site import group_by_site
from tests.broker.grid import format_adl

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z


def list_records(view, now=NOW, **query):
    return finish(list_queues(finish(group_by_site(view)), QueueQuery(**query), now))


def format_jdl_job(query):
    lines = [f"SMPGranularity = {query.cores or 1}", f"GPUNumber = {query.gpus or 0}"]
    clauses = ["true"]
    if query.memory_mb:
        clauses.append(f"other.GlueHostMainMemoryRAMSize >= {query.memory_mb}")
    if query.wall_seconds:
        clauses.append(f"other.GlueCEPolicyMaxObtainableWallClockTime * 60 >= {query.wall_seconds}")
    return ";".join([*lines, f"Requirements = {' && '.join(clauses)}"])


def format_adl_job(query):
    resources = ""
    if query.cores:
        slots = f'<NumberOfSlots>{query.cores}</NumberOfSlots><SlotsPerHost useNumberOfSlots="true"/>'
        resources += f"<SlotRequirement>{slots}</SlotRequirement>"
    if query.memory_mb:
        resources += f"<IndividualPhysicalMemory>{query.memory_mb << 20}</IndividualPhysicalMemory>"
    if query.wall_seconds:
        resources += f"<WallTime>{query.wall_seconds}</WallTime>"
    if query.gpus:
        assert query.gpus == 1, "ADL cannot request more than one GPU"
        resources += "<Coprocessor>GPU</Coprocessor>"
    return format_adl(resources)


def match_at(view, job, now=NOW, **options):
    context = EvaluationContext(now=now)
    jobs = read_jobs(job, "job", context)
    return match_jobs(jobs, finish(candidates(view)), Options(**options), DEFAULT_POLICY, context)


def find_offered_ids(view, now=NOW, **query):
    """Return the sorted IDs of the available queues for `query`, after checking that the list, JDL and ADL agree."""
    listed_ids = sorted(record.id for record in list_records(view, now, **query) if record.available)
    query = QueueQuery(**query)
    for job in format_jdl_job(query), format_adl_job(query):
        report = match_at(view, job, now, vo=query.vo, fqan=query.fqan)
        assert sorted(match.queue_id for match in report.matches) == listed_ids, job
    return listed_ids


def find_offered_hosts(view, now=NOW, **query):
    """Like `find_offered_ids`, for the VO atlas, as a string of host names."""
    offered_ids = find_offered_ids(view, now, **{"vo": "atlas"} | query)
    return " ".join(record.host for record in list_records(view, now) if record.id in offered_ids)
